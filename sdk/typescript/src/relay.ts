/**
 * A proxy on loopback that swaps a fixed password for the current token: a program's environment
 * cannot be changed once it runs, and a token lasts minutes. It runs as a worker, so that
 * `spawnSync` does not stop it.
 */

import { readFileSync } from "node:fs";
import net from "node:net";
import tls from "node:tls";
import { parentPort, workerData } from "node:worker_threads";

export interface RelayData {
  gateway: string;
  password: string;
  tokenFile: string;
}

const LONGEST_HEAD = 1 << 16;
const CHALLENGE =
  "HTTP/1.1 407 Proxy Authentication Required\r\n" +
  'Proxy-Authenticate: Basic realm="keyleash"\r\nContent-Length: 0\r\n\r\n';

const { gateway, password, tokenFile }: RelayData = workerData;

const server = net.createServer({ noDelay: true }, (client) => {
  let seen = "";
  client.on("error", () => client.destroy());
  client.on("data", function read(chunk: Buffer) {
    seen += chunk.toString("latin1");
    for (let end; (end = seen.indexOf("\r\n\r\n")) >= 0; ) {
      const head = withToken(seen.slice(0, end));
      seen = seen.slice(end + 4);
      if (head) return carry(client.off("data", read), `${head}\r\n\r\n${seen}`);
      // git asks without the password first, and then again on the same connection.
      client.write(CHALLENGE);
    }
    if (seen.length > LONGEST_HEAD) client.destroy();
  });
});
server.listen(0, "127.0.0.1", () => parentPort?.postMessage((server.address() as net.AddressInfo).port));

function withToken(head: string): string | undefined {
  const token = readFileSync(tokenFile, "utf8");
  const swapped = head.replace(btoa(`agent:${password}`), btoa(`agent:${token}`)).replaceAll(password, token);
  if (swapped === head) return undefined;
  if (/^CONNECT |\r\nupgrade: *websocket/i.test(head)) return swapped;
  // Only a connection's first request is read here, so it must be the last.
  return `${swapped.replace(/\r\nconnection:[^\r]*/gi, "")}\r\nConnection: close`;
}

function carry(client: net.Socket, start: string): void {
  const { protocol, hostname, port } = new URL(gateway);
  const host = hostname.replace(/^\[|\]$/g, "");
  const onward =
    protocol === "https:"
      ? tls.connect({ host, port: Number(port || 443), servername: net.isIP(host) ? undefined : host })
      : net.connect({ host, port: Number(port || 80) });
  onward.setNoDelay().on("error", () => client.destroy());
  client.on("close", () => onward.destroy());
  onward.write(start, "latin1");
  client.pipe(onward).pipe(client);
}
