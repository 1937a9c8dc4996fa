/** The gateway's own API. */
import { Pool } from "undici";
import { KeyleashError } from "./errors.js";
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
export declare class Gateway {
    #private;
    readonly url: string;
    readonly pool: Pool;
    constructor(url?: string);
    mint(form: Form): Promise<Minted>;
    revoke(token: string): Promise<void>;
    describe(token: string): Promise<TokenInfo>;
    approvalState(token: string, id: string, wait: number, signal: AbortSignal): Promise<string>;
    ca(): Promise<string>;
}
export declare function failure(status: number, body: string): KeyleashError;
