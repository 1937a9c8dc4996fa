//! What the gateway answers itself.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::middleware::map_response;
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use keyleash_sdk::{ApprovalStatus, SelfInfo};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::authenticate::as_bearer;
use super::oauth;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::limits::{API_BODY_BYTES, LONGEST_POLL};
use crate::listen::{Seat, as_problem};
use crate::openapi::{Api, Document, Headed, Input, Operation, get, post};
use crate::refusal::{Refusal, Refused};
use crate::telemetry;
use crate::tokens::{Node, Rejected};

type On = State<Arc<Broker>>;

pub static DESCRIPTION: LazyLock<Document> = LazyLock::new(|| {
    let about = "For agents. Beside these calls the gateway is an HTTP proxy, and passes /s/{service}/… on to a service.";
    api().describe("Keyleash gateway", about)
});

pub fn router(broker: &Arc<Broker>) -> Router {
    api()
        .into_router()
        .layer(DefaultBodyLimit::max(API_BODY_BYTES))
        .layer(map_response(as_problem))
        .with_state(broker.clone())
}

fn api() -> Api {
    Api::new()
        .route("/healthz", get(telemetry::alive, "Whether the process runs"))
        .route("/readyz", get(telemetry::ready, "Whether calls would be served"))
        .route("/ca.pem", get(ca, "The interception CA's certificate"))
        .route(
            "/jwks.json",
            get(
                async |broker: On| Json(json!(broker.tokens.signer.public_keys())),
                "The keys that sign tokens",
            ),
        )
        .route("/.well-known/oauth-authorization-server", get(oauth::metadata, "RFC 8414 metadata"))
        .route("/oauth/token", post(oauth::token, "Start a task, delegate or renew"))
        .route("/oauth/revoke", post(oauth::revoke, "End a token and all below it"))
        .route("/oauth/introspect", post(oauth::introspect, "Whether a token is live, and its claims"))
        .route("/v1/self", get(own, "This token's task, grants and budgets"))
        .route("/v1/approvals/{id}", get(approval, "The state of one of this token's approvals"))
        .route("/openapi.json", get(async || Json(&*DESCRIPTION), "This description"))
        .merge(super::launchers::router())
        .answered_elsewhere(
            "/v1/authorize/{action}",
            "Ask for a local action, named as service:operation",
            super::local::describe,
        )
}

/// The live token that a request bears.
pub struct Bearer(pub Arc<Node>);

impl FromRequestParts<Arc<Broker>> for Bearer {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, broker: &Arc<Broker>) -> Refused<Self> {
        let seat = head
            .extensions
            .get::<Arc<Seat>>()
            .ok_or_else(|| Refusal::invalid("the connection is unknown"))?;
        admit(broker, seat, "self", as_bearer(&broker.tokens, &head.headers)).map(Self)
    }
}

impl Input for Bearer {
    fn describe(operation: &mut Operation<'_>) {
        operation.security(&["token"]);
    }
}

/// Counts the connection as the token's, or records the refusal under `kind`.
pub fn admit(
    broker: &Broker,
    seat: &Seat,
    kind: &str,
    authenticated: Result<Arc<Node>, Rejected>,
) -> Refused<Arc<Node>> {
    let node = authenticated.inspect_err(|Rejected { refusal, claims }| {
        let subject = Subject::new(kind).refused(refusal.code());
        let subject = claims.as_deref().map_or(subject, |claims| subject.claims(claims));
        broker.anonymous.record(&broker.audit, &subject, &json!({ "peer": seat.peer }));
        // A launcher asks after its token in order to learn of a kill.
        if let Some(claims) = claims.as_deref().filter(|_| kind != "self") {
            broker.detect_former_token(claims, refusal.code());
        }
    })?;
    seat.claim(&node.usage).map(|()| node)
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// Seconds.
    #[serde(default)]
    wait: u64,
}

impl Wait {
    /// Waits for `event`, but ends early at a shutdown, and with a refusal when the token dies.
    async fn until(&self, broker: &Broker, node: &Arc<Node>, event: impl Future) -> Refused<()> {
        if self.wait > 0 {
            let waiting = tokio::time::timeout(Duration::from_secs(self.wait).min(LONGEST_POLL), event);
            node.while_alive(broker.shutdown.unless_begun(waiting)).await?.ok();
        }
        Ok(())
    }
}

async fn ca(broker: On) -> Headed<String> {
    ([(CONTENT_TYPE, "application/x-pem-file")], broker.ca().pem.clone())
}

async fn own(broker: On, Bearer(node): Bearer, wait: Query<Wait>) -> Refused<Json<SelfInfo>> {
    wait.until(&broker, &node, std::future::pending::<()>()).await?;
    broker.tokens.budgets.tab(&node, &broker.config().policy).refresh().await?;
    Ok(Json(broker.describe_token(&node)))
}

async fn approval(
    broker: On,
    Bearer(node): Bearer,
    id: Path<String>,
    wait: Query<Wait>,
) -> Refused<Json<ApprovalStatus>> {
    if let (_, Some(mut hold)) = broker.approvals.status(&node, &id)? {
        wait.until(&broker, &node, hold.decided(&broker.approvals)).await?;
    }
    Ok(Json(broker.approvals.status(&node, &id)?.0))
}
