//! The console listener: the control API, for people with a user key. It takes no agent's token.

mod routes;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::{HeaderValue, StatusCode};
use keyleash_sdk::Code;
use serde_json::json;

use crate::audit::Subject;
use crate::broker::Broker;
use crate::limits::API_BODY_BYTES;
use crate::listen::{Seat, as_problem, bearer};
use crate::refusal::Refusal;
use crate::telemetry;

pub fn router(broker: &Arc<Broker>) -> Router {
    let api = routes::routes()
        .merge(crate::console::routes())
        .merge(crate::evidence::routes())
        .merge(crate::verify::trial::routes())
        .layer(from_fn_with_state(broker.clone(), sign_in))
        .layer(DefaultBodyLimit::max(API_BODY_BYTES))
        .layer(map_response(as_problem));
    Router::new()
        .route("/healthz", get(telemetry::alive))
        .route("/readyz", get(telemetry::ready))
        .route("/metrics", get(telemetry::scrape))
        .nest("/v1", api)
        .with_state(broker.clone())
}

/// Gives every route its user, and records whoever is turned away.
async fn sign_in(
    State(broker): State<Arc<Broker>>,
    Extension(seat): Extension<Arc<Seat>>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = broker
        .config()
        .keyring
        .scrubber()
        .mask_text(request.uri().path())
        .chars()
        .take(200)
        .collect::<String>();
    let details = json!({ "detail": format!("{} /v1{path}", request.method()), "peer": seat.peer });
    let key = request.headers().get(AUTHORIZATION).and_then(bearer);
    let Some(user) = key.and_then(|key| broker.users.authenticate(key)) else {
        broker.anonymous.record(
            &broker.audit,
            &Subject::new("control").refused(Code::Unauthenticated),
            &details,
        );
        return Refusal::new(
            Code::Unauthenticated,
            "the console needs a user's key; an agent's token is of no use here",
        )
        .next_step("set KEYLEASH_KEY to the key that `keyleash user add` printed")
        .into_response();
    };
    seat.trust();
    request.extensions_mut().insert(user.clone());
    let mut response = next.run(request).await;
    if response.status() == StatusCode::FORBIDDEN {
        broker.audit.record(&Subject::new("control").user(&user.name).refused(Code::Forbidden), &details);
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
