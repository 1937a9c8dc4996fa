//! The control API's routes for evidence.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::header::CONTENT_TYPE;
use keyleash_sdk::{Reloaded, Role, User};
use serde::Deserialize;

use super::history::{Rollback, Version};
use super::receipt::SignedReceipt;
use crate::audit::{Checkpoint, PublicKey};
use crate::broker::Broker;
use crate::identities::require_any;
use crate::refusal::Refused;

type On = State<Arc<Broker>>;
type By = Extension<User>;
type Reply<T> = Refused<Json<T>>;

const READERS_OF_POLICIES: &[Role] = &[Role::Admin, Role::Security];

pub fn routes() -> Router<Arc<Broker>> {
    Router::new()
        .route("/audit/key", get(key))
        .route("/audit/checkpoint", get(checkpoint))
        .route("/audit/export", get(export))
        .route("/tasks/{id}/receipt", get(receipt))
        .route("/policies", get(policies))
        .route("/policies/{digest}", get(policy))
        .route("/rollback", post(rollback))
}

async fn key(broker: On) -> Json<PublicKey> {
    Json(broker.audit.public_key())
}

async fn checkpoint(broker: On, user: By) -> Reply<Checkpoint> {
    require_any(&user, &[Role::Security])?;
    broker.audit.checkpoint().await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct After {
    #[serde(default)]
    after: u64,
}

async fn export(broker: On, user: By, query: Query<After>) -> Refused<impl IntoResponse> {
    require_any(&user, &[Role::Security])?;
    let lines = broker.audit.export(query.after).await?.map(|stretch| stretch.lines);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], lines.unwrap_or_default()))
}

async fn receipt(broker: On, user: By, id: Path<String>) -> Reply<SignedReceipt> {
    require_any(&user, &[Role::Security])?;
    broker.receipt(&id).await.map(Json)
}

async fn policies(broker: On, user: By) -> Reply<Vec<Version>> {
    require_any(&user, READERS_OF_POLICIES).map(|()| Json(broker.history.list()))
}

async fn policy(broker: On, user: By, digest: Path<String>) -> Reply<Version> {
    require_any(&user, READERS_OF_POLICIES)?;
    broker.history.find(&digest).map(Json)
}

async fn rollback(broker: On, user: By, wanted: Json<Rollback>) -> Reply<Reloaded> {
    broker.rollback(&user, &wanted.digest).await.map(Json)
}
