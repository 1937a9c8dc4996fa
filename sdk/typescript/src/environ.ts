/** The environment of a program that works under a token. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import { Worker } from "node:worker_threads";

import type { Lease } from "./lease.js";
import type { RelayData } from "./relay.js";

export type Variables = Record<string, string>;

const PROXY = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "CARGO_HTTP_PROXY"];
const ROOTS = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "GIT_SSL_CAINFO",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "npm_config_cafile",
  "AWS_CA_BUNDLE",
  "CARGO_HTTP_CAINFO",
  "NODE_EXTRA_CA_CERTS",
  "DENO_CERT",
  "CODEX_CA_CERTIFICATE",
];
const LOOPBACK = ["localhost", "127.0.0.1", "::1"];
/** What would let the program act as the agent, or as a person, or go round the relay. */
const WITHHELD = /^(KEYLEASH_|ACTIONS_ID_TOKEN_REQUEST_|ALL_PROXY$)/i;

export function inherited(base: Partial<Variables>, secret?: string): Variables {
  const kept = ([name, value]: [string, string?]) =>
    value !== undefined && !WITHHELD.test(name) && !(secret && value.includes(secret));
  return Object.fromEntries(Object.entries(base).filter(kept)) as Variables;
}

/** Starts a relay and writes the files that the variables name. All go when the lease closes. */
export async function provide(lease: Lease): Promise<Variables> {
  const { gateway } = lease;
  const [{ services }, ca] = await Promise.all([gateway.describe(await lease.token()), gateway.ca()]);
  const folder = mkdtempSync(join(tmpdir(), "keyleash-"));
  const [bundle, tokenFile] = [join(folder, "bundle.pem"), join(folder, "token")];
  const extra = process.env.NODE_EXTRA_CA_CERTS;
  const extras = extra && existsSync(extra) ? [readFileSync(extra, "utf8")] : [];
  writeFileSync(bundle, [ca, ...extras, ...rootCertificates, ""].join("\n"));
  lease.onRenewal = (token) => {
    writeFileSync(`${tokenFile}.new`, token, { mode: 0o600 });
    renameSync(`${tokenFile}.new`, tokenFile);
  };
  lease.onRenewal(lease.held);

  const password = randomBytes(16).toString("hex");
  const workerData: RelayData = { gateway: gateway.url, password, tokenFile };
  const relay = new Worker(new URL("./relay.js", import.meta.url), { workerData, execArgv: [] });
  lease.onClose.push(() => {
    void relay.terminate();
    rmSync(folder, { recursive: true, force: true });
  });
  const address = `127.0.0.1:${(await once(relay, "message"))[0]}`;
  // It can only fail once its token file has gone, and then it has no more work.
  relay.on("error", () => {}).unref();

  const origins = services.flatMap((service) => service.origins);
  const hosts = new Set(origins.map((origin) => new URL(origin).hostname.replace(/^\[|\]$/g, "")));
  const variables: Variables = {
    ...each(PROXY, `http://agent:${password}@${address}`),
    ...each(["NO_PROXY", "no_proxy"], LOOPBACK.filter((name) => !hosts.has(name)).join(",")),
    ...each(ROOTS, bundle),
    NODE_USE_ENV_PROXY: "1",
    AWS_EC2_METADATA_DISABLED: "true",
    KEYLEASH_GATEWAY: gateway.url,
    KEYLEASH_TOKEN_FILE: tokenFile,
  };
  for (const { name, env, placeholder, base_url_env } of services) {
    if (base_url_env) variables[base_url_env] = `http://${address}/s/${name}`;
    // An AWS client signs nothing without both of its keys.
    if (env === "AWS_ACCESS_KEY_ID") variables.AWS_SECRET_ACCESS_KEY = `keyleash-placeholder-${name}`;
    if (env) variables[env] = base_url_env ? password : (placeholder ?? `keyleash-placeholder-${name}`);
  }
  return variables;
}

function each(names: string[], value: string): Variables {
  return Object.fromEntries(names.map((name) => [name, value]));
}
