/**
 * Sends Node's own `fetch` through the gateway, and waits for approvals.
 *
 * Requests go in absolute form, so the gateway intercepts no TLS and its CA need not be trusted.
 */
import { ApprovalPending } from "./errors.js";
import type { Lease } from "./lease.js";
/** How calls wait for a person. A child inherits it. */
export interface Waiting {
    /** Seconds until `ApprovalPending` is thrown. By default, until the approval expires. */
    approvalTimeout?: number;
    /** Called once, when a person has been asked. */
    onApproval?: (pending: ApprovalPending) => unknown;
}
export type Fetch = typeof globalThis.fetch;
export declare function brokeredFetch(lease: Lease, waiting: Waiting, throwRefusals: boolean): Fetch;
