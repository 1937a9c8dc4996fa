/** The gateway's own API. */
import { Pool } from "undici";
import { KeyleashError, Refused, Unreachable } from "./errors.js";
const DEFAULT_URL = "http://127.0.0.1:7700";
const PATIENCE_MS = 30_000;
export class Gateway {
    url;
    pool;
    constructor(url) {
        const text = (url || process.env.KEYLEASH_GATEWAY || DEFAULT_URL).trim();
        if (!/^https?:\/\//.test(text) || !URL.canParse(text)) {
            throw new KeyleashError(`the gateway \`${text}\` is not an http:// or https:// URL`);
        }
        this.url = new URL(text).origin;
        // How long a service may take is for the gateway's policy to say.
        this.pool = new Pool(this.url, { headersTimeout: 0, bodyTimeout: 0, allowH2: false });
    }
    async mint(form) {
        return JSON.parse(await this.#post("/oauth/token", form));
    }
    async revoke(token) {
        await this.#post("/oauth/revoke", { token });
    }
    async describe(token) {
        return JSON.parse(await this.#send("/v1/self", { headers: bearer(token) }));
    }
    async approvalState(token, id, wait, signal) {
        const path = `/v1/approvals/${encodeURIComponent(id)}?wait=${wait}`;
        return JSON.parse(await this.#send(path, { headers: bearer(token), signal }, wait * 1000)).state;
    }
    ca() {
        return this.#send("/ca.pem", {});
    }
    #post(path, form) {
        const body = new URLSearchParams();
        for (const [name, values] of Object.entries(form)) {
            for (const value of [values ?? []].flat())
                body.append(name, String(value));
        }
        const headers = { "content-type": "application/x-www-form-urlencoded" };
        return this.#send(path, { method: "POST", headers, body: body.toString() });
    }
    async #send(path, options, waitMs = 0) {
        const patience = { headersTimeout: waitMs + PATIENCE_MS, bodyTimeout: PATIENCE_MS };
        let status, text;
        try {
            const reply = await this.pool.request({ method: "GET", path, ...patience, ...options });
            [status, text] = [reply.statusCode, await reply.body.text()];
        }
        catch (cause) {
            throw new Unreachable(`cannot reach ${this.url}: ${cause}`, { cause });
        }
        if (status >= 300)
            throw failure(status, text);
        return text;
    }
}
export function failure(status, body) {
    try {
        const problem = JSON.parse(body);
        if (typeof problem.code === "string")
            return Refused.of(problem);
    }
    catch {
        // Reported below, like JSON of another shape.
    }
    return new Unreachable(`the gateway's address answered ${status}, not as Keyleash`);
}
function bearer(token) {
    return { authorization: `Bearer ${token}` };
}
