/** A token that is kept fresh until it ends. */
import type { Form, Gateway, Minted } from "./gateway.js";
export declare class Lease {
    #private;
    readonly gateway: Gateway;
    readonly taskId: string;
    readonly tokenId: string;
    readonly onClose: (() => void)[];
    onRenewal?: (token: string) => void;
    constructor(gateway: Gateway, first: Minted, renew: () => Promise<Minted>, parent?: Lease);
    get held(): string;
    /** Renews first if the timer has fallen behind, as it does while a laptop sleeps. */
    token(): Promise<string>;
    /** Renews, unless `stale` has already been replaced. */
    replace(stale: string): Promise<void>;
    delegate(options: Form, actor?: string): Promise<Lease>;
    end(): Promise<void>;
    close(): void;
}
