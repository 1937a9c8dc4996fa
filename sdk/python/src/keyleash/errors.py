"""One error for each of the gateway's refusal codes."""

from typing import Any, ClassVar

__all__ = [
    "AddressNotAllowed",
    "ApprovalPending",
    "ApprovalRejected",
    "BodyTooLarge",
    "BudgetExhausted",
    "Canary",
    "Conflict",
    "CredentialUnavailable",
    "Forbidden",
    "Frozen",
    "HostNotAllowed",
    "InvalidRequest",
    "InvalidScope",
    "KeyleashError",
    "MethodNotAllowed",
    "NotFound",
    "NotGranted",
    "RateLimited",
    "Refused",
    "RequestAmbiguous",
    "RequestTimeout",
    "StoreUnavailable",
    "TokenExpired",
    "TokenInvalid",
    "TokenMissing",
    "TokenRefused",
    "TokenRevoked",
    "Unauthenticated",
    "Unreachable",
    "UpstreamTimeout",
    "UpstreamTls",
    "UpstreamUnreachable",
    "UpstreamUnreadable",
]


class KeyleashError(Exception):
    """The base of every error of this package."""


class Unreachable(KeyleashError):
    """The gateway did not answer, or something else answered in its place."""


class Refused(KeyleashError):
    """The gateway said no. A code that this version does not know comes as this class itself."""

    _by_code: ClassVar[dict[str, type["Refused"]]] = {}

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            Refused._by_code[code] = cls

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem)
        self.code: str = problem["code"]
        self.detail: str = problem.get("detail") or problem.get("error_description", "")
        self.rule: str | None = problem.get("rule")
        self.next_step: str | None = problem.get("next_step")
        self.approval_id: str | None = problem.get("approval_id")

    def __str__(self) -> str:
        return "; ".join(filter(None, [self.detail, self.next_step]))

    @staticmethod
    def of(problem: dict[str, Any]) -> "Refused":
        """The error for an RFC 9457 problem or an OAuth failure."""
        return Refused._by_code.get(problem["code"], Refused)(problem)


class TokenRefused(Refused):
    """The token itself is at fault, whatever the call."""


class TokenMissing(TokenRefused, code="token_missing"):
    """The request carried no token."""


class TokenInvalid(TokenRefused, code="token_invalid"):
    """The token is not one of this gateway's."""


class TokenExpired(TokenRefused, code="token_expired"):
    """The token has lapsed, and could not be renewed."""


class TokenRevoked(TokenRefused, code="token_revoked"):
    """The token was killed, or its task has ended."""


class RequestAmbiguous(Refused, code="request_ambiguous"):
    """The request is malformed, or an upstream could read it in another way."""


class RequestTimeout(Refused, code="request_timeout"):
    """The body took too long to arrive."""


class BodyTooLarge(Refused, code="body_too_large"):
    """A body that a rule or an approver must read is past the limit."""


class HostNotAllowed(Refused, code="host_not_allowed"):
    """No service of this token is at that host."""


class AddressNotAllowed(Refused, code="address_not_allowed"):
    """The host resolves to an address that the gateway does not dial."""


class NotGranted(Refused, code="not_granted"):
    """No grant covers the call, or a rule denies it."""


class ApprovalPending(Refused, code="approval_pending"):
    """Nobody has decided yet. The same call, sent again, joins the same approval."""


class ApprovalRejected(Refused, code="approval_rejected"):
    """A person said no, or nobody answered before the approval expired."""


class BudgetExhausted(Refused, code="budget_exhausted"):
    """The task has used up one of its budgets."""


class Frozen(Refused, code="frozen"):
    """Security staff have frozen calls like this one."""


class Canary(Refused, code="canary"):
    """The call touched a decoy, which no real work does."""


class RateLimited(Refused, code="rate_limited"):
    """The agent's rate, or one of the gateway's limits, is reached."""


class UpstreamUnreachable(Refused, code="upstream_unreachable"):
    """The gateway could not reach the service."""


class UpstreamTls(Refused, code="upstream_tls"):
    """The service's certificate or handshake failed."""


class UpstreamTimeout(Refused, code="upstream_timeout"):
    """The service did not answer in time."""


class UpstreamUnreadable(Refused, code="upstream_unreadable"):
    """The service answered in a form that cannot be searched for secrets."""


class CredentialUnavailable(Refused, code="credential_unavailable"):
    """The gateway lacks the service's credential."""


class StoreUnavailable(Refused, code="store_unavailable"):
    """The gateway cannot reach its store or write its audit log."""


class InvalidRequest(Refused, code="invalid_request"):
    """The gateway could not make sense of a request to its own API."""


class InvalidScope(Refused, code="invalid_scope"):
    """The scope is malformed, or wider than the agent's or the parent's."""


class Unauthenticated(Refused, code="unauthenticated"):
    """The agent's secret or JWT was not accepted."""


class Forbidden(Refused, code="forbidden"):
    """The agent was killed."""


class NotFound(Refused, code="not_found"):
    """The task, token or approval does not exist, or has ended."""


class MethodNotAllowed(Refused, code="method_not_allowed"):
    """The gateway's own API has no such method."""


class Conflict(Refused, code="conflict"):
    """What was asked for clashes with what is there."""
