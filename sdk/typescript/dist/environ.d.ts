/** The environment of a program that works under a token. */
import type { Lease } from "./lease.js";
export type Variables = Record<string, string>;
export declare function inherited(base: Partial<Variables>, secret?: string): Variables;
/** Starts a relay and writes the files that the variables name. All go when the lease closes. */
export declare function provide(lease: Lease): Promise<Variables>;
