//! The answer to a request for a local action. Its permit is all that the caller wants, so nothing is sent.

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value};

use super::trail::Trail;
use crate::openapi::Operation;

pub fn permitted(trail: &mut Trail<'_>) -> Response {
    if let Some(mut outcome) = trail.outcome.take() {
        outcome.answered(StatusCode::NO_CONTENT, &HeaderMap::new());
        outcome.is_complete = true;
    }
    StatusCode::NO_CONTENT.into_response()
}

pub fn describe(operation: &mut Operation<'_>) {
    operation.security(&["token"]);
    operation.body::<Map<String, Value>>("application/json", true);
    operation.status("204");
}
