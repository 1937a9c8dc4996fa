// The official TypeScript client. Usage: node mcp_client.mjs URL TOKEN REVISION
import { once } from "node:events";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, token, revision] = process.argv.slice(2);
const mode = revision === "2025-11-25" ? "legacy" : { pin: revision };
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
const requestInit = { headers: { authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

async function call(name, path) {
  const result = await client.callTool({ name, arguments: { path } });
  console.log(JSON.stringify([Boolean(result.isError), result.content[0].text]));
}

const { tools } = await client.listTools();
console.log(JSON.stringify(tools.map((tool) => tool.name).sort()));
await call("read_file", "/work/a");
await call("read_file", "/etc/passwd");
await call("delete_file", "/work/a");
await once(process.stdin.resume(), "end");
await call("delete_file", "/work/a");
await client.close();
