//! The console listener: the control API, for people with a user key. It takes no agent's token.

mod routes;

use std::sync::{Arc, LazyLock};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::{HeaderValue, StatusCode};
use keyleash_sdk::Code;
use serde_json::json;

use crate::audit::Subject;
use crate::broker::Broker;
use crate::limits::API_BODY_BYTES;
use crate::listen::{Seat, as_problem, bearer};
use crate::openapi::{Api, Document, get};
use crate::refusal::Refusal;
use crate::telemetry;

pub static DESCRIPTION: LazyLock<Document> = LazyLock::new(|| {
    let about = "For people and their scripts. Each call needs a user's key, and most a role.";
    api(|router| router).describe("Keyleash control API", about)
});

pub static POLICY_SCHEMA: LazyLock<serde_json::Value> =
    LazyLock::new(|| keyleash_policy::json_schema().to_value());

pub fn router(broker: &Arc<Broker>) -> Router {
    let guard = |router: Router<Arc<Broker>>| {
        router
            .fallback(async || StatusCode::NOT_FOUND)
            .layer(from_fn_with_state(broker.clone(), sign_in))
            .layer(from_fn_with_state(broker.clone(), flush_for_command))
            .layer(DefaultBodyLimit::max(API_BODY_BYTES))
            .layer(map_response(as_problem))
    };
    api(guard).into_router().with_state(broker.clone())
}

fn api(guard: impl FnOnce(Router<Arc<Broker>>) -> Router<Arc<Broker>>) -> Api {
    let api = routes::routes()
        .merge(crate::console::routes())
        .merge(crate::evidence::routes())
        .merge(crate::verify::trial::routes())
        .each(|operation| operation.security(&["user"]))
        .wrap(guard);
    Api::new()
        .route("/metrics", get(telemetry::scrape, "Prometheus metrics, for a user's key or the metrics key"))
        .each(|operation| operation.security(&["user"]))
        .route("/healthz", get(telemetry::alive, "Whether the process runs"))
        .route("/readyz", get(telemetry::ready, "Whether calls would be served"))
        .route("/openapi.json", get(async || Json(&*DESCRIPTION), "This description"))
        .route("/policy.schema.json", get(async || Json(&*POLICY_SCHEMA), "The policy file's JSON Schema"))
        .nest("/v1", api)
}

/// With no gateway running, the process may end as soon as it has its answer.
async fn flush_for_command(State(broker): State<Arc<Broker>>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    if broker.endpoints.is_for_one_command {
        broker.flush().await.ok();
    }
    response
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
