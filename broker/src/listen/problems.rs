//! Gives the router's own errors the shape of every other refusal.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{ALLOW, CONTENT_TYPE};
use keyleash_sdk::Code;

use crate::limits::API_BODY_BYTES;
use crate::refusal::Refusal;

pub async fn as_problem(response: Response) -> Response {
    let is_plain =
        response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !response.status().is_client_error() || !is_plain {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, API_BODY_BYTES).await.unwrap_or_default();
    let refusal = match head.status {
        StatusCode::NOT_FOUND => Refusal::new(Code::NotFound, "there is nothing at this path"),
        StatusCode::METHOD_NOT_ALLOWED => {
            Refusal::new(Code::MethodNotAllowed, "this path takes another method")
        }
        StatusCode::PAYLOAD_TOO_LARGE => {
            Refusal::new(Code::BodyTooLarge, format!("the body is over {API_BODY_BYTES} bytes"))
        }
        _ => Refusal::invalid(String::from_utf8_lossy(&text).into_owned()),
    };
    let mut response = refusal.into_response();
    response.headers_mut().extend(head.headers.get(ALLOW).map(|methods| (ALLOW, methods.clone())));
    response
}
