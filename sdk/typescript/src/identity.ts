/** The ways in which an agent proves who it is. */

import { createPrivateKey, type KeyObject, randomUUID, sign } from "node:crypto";
import { readFile } from "node:fs/promises";

import { KeyleashError, Unreachable } from "./errors.js";

/** Gives the fields that authenticate one token request. */
export type Identity = (agent: string, gateway: string) => Promise<Record<string, string>>;

const JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const ASSERTION_SECONDS = 60;

/** A client secret, from `keyleash agent key`. */
export function clientSecret(secret: string): Identity {
  return async () => ({ client_secret: secret });
}

/** A platform's JWT, from a file or a function. Platforms rotate it, so it is never kept. */
export function jwt(source: { file: string } | (() => string | Promise<string>)): Identity {
  return async () => assertion(await (typeof source === "function" ? source() : readText(source.file)));
}

/** The OIDC token of a job that has the permission `id-token: write`. */
export function githubActions(audience = "keyleash"): Identity {
  return jwt(async () => {
    const url = new URL(required("ACTIONS_ID_TOKEN_REQUEST_URL"));
    url.searchParams.append("audience", audience);
    const headers = { authorization: `Bearer ${required("ACTIONS_ID_TOKEN_REQUEST_TOKEN")}` };
    try {
      const reply = await fetch(url, { headers, signal: AbortSignal.timeout(30_000) });
      if (!reply.ok) throw new Error(`status ${reply.status}`);
      return ((await reply.json()) as { value: string }).value;
    } catch (cause) {
      throw new Unreachable(`GitHub Actions gave no OIDC token: ${cause}`, { cause });
    }
  });
}

/** `private_key_jwt`, with a P-256 or RSA key in PEM. */
export function privateKey(file: string, audience?: string): Identity {
  return async (agent, gateway) => {
    const { key, alg } = signer(await readText(file), file);
    const iat = Math.floor(Date.now() / 1000);
    const once = { iat, exp: iat + ASSERTION_SECONDS, jti: randomUUID() };
    const parts = [{ alg }, { iss: agent, sub: agent, aud: audience ?? gateway, ...once }];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    const signature = sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" });
    return assertion(`${signed}.${signature.toString("base64url")}`);
  };
}

export function identityFromEnv(): Identity {
  const env = process.env;
  const audience = env.KEYLEASH_AUDIENCE || undefined;
  if (env.KEYLEASH_AGENT_SECRET) return clientSecret(env.KEYLEASH_AGENT_SECRET.trim());
  if (env.KEYLEASH_AGENT_JWT_FILE) return jwt({ file: env.KEYLEASH_AGENT_JWT_FILE });
  if (env.KEYLEASH_AGENT_KEY_FILE) return privateKey(env.KEYLEASH_AGENT_KEY_FILE, audience);
  if (env.ACTIONS_ID_TOKEN_REQUEST_URL) return githubActions(audience);
  throw new KeyleashError("set KEYLEASH_AGENT_SECRET, KEYLEASH_AGENT_JWT_FILE or KEYLEASH_AGENT_KEY_FILE");
}

export function required(variable: string): string {
  const value = process.env[variable]?.trim();
  if (!value) throw new KeyleashError(`${variable} is not set`);
  return value;
}

export async function readText(file: string): Promise<string> {
  try {
    return (await readFile(file, "utf8")).trim();
  } catch (cause) {
    throw new KeyleashError(`cannot read ${file}: ${cause}`, { cause });
  }
}

function signer(pem: string, file: string): { key: KeyObject; alg: string } {
  try {
    const key = createPrivateKey(pem);
    if (key.asymmetricKeyType === "rsa") return { key, alg: "RS256" };
    if (key.asymmetricKeyDetails?.namedCurve === "prime256v1") return { key, alg: "ES256" };
  } catch {
    // Reported below, like a key of the wrong kind.
  }
  throw new KeyleashError(`${file} is not an unencrypted P-256 or RSA key in PEM`);
}

function assertion(token: string): Record<string, string> {
  return { client_assertion_type: JWT_BEARER, client_assertion: token };
}
