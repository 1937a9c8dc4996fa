/** One error for each of the gateway's refusal codes. */
/** An RFC 9457 problem, or an OAuth failure. */
export interface Problem {
    code: string;
    detail?: string;
    error_description?: string;
    rule?: string;
    next_step?: string;
    approval_id?: string;
}
/** The base of every error of this package. */
export declare class KeyleashError extends Error {
    name: string;
}
/** The gateway did not answer, or something else answered in its place. */
export declare class Unreachable extends KeyleashError {
}
/** The gateway said no. A code that this version does not know comes as this class itself. */
export declare class Refused extends KeyleashError {
    readonly code: string;
    readonly detail: string;
    readonly rule?: string;
    readonly nextStep?: string;
    readonly approvalId?: string;
    constructor(problem: Problem);
    static of(problem: Problem): Refused;
}
/** The token itself is at fault, whatever the call. */
export declare class TokenRefused extends Refused {
}
/** The request carried no token. */
export declare class TokenMissing extends TokenRefused {
}
/** The token is not one of this gateway's. */
export declare class TokenInvalid extends TokenRefused {
}
/** The token has lapsed, and could not be renewed. */
export declare class TokenExpired extends TokenRefused {
}
/** The token was killed, or its task has ended. */
export declare class TokenRevoked extends TokenRefused {
}
/** The request is malformed, or an upstream could read it in another way. */
export declare class RequestAmbiguous extends Refused {
}
/** The body took too long to arrive. */
export declare class RequestTimeout extends Refused {
}
/** A body that a rule or an approver must read is past the limit. */
export declare class BodyTooLarge extends Refused {
}
/** No service of this token is at that host. */
export declare class HostNotAllowed extends Refused {
}
/** The host resolves to an address that the gateway does not dial. */
export declare class AddressNotAllowed extends Refused {
}
/** No grant covers the call, or a rule denies it. */
export declare class NotGranted extends Refused {
}
/** Nobody has decided yet. The same call, sent again, joins the same approval. */
export declare class ApprovalPending extends Refused {
}
/** A person said no, or nobody answered before the approval expired. */
export declare class ApprovalRejected extends Refused {
}
/** The task has used up one of its budgets. */
export declare class BudgetExhausted extends Refused {
}
/** Security staff have frozen calls like this one. */
export declare class Frozen extends Refused {
}
/** The call touched a decoy, which no real work does. */
export declare class Canary extends Refused {
}
/** The agent's rate, or one of the gateway's limits, is reached. */
export declare class RateLimited extends Refused {
}
/** The gateway could not reach the service. */
export declare class UpstreamUnreachable extends Refused {
}
/** The service's certificate or handshake failed. */
export declare class UpstreamTls extends Refused {
}
/** The service did not answer in time. */
export declare class UpstreamTimeout extends Refused {
}
/** The service answered in a form that cannot be searched for secrets. */
export declare class UpstreamUnreadable extends Refused {
}
/** The gateway lacks the service's credential. */
export declare class CredentialUnavailable extends Refused {
}
/** The gateway cannot reach its store or write its audit log. */
export declare class StoreUnavailable extends Refused {
}
/** The gateway could not make sense of a request to its own API. */
export declare class InvalidRequest extends Refused {
}
/** The scope is malformed, or wider than the agent's or the parent's. */
export declare class InvalidScope extends Refused {
}
/** The agent's secret or JWT was not accepted. */
export declare class Unauthenticated extends Refused {
}
/** The agent was killed. */
export declare class Forbidden extends Refused {
}
/** The task, token or approval does not exist, or has ended. */
export declare class NotFound extends Refused {
}
/** The gateway's own API has no such method. */
export declare class MethodNotAllowed extends Refused {
}
/** What was asked for clashes with what is there. */
export declare class Conflict extends Refused {
}
