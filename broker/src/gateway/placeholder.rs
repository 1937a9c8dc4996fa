//! Some SDKs call no API until they have traded their key for a token. Keyleash answers in place of the
//! token endpoint, with another placeholder, and sends nothing on.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::Method;
use keyleash_policy::Policy;
use serde_json::json;

use super::Outgoing;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::sandbox::environment::placeholder;
use crate::tokens::Node;

pub fn answer_token_request(
    broker: &Broker,
    policy: &Policy,
    node: &Node,
    request: &Outgoing,
) -> Option<Response> {
    if request.method != Method::POST {
        return None;
    }
    let service = policy.token_endpoints(&request.origin.authority).find_map(|(service, endpoint)| {
        let is_asked = endpoint.origin == request.origin && endpoint.path() == request.path;
        (is_asked && policy.holds_any(&node.chain(), service)).then_some(service)
    })?;
    let subject = Subject { service: Some(&service.name), ..Subject::new("placeholder").token(node) };
    broker
        .audit
        .record(&subject, &json!({ "detail": format!("answered for {}{}", request.origin, request.path) }));
    let token = service.placeholder.clone().unwrap_or_else(|| placeholder(&service.name));
    Some(Json(json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 })).into_response())
}
