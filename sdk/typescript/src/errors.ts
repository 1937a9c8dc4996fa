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
export class KeyleashError extends Error {
  override name = this.constructor.name;
}

/** The gateway did not answer, or something else answered in its place. */
export class Unreachable extends KeyleashError {}

/** The gateway said no. A code that this version does not know comes as this class itself. */
export class Refused extends KeyleashError {
  readonly code: string;
  readonly detail: string;
  readonly rule?: string;
  readonly nextStep?: string;
  readonly approvalId?: string;

  constructor(problem: Problem) {
    const detail = problem.detail ?? problem.error_description ?? "";
    super(problem.next_step ? `${detail}; ${problem.next_step}` : detail);
    this.code = problem.code;
    this.detail = detail;
    this.rule = problem.rule;
    this.nextStep = problem.next_step;
    this.approvalId = problem.approval_id;
  }

  static of(problem: Problem): Refused {
    return new (BY_CODE.get(problem.code) ?? Refused)(problem);
  }
}

/** The token itself is at fault, whatever the call. */
export class TokenRefused extends Refused {}

/** The request carried no token. */
export class TokenMissing extends TokenRefused {}
/** The token is not one of this gateway's. */
export class TokenInvalid extends TokenRefused {}
/** The token has lapsed, and could not be renewed. */
export class TokenExpired extends TokenRefused {}
/** The token was killed, or its task has ended. */
export class TokenRevoked extends TokenRefused {}
/** The request is malformed, or an upstream could read it in another way. */
export class RequestAmbiguous extends Refused {}
/** The body took too long to arrive. */
export class RequestTimeout extends Refused {}
/** A body that a rule or an approver must read is past the limit. */
export class BodyTooLarge extends Refused {}
/** No service of this token is at that host. */
export class HostNotAllowed extends Refused {}
/** The host resolves to an address that the gateway does not dial. */
export class AddressNotAllowed extends Refused {}
/** No grant covers the call, or a rule denies it. */
export class NotGranted extends Refused {}
/** Nobody has decided yet. The same call, sent again, joins the same approval. */
export class ApprovalPending extends Refused {}
/** A person said no, or nobody answered before the approval expired. */
export class ApprovalRejected extends Refused {}
/** The task has used up one of its budgets. */
export class BudgetExhausted extends Refused {}
/** Security staff have frozen calls like this one. */
export class Frozen extends Refused {}
/** The call touched a decoy, which no real work does. */
export class Canary extends Refused {}
/** The agent's rate, or one of the gateway's limits, is reached. */
export class RateLimited extends Refused {}
/** The gateway could not reach the service. */
export class UpstreamUnreachable extends Refused {}
/** The service's certificate or handshake failed. */
export class UpstreamTls extends Refused {}
/** The service did not answer in time. */
export class UpstreamTimeout extends Refused {}
/** The service answered in a form that cannot be searched for secrets. */
export class UpstreamUnreadable extends Refused {}
/** The gateway lacks the service's credential. */
export class CredentialUnavailable extends Refused {}
/** The gateway cannot reach its store or write its audit log. */
export class StoreUnavailable extends Refused {}
/** The gateway could not make sense of a request to its own API. */
export class InvalidRequest extends Refused {}
/** The scope is malformed, or wider than the agent's or the parent's. */
export class InvalidScope extends Refused {}
/** The agent's secret or JWT was not accepted. */
export class Unauthenticated extends Refused {}
/** The agent was killed. */
export class Forbidden extends Refused {}
/** The task, token or approval does not exist, or has ended. */
export class NotFound extends Refused {}
/** The gateway's own API has no such method. */
export class MethodNotAllowed extends Refused {}
/** What was asked for clashes with what is there. */
export class Conflict extends Refused {}

const BY_CODE = new Map<string, typeof Refused>([
  ["token_missing", TokenMissing],
  ["token_invalid", TokenInvalid],
  ["token_expired", TokenExpired],
  ["token_revoked", TokenRevoked],
  ["request_ambiguous", RequestAmbiguous],
  ["request_timeout", RequestTimeout],
  ["body_too_large", BodyTooLarge],
  ["host_not_allowed", HostNotAllowed],
  ["address_not_allowed", AddressNotAllowed],
  ["not_granted", NotGranted],
  ["approval_pending", ApprovalPending],
  ["approval_rejected", ApprovalRejected],
  ["budget_exhausted", BudgetExhausted],
  ["frozen", Frozen],
  ["canary", Canary],
  ["rate_limited", RateLimited],
  ["upstream_unreachable", UpstreamUnreachable],
  ["upstream_tls", UpstreamTls],
  ["upstream_timeout", UpstreamTimeout],
  ["upstream_unreadable", UpstreamUnreadable],
  ["credential_unavailable", CredentialUnavailable],
  ["store_unavailable", StoreUnavailable],
  ["invalid_request", InvalidRequest],
  ["invalid_scope", InvalidScope],
  ["unauthenticated", Unauthenticated],
  ["forbidden", Forbidden],
  ["not_found", NotFound],
  ["method_not_allowed", MethodNotAllowed],
  ["conflict", Conflict],
]);
