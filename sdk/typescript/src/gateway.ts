/** The gateway's own API. */

import { buildConnector, Pool } from "undici";

import { KeyleashError, Refused, Unreachable } from "./errors.js";

const DEFAULT_URL = "http://127.0.0.1:7700";
const PATIENCE_MS = 30_000;

export type Form = Record<string, string | number | string[] | undefined>;

export interface Minted {
  access_token: string;
  expires_in: number;
  task_id: string;
  token_id: string;
}

/** The reply of `GET /v1/self`. */
export interface TokenInfo {
  agent: string;
  task_id: string;
  token_id: string;
  depth: number;
  purpose: string | null;
  grants: string[];
  budget: Record<string, number>;
  expires: string;
  expires_in: number;
  deadline: string;
  services: Service[];
}

export interface Service {
  name: string;
  origins: string[];
  env: string | null;
  placeholder: string | null;
  base_url_env: string | null;
}

export class Gateway {
  readonly url: string;
  readonly pool: Pool;

  constructor(url?: string) {
    const text = (url || process.env.KEYLEASH_GATEWAY || DEFAULT_URL).trim();
    if (!/^https?:\/\//.test(text) || !URL.canParse(text)) {
      throw new KeyleashError(`the gateway \`${text}\` is not an http:// or https:// URL`);
    }
    this.url = new URL(text).origin;
    const connect = buildConnector({ allowH2: false });
    this.pool = new Pool(this.url, {
      // undici would check the gateway's certificate against each request's `Host`.
      connect: (options, done) => connect({ ...options, servername: undefined }, done),
      // How long a service may take is for the gateway's policy to say.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  async mint(form: Form): Promise<Minted> {
    return JSON.parse(await this.#post("/oauth/token", form));
  }

  async revoke(token: string): Promise<void> {
    await this.#post("/oauth/revoke", { token });
  }

  async describe(token: string): Promise<TokenInfo> {
    return JSON.parse(await this.#send("/v1/self", { headers: bearer(token) }));
  }

  async approvalState(token: string, id: string, wait: number, signal: AbortSignal): Promise<string> {
    const path = `/v1/approvals/${encodeURIComponent(id)}?wait=${wait}`;
    return JSON.parse(await this.#send(path, { headers: bearer(token), signal }, wait * 1000)).state;
  }

  ca(): Promise<string> {
    return this.#send("/ca.pem", {});
  }

  #post(path: string, form: Form): Promise<string> {
    const body = new URLSearchParams();
    for (const [name, values] of Object.entries(form)) {
      for (const value of [values ?? []].flat()) body.append(name, String(value));
    }
    const headers = { "content-type": "application/x-www-form-urlencoded" };
    return this.#send(path, { method: "POST", headers, body: body.toString() });
  }

  async #send(path: string, options: object, waitMs = 0): Promise<string> {
    const patience = { headersTimeout: waitMs + PATIENCE_MS, bodyTimeout: PATIENCE_MS };
    let status: number, text: string;
    try {
      const reply = await this.pool.request({ method: "GET", path, ...patience, ...options });
      [status, text] = [reply.statusCode, await reply.body.text()];
    } catch (cause) {
      throw new Unreachable(`cannot reach ${this.url}: ${cause}`, { cause });
    }
    if (status >= 300) throw failure(status, text);
    return text;
  }
}

export function failure(status: number, body: string): KeyleashError {
  try {
    const problem = JSON.parse(body);
    if (typeof problem.code === "string") return Refused.of(problem);
  } catch {
    // Reported below, like JSON of another shape.
  }
  return new Unreachable(`the gateway's address answered ${status}, not as Keyleash`);
}

function bearer(token: string): Record<string, string> {
  return { authorization: `Bearer ${token}` };
}
