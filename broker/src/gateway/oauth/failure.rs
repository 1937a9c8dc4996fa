//! Refusals in the shape that OAuth clients expect.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use keyleash_sdk::{Code, oauth};

use crate::refusal::Refusal;

pub struct Failure(StatusCode, oauth::Failure);

impl Failure {
    pub fn named(error: &str, description: &str) -> Self {
        let failure = oauth::Failure {
            error: error.to_owned(),
            error_description: description.to_owned(),
            code: Code::InvalidRequest,
        };
        Self(StatusCode::BAD_REQUEST, failure)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = refusal.code();
        let (status, error) = match code {
            Code::Unauthenticated => (code.status(), "invalid_client"),
            Code::RateLimited | Code::StoreUnavailable | Code::CredentialUnavailable => {
                (code.status(), "temporarily_unavailable")
            }
            Code::InvalidScope => (StatusCode::BAD_REQUEST, "invalid_scope"),
            Code::Forbidden => (StatusCode::BAD_REQUEST, "unauthorized_client"),
            Code::NotFound => (StatusCode::BAD_REQUEST, "invalid_grant"),
            // RFC 8693 has this for a subject or actor token that is no good, too.
            _ => (StatusCode::BAD_REQUEST, "invalid_request"),
        };
        Self(status, oauth::Failure { error: error.to_owned(), error_description: refusal.to_string(), code })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.0, [(CACHE_CONTROL, "no-store")], Json(self.1)).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"keyleash\""));
        }
        response
    }
}
