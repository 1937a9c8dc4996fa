/** Agents and their tasks. */
import { type Variables } from "./environ.js";
import { type Fetch, type Waiting } from "./fetch.js";
import { type TokenInfo } from "./gateway.js";
import { type Identity } from "./identity.js";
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
export declare class Agent {
    #private;
    readonly name: string;
    /** A string as `identity` is a client secret. */
    constructor(name: string, identity: Identity | string, gateway?: string);
    /** Reads `KEYLEASH_GATEWAY`, `KEYLEASH_AGENT` and the agent's secret, JWT or key. */
    static fromEnv(): Agent;
    task(options?: TaskOptions): Promise<Task>;
    /** Takes up a task that an earlier process started, with its scope and what it has spent. */
    resume(taskId: string, waiting?: Waiting): Promise<Task>;
}
/** A task's root token, or a child of it. It is renewed in the background until it ends. */
export declare class Task implements AsyncDisposable {
    #private;
    readonly taskId: string;
    readonly tokenId: string;
    /** Like the global one, but it goes through the gateway, waits for approvals and throws refusals. */
    readonly fetch: Fetch;
    /** In a program started with `environ()`, its token. Disposing of it does not end it. */
    static fromEnv(waiting?: Waiting): Promise<Task>;
    /** The current JWT. It lasts minutes, so read it for each use. */
    get token(): string;
    /** A `fetch` that waits in another way, or that gives a refusal as a response. */
    fetchWith({ throwRefusals, ...waiting }: Waiting & {
        throwRefusals?: boolean;
    }): Fetch;
    /** A child with no more than this token has. */
    delegate(options?: DelegateOptions): Promise<Task>;
    /** Resolves when a local action is permitted, or throws. Only the caller enforces it. */
    authorize(operation: string, params?: object, waiting?: Waiting): Promise<void>;
    /** The token's grants, services, budgets left and expiry. */
    info(): Promise<TokenInfo>;
    /**
     * `base` as the environment of a program that is to work under this token. The agent's own
     * identity is left out. The rest works until this token ends.
     */
    environ(base?: Partial<Variables>): Promise<Variables>;
    /** Ends this token and all below it; for a root, the task. */
    end(): Promise<void>;
    /** The same as `end`. */
    revoke(): Promise<void>;
    /** Stops renewing and leaves the task for `Agent.resume`. */
    detach(): void;
    [Symbol.asyncDispose](): Promise<void>;
}
export {};
