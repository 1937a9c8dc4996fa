//! The one error that crosses a listener.

use std::borrow::Cow;
use std::fmt;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, PROXY_AUTHENTICATE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use keyleash_policy::{Denial, DenialCode};
pub use keyleash_sdk::CODE_HEADER;
use keyleash_sdk::{Code, Problem};

use crate::outbound::UpstreamError;

pub type Refused<T> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal(Box<Reasons>);

#[derive(Clone, Debug)]
pub struct Reasons {
    pub code: Code,
    pub detail: Cow<'static, str>,
    pub rule: Option<String>,
    pub next_step: Option<Cow<'static, str>>,
    pub approval_id: Option<String>,
    pub retry_after_seconds: Option<u64>,
}

impl Refusal {
    pub fn new(code: Code, detail: impl Into<Cow<'static, str>>) -> Self {
        let detail = detail.into();
        Self(Box::new(Reasons {
            code,
            detail,
            rule: None,
            next_step: None,
            approval_id: None,
            retry_after_seconds: None,
        }))
    }

    pub fn invalid(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    pub fn ambiguous(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Code::RequestAmbiguous, detail).rule("one reading only")
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self::new(Code::NotFound, format!("there is no {what} `{name}`"))
    }

    /// One of Keyleash's own limits, named as the limits page names it.
    pub fn over_limit(limit: &str, most: usize) -> Self {
        Self::new(Code::RateLimited, format!("the limit of {most} {limit} is reached"))
            .rule(format!("limit: {limit}"))
    }

    pub fn rule(mut self, rule: impl Into<String>) -> Self {
        self.0.rule = Some(rule.into());
        self
    }

    pub fn next_step(mut self, step: impl Into<Cow<'static, str>>) -> Self {
        self.0.next_step = Some(step.into());
        self
    }

    pub fn approval(mut self, id: &str) -> Self {
        self.0.approval_id = Some(id.to_owned());
        self
    }

    pub fn retry_after(mut self, seconds: u64) -> Self {
        self.0.retry_after_seconds = Some(seconds);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn reasons(&self) -> &Reasons {
        &self.0
    }

    /// The reply to a client that uses the gateway as its proxy.
    pub fn into_proxy_response(self) -> Response {
        if !self.code().is_about_token() {
            return self.into_response();
        }
        let mut response = self.respond(StatusCode::PROXY_AUTHENTICATION_REQUIRED);
        response
            .headers_mut()
            .insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"keyleash\""));
        response
    }

    pub fn into_problem(self, status: StatusCode) -> Problem {
        let Reasons { code, detail, rule, next_step, approval_id, .. } = *self.0;
        Problem {
            status: status.as_u16(),
            rule,
            next_step: next_step.map(Cow::into_owned).or_else(|| usual_next_step(code).map(str::to_owned)),
            approval_id,
            ..Problem::new(code, detail)
        }
    }

    fn respond(self, status: StatusCode) -> Response {
        let (code, retry_after) = (self.code(), self.0.retry_after_seconds);
        let problem = self.into_problem(status);
        let mut body =
            serde_json::to_vec(&Reply { message: &problem.detail, problem: &problem }).unwrap_or_default();
        body.push(b'\n');
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // Tells Keyleash's refusal from an upstream's without reading the body.
        headers.extend(HeaderValue::try_from(code.to_string()).map(|code| (CODE_HEADER, code)));
        headers.extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        if status == StatusCode::FORBIDDEN {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}

/// OpenAI's SDK and gh show only an error's `message`.
#[derive(serde::Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    problem: &'a Problem,
    message: &'a str,
}

fn usual_next_step(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::TokenMissing | Code::TokenInvalid => {
            "present a Keyleash token, as the proxy's password or as a bearer token"
        }
        Code::TokenExpired => "have the token renewed, or start a new task",
        Code::TokenRevoked => "stop this work; the token will not work again",
        Code::RequestAmbiguous | Code::RequestTimeout => "correct the request and send it again",
        Code::BodyTooLarge => "send a smaller body",
        Code::HostNotAllowed | Code::NotGranted => {
            "see what this token may do at /v1/self, or ask the agent's owner"
        }
        Code::BudgetExhausted => "stop, and tell the agent's owner that the task needs more",
        Code::RateLimited | Code::UpstreamTimeout => "wait, then try again",
        Code::UpstreamUnreachable | Code::StoreUnavailable => {
            "try again; if it lasts, tell the gateway's operator"
        }
        Code::AddressNotAllowed
        | Code::UpstreamTls
        | Code::UpstreamUnreadable
        | Code::CredentialUnavailable => "tell the gateway's operator",
        _ => return None,
    })
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = self.code().status();
        let mut response = self.respond(status);
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"keyleash\""));
        }
        response
    }
}

impl From<Denial> for Refusal {
    fn from(Denial { code, rule, detail, next_step }: Denial) -> Self {
        let code = match code {
            DenialCode::HostNotAllowed => Code::HostNotAllowed,
            DenialCode::NotGranted => Code::NotGranted,
            DenialCode::RequestAmbiguous => Code::RequestAmbiguous,
        };
        Self::new(code, detail).rule(rule).next_step(next_step)
    }
}

impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        let code = match error {
            UpstreamError::AddressNotAllowed(_) => Code::AddressNotAllowed,
            UpstreamError::Unreachable(_) => Code::UpstreamUnreachable,
            UpstreamError::Tls(_) => Code::UpstreamTls,
            UpstreamError::Timeout => Code::UpstreamTimeout,
            UpstreamError::Denied(denial) => return denial.into(),
        };
        Self::new(code, error.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.detail)
    }
}

impl std::error::Error for Refusal {}
