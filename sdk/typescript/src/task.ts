/** Agents and their tasks. */

import { inherited, provide, type Variables } from "./environ.js";
import { brokeredFetch, type Fetch, type Waiting } from "./fetch.js";
import { failure, type Form, Gateway, type TokenInfo } from "./gateway.js";
import { clientSecret, type Identity, identityFromEnv, readText, required } from "./identity.js";
import { Lease } from "./lease.js";

/** What a borrowed token is taken to last, which has its file read about once a second. */
const BORROWED_SECONDS = 3;

interface TokenOptions extends Waiting {
  /** Grants. Without it, all that the agent or the parent has. */
  scope?: string | readonly string[];
  purpose?: string;
  /** Seconds that each JWT lasts. */
  ttl?: number;
  /** Caps for this token and all below it, such as `{ calls: 10 }`. */
  budget?: Record<string, number>;
}

export interface TaskOptions extends TokenOptions {
  labels?: Record<string, string>;
}

export interface DelegateOptions extends TokenOptions {
  /** A token of the agent that is to get the child. */
  actor?: string;
}

/** An identity of the gateway's policy, which can start tasks. */
export class Agent {
  readonly name: string;
  readonly #identity: Identity;
  readonly #gateway: Gateway;

  /** A string as `identity` is a client secret. */
  constructor(name: string, identity: Identity | string, gateway?: string) {
    this.name = name;
    this.#identity = typeof identity === "string" ? clientSecret(identity) : identity;
    this.#gateway = new Gateway(gateway);
  }

  /** Reads `KEYLEASH_GATEWAY`, `KEYLEASH_AGENT` and the agent's secret, JWT or key. */
  static fromEnv(): Agent {
    return new Agent(required("KEYLEASH_AGENT"), identityFromEnv());
  }

  async task(options: TaskOptions = {}): Promise<Task> {
    const label = Object.entries(options.labels ?? {}).map(([key, value]) => `${key}=${value}`);
    return this.#open({ ...formOf(options), label }, options);
  }

  /** Takes up a task that an earlier process started, with its scope and what it has spent. */
  async resume(taskId: string, waiting: Waiting = {}): Promise<Task> {
    if (!taskId) throw new TypeError("the task's id is empty");
    return this.#open({ task_id: taskId }, waiting);
  }

  async #open(fields: Form, waiting: Waiting): Promise<Task> {
    const prove = () => this.#identity(this.name, this.#gateway.url);
    const mint = (form: Form) => this.#gateway.mint({ grant_type: "client_credentials", client_id: this.name, ...form });
    const proof = await prove();
    const first = await mint({ ...proof, ...fields });
    const lease = new Lease(this.#gateway, first, async () => mint({ ...(await prove()), task_id: first.task_id }));
    return new Task(lease, waiting, proof.client_secret);
  }
}

/** A task's root token, or a child of it. It is renewed in the background until it ends. */
export class Task implements AsyncDisposable {
  readonly taskId: string;
  readonly tokenId: string;
  /** Like the global one, but it goes through the gateway, waits for approvals and throws refusals. */
  readonly fetch: Fetch;
  readonly #lease: Lease;
  readonly #waiting: Waiting;
  readonly #secret?: string;
  #borrowed = false;
  #variables?: Promise<Variables>;

  /** @internal */
  constructor(lease: Lease, waiting: Waiting, secret?: string) {
    this.taskId = lease.taskId;
    this.tokenId = lease.tokenId;
    this.#lease = lease;
    this.#waiting = waiting;
    this.#secret = secret;
    this.fetch = this.fetchWith({});
  }

  /** In a program started with `environ()`, its token. Disposing of it does not end it. */
  static async fromEnv(waiting: Waiting = {}): Promise<Task> {
    const [gateway, file] = [new Gateway(), required("KEYLEASH_TOKEN_FILE")];
    const { task_id, token_id } = await gateway.describe(await readText(file));
    const read = async () => ({ access_token: await readText(file), expires_in: BORROWED_SECONDS, task_id, token_id });
    const task = new Task(new Lease(gateway, await read(), read), waiting);
    task.#borrowed = true;
    return task;
  }

  /** The current JWT. It lasts minutes, so read it for each use. */
  get token(): string {
    return this.#lease.held;
  }

  /** A `fetch` that waits in another way, or that gives a refusal as a response. */
  fetchWith({ throwRefusals = true, ...waiting }: Waiting & { throwRefusals?: boolean }): Fetch {
    return brokeredFetch(this.#lease, { ...this.#waiting, ...waiting }, throwRefusals);
  }

  /** A child with no more than this token has. */
  async delegate(options: DelegateOptions = {}): Promise<Task> {
    const child = await this.#lease.delegate(formOf(options), options.actor);
    return new Task(child, { ...this.#waiting, ...options }, this.#secret);
  }

  /** Resolves when a local action is permitted, or throws. Only the caller enforces it. */
  async authorize(operation: string, params: object = {}, waiting: Waiting = {}): Promise<void> {
    const url = `${this.#lease.gateway.url}/v1/authorize/${encodeURIComponent(operation)}`;
    const reply = await this.fetchWith({ ...waiting, throwRefusals: true })(url, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(params),
      redirect: "error",
    });
    if (reply.status !== 204) throw failure(reply.status, await reply.text());
  }

  /** The token's grants, services, budgets left and expiry. */
  async info(): Promise<TokenInfo> {
    return this.#lease.gateway.describe(await this.#lease.token());
  }

  /**
   * `base` as the environment of a program that is to work under this token. The agent's own
   * identity is left out. The rest works until this token ends.
   */
  async environ(base: Partial<Variables> = process.env): Promise<Variables> {
    this.#variables ??= provide(this.#lease).catch((error) => {
      this.#variables = undefined;
      throw error;
    });
    return { ...inherited(base, this.#secret), ...(await this.#variables) };
  }

  /** Ends this token and all below it; for a root, the task. */
  end(): Promise<void> {
    return this.#lease.end();
  }

  /** The same as `end`. */
  revoke(): Promise<void> {
    return this.end();
  }

  /** Stops renewing and leaves the task for `Agent.resume`. */
  detach(): void {
    this.#borrowed = true;
    this.#lease.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    return this.#borrowed ? this.detach() : this.end();
  }
}

function formOf({ scope, purpose, ttl, budget }: TokenOptions): Form {
  const grants = typeof scope === "string" ? scope : scope?.join(" ");
  // The gateway reads no scope as every grant, the opposite of what an empty list says.
  if (grants?.trim() === "") throw new TypeError("the scope is empty; leave it out to get every grant");
  const caps = Object.entries(budget ?? {}).map(([name, cap]) => `${name}=${cap}`);
  return { scope: grants, purpose, ttl, budget: caps.join(" ") || undefined };
}
