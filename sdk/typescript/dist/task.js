/** Agents and their tasks. */
import { inherited, provide } from "./environ.js";
import { brokeredFetch } from "./fetch.js";
import { failure, Gateway } from "./gateway.js";
import { clientSecret, identityFromEnv, readText, required } from "./identity.js";
import { Lease } from "./lease.js";
/** What a borrowed token is taken to last, which has its file read about once a second. */
const BORROWED_SECONDS = 3;
/** An identity of the gateway's policy, which can start tasks. */
export class Agent {
    name;
    #identity;
    #gateway;
    /** A string as `identity` is a client secret. */
    constructor(name, identity, gateway) {
        this.name = name;
        this.#identity = typeof identity === "string" ? clientSecret(identity) : identity;
        this.#gateway = new Gateway(gateway);
    }
    /** Reads `KEYLEASH_GATEWAY`, `KEYLEASH_AGENT` and the agent's secret, JWT or key. */
    static fromEnv() {
        return new Agent(required("KEYLEASH_AGENT"), identityFromEnv());
    }
    async task(options = {}) {
        const label = Object.entries(options.labels ?? {}).map(([key, value]) => `${key}=${value}`);
        return this.#open({ ...formOf(options), label }, options);
    }
    /** Takes up a task that an earlier process started, with its scope and what it has spent. */
    async resume(taskId, waiting = {}) {
        if (!taskId)
            throw new TypeError("the task's id is empty");
        return this.#open({ task_id: taskId }, waiting);
    }
    async #open(fields, waiting) {
        const prove = () => this.#identity(this.name, this.#gateway.url);
        const mint = (form) => this.#gateway.mint({ grant_type: "client_credentials", client_id: this.name, ...form });
        const proof = await prove();
        const first = await mint({ ...proof, ...fields });
        const lease = new Lease(this.#gateway, first, async () => mint({ ...(await prove()), task_id: first.task_id }));
        return new Task(lease, waiting, proof.client_secret);
    }
}
/** A task's root token, or a child of it. It is renewed in the background until it ends. */
export class Task {
    taskId;
    tokenId;
    /** Like the global one, but it goes through the gateway, waits for approvals and throws refusals. */
    fetch;
    #lease;
    #waiting;
    #secret;
    #borrowed = false;
    #variables;
    /** @internal */
    constructor(lease, waiting, secret) {
        this.taskId = lease.taskId;
        this.tokenId = lease.tokenId;
        this.#lease = lease;
        this.#waiting = waiting;
        this.#secret = secret;
        this.fetch = this.fetchWith({});
    }
    /** In a program started with `environ()`, its token. Disposing of it does not end it. */
    static async fromEnv(waiting = {}) {
        const [gateway, file] = [new Gateway(), required("KEYLEASH_TOKEN_FILE")];
        const { task_id, token_id } = await gateway.describe(await readText(file));
        const read = async () => ({ access_token: await readText(file), expires_in: BORROWED_SECONDS, task_id, token_id });
        const task = new Task(new Lease(gateway, await read(), read), waiting);
        task.#borrowed = true;
        return task;
    }
    /** The current JWT. It lasts minutes, so read it for each use. */
    get token() {
        return this.#lease.held;
    }
    /** A `fetch` that waits in another way, or that gives a refusal as a response. */
    fetchWith({ throwRefusals = true, ...waiting }) {
        return brokeredFetch(this.#lease, { ...this.#waiting, ...waiting }, throwRefusals);
    }
    /** A child with no more than this token has. */
    async delegate(options = {}) {
        const child = await this.#lease.delegate(formOf(options), options.actor);
        return new Task(child, { ...this.#waiting, ...options }, this.#secret);
    }
    /** Resolves when a local action is permitted, or throws. Only the caller enforces it. */
    async authorize(operation, params = {}, waiting = {}) {
        const url = `${this.#lease.gateway.url}/v1/authorize/${encodeURIComponent(operation)}`;
        const reply = await this.fetchWith({ ...waiting, throwRefusals: true })(url, {
            method: "POST",
            headers: { "content-type": "application/json" },
            body: JSON.stringify(params),
            redirect: "error",
        });
        if (reply.status !== 204)
            throw failure(reply.status, await reply.text());
    }
    /** The token's grants, services, budgets left and expiry. */
    async info() {
        return this.#lease.gateway.describe(await this.#lease.token());
    }
    /**
     * `base` as the environment of a program that is to work under this token. The agent's own
     * identity is left out. The rest works until this token ends.
     */
    async environ(base = process.env) {
        this.#variables ??= provide(this.#lease).catch((error) => {
            this.#variables = undefined;
            throw error;
        });
        return { ...inherited(base, this.#secret), ...(await this.#variables) };
    }
    /** Ends this token and all below it; for a root, the task. */
    end() {
        return this.#lease.end();
    }
    /** The same as `end`. */
    revoke() {
        return this.end();
    }
    /** Stops renewing and leaves the task for `Agent.resume`. */
    detach() {
        this.#borrowed = true;
        this.#lease.close();
    }
    async [Symbol.asyncDispose]() {
        return this.#borrowed ? this.detach() : this.end();
    }
}
function formOf({ scope, purpose, ttl, budget }) {
    const grants = typeof scope === "string" ? scope : scope?.join(" ");
    // The gateway reads no scope as every grant, the opposite of what an empty list says.
    if (grants?.trim() === "")
        throw new TypeError("the scope is empty; leave it out to get every grant");
    const caps = Object.entries(budget ?? {}).map(([name, cap]) => `${name}=${cap}`);
    return { scope: grants, purpose, ttl, budget: caps.join(" ") || undefined };
}
