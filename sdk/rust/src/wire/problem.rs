//! Refusals, as RFC 9457 problems.

use std::fmt;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why Keyleash refused. The names are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    TokenMissing,
    TokenInvalid,
    TokenExpired,
    TokenRevoked,
    RequestAmbiguous,
    RequestTimeout,
    BodyTooLarge,
    HostNotAllowed,
    AddressNotAllowed,
    NotGranted,
    ApprovalPending,
    ApprovalRejected,
    BudgetExhausted,
    Frozen,
    Canary,
    RateLimited,
    UpstreamUnreachable,
    UpstreamTls,
    UpstreamTimeout,
    UpstreamUnreadable,
    CredentialUnavailable,
    StoreUnavailable,
    InvalidRequest,
    InvalidScope,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
}

impl Code {
    /// The status outside a proxied call; there, a token refusal is 407.
    pub fn status(self) -> StatusCode {
        use Code::*;
        match self {
            TokenMissing | TokenInvalid | TokenExpired | TokenRevoked | Unauthenticated => {
                StatusCode::UNAUTHORIZED
            }
            RequestAmbiguous | InvalidRequest | InvalidScope => StatusCode::BAD_REQUEST,
            RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            HostNotAllowed | AddressNotAllowed | NotGranted | ApprovalPending | ApprovalRejected
            | BudgetExhausted | Frozen | Canary | Forbidden => StatusCode::FORBIDDEN,
            RateLimited => StatusCode::TOO_MANY_REQUESTS,
            UpstreamUnreachable | UpstreamTls | UpstreamUnreadable => StatusCode::BAD_GATEWAY,
            UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
            CredentialUnavailable | StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Conflict => StatusCode::CONFLICT,
        }
    }

    pub fn is_about_token(self) -> bool {
        matches!(self, Self::TokenMissing | Self::TokenInvalid | Self::TokenExpired | Self::TokenRevoked)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The body of every refusal outside the OAuth endpoints.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub code: Code,
    pub detail: String,
    /// The rule that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// What the caller can do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
}

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self {
            kind: format!("urn:keyleash:problem:{code}"),
            title: code.to_string().replace('_', " "),
            status: code.status().as_u16(),
            code,
            detail: detail.into(),
            rule: None,
            next_step: None,
            approval_id: None,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)?;
        self.next_step.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}
