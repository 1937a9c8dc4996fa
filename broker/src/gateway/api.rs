//! What the gateway answers itself.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::middleware::map_response;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use keyleash_sdk::{ApprovalStatus, SelfInfo};
use serde::Deserialize;
use serde_json::json;

use super::authenticate::as_bearer;
use super::oauth;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::limits::{API_BODY_BYTES, LONGEST_POLL};
use crate::listen::{Seat, as_problem};
use crate::refusal::{Refusal, Refused};
use crate::telemetry;
use crate::tokens::{Node, Rejected};

type On = State<Arc<Broker>>;

pub fn router(broker: &Arc<Broker>) -> Router {
    Router::new()
        .route("/healthz", get(telemetry::alive))
        .route("/readyz", get(telemetry::ready))
        .route("/ca.pem", get(ca))
        .route("/jwks.json", get(async |broker: On| Json(broker.tokens.signer.public_keys())))
        .route("/.well-known/oauth-authorization-server", get(oauth::metadata))
        .route("/oauth/token", post(oauth::token))
        .route("/oauth/revoke", post(oauth::revoke))
        .route("/oauth/introspect", post(oauth::introspect))
        .route("/v1/self", get(own))
        .route("/v1/approvals/{id}", get(approval))
        .merge(super::launchers::router())
        .layer(DefaultBodyLimit::max(API_BODY_BYTES))
        .layer(map_response(as_problem))
        .with_state(broker.clone())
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

#[derive(Deserialize)]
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

async fn ca(broker: On) -> impl IntoResponse {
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
