//! The control API's routes for evidence.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::header::CONTENT_TYPE;
use keyleash_sdk::{Reloaded, Role, User};
use schemars::JsonSchema;
use serde::Deserialize;

use super::history::{Rollback, Version};
use super::receipt::SignedReceipt;
use crate::audit::{Checkpoint, PublicKey};
use crate::broker::Broker;
use crate::identities::require_any;
use crate::openapi::{Api, Headed, get, post};
use crate::refusal::Refused;

type On = State<Arc<Broker>>;
type By = Extension<User>;
type Reply<T> = Refused<Json<T>>;

const READERS_OF_POLICIES: &[Role] = &[Role::Admin, Role::Security];

pub fn routes() -> Api {
    Api::new()
        .route("/audit/key", get(key, "The key that signs the log"))
        .route("/audit/checkpoint", get(checkpoint, "The log's signed head"))
        .route("/audit/export", get(export, "A stretch of the log, a record a line"))
        .route("/tasks/{id}/receipt", get(receipt, "A task's signed receipt"))
        .route("/policies", get(policies, "List the policies that were in force"))
        .route("/policies/{digest}", get(policy, "Show one of them"))
        .route("/rollback", post(rollback, "Put an earlier policy in force"))
}

async fn key(broker: On) -> Json<PublicKey> {
    Json(broker.audit.public_key())
}

async fn checkpoint(broker: On, user: By) -> Reply<Checkpoint> {
    require_any(&user, &[Role::Security])?;
    broker.audit.checkpoint().await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct After {
    #[serde(default)]
    after: u64,
}

async fn export(broker: On, user: By, query: Query<After>) -> Refused<Headed<Vec<u8>>> {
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
