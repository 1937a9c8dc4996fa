//! The control API's routes, each a thin call into the broker.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use keyleash_sdk::{
    AgentInfo, AgentKey, Answer, Approval, ApprovalQuery, AuditPage, AuditQuery, AuditVerified,
    ChannelStatus, ChannelTest, ConsentPage, FinishConnect, Kill, KillReceipt, NewUser, NodeInfo, Reloaded,
    RenewTask, Revive, Revived, Role, Rotate, SecretInfo, StartConnect, StartTask, Status, TaskInfo,
    TaskQuery, TestChannels, TokenReply, User,
};

use crate::approvals::Ballot;
use crate::broker::{Asker, Broker};
use crate::gateway::protocols::Fingerprints;
use crate::identities::require_any;
use crate::listen::Seat;
use crate::notify;
use crate::openapi::{Api, delete, get, post, put};
use crate::refusal::Refused;

type On = State<Arc<Broker>>;
type By = Extension<User>;
type Via = Extension<Arc<Seat>>;
type Reply<T> = Refused<Json<T>>;

pub fn routes() -> Api {
    Api::new()
        .route("/status", get(status, "The version, addresses and policy in force"))
        .route("/reload", post(reload, "Put the policy file in force"))
        .route("/nodes", get(nodes, "List the cluster's nodes"))
        .route("/rotate", post(rotate, "Replace one of the gateway's own keys"))
        .route("/secrets", get(secrets, "List the secrets' names"))
        .route("/secrets/{name}", put(set_secret, "Store a secret").delete(remove_secret, "Remove a secret"))
        .route("/services/{name}/connect", post(start_connect, "Begin a person's consent to a service"))
        .route("/services/{name}/connect/finish", post(finish_connect, "Finish that consent"))
        .route(
            "/services/{name}/pins",
            get(pinned_tools, "An MCP server's pinned tools").post(pin_tools, "Pin an MCP server's tools"),
        )
        .route("/stored", post(secret_names, "Name the stored secrets that have these digests"))
        .route("/users", get(users, "List users").post(add_user, "Add a user"))
        .route("/users/{name}", delete(remove_user, "Remove a user"))
        .route("/agents", get(agents, "List agents"))
        .route("/agents/{name}/key", post(agent_key, "Issue a client secret"))
        .route("/tasks", get(tasks, "List tasks").post(start_task, "Start a task"))
        .route("/tasks/{id}", delete(end_task, "End a task"))
        .route("/tasks/{id}/renew", post(renew_task, "Renew a task's root"))
        .route("/approvals", get(approvals, "List approvals"))
        .route("/approvals/pending", get(pending_ids, "List the ids of pending approvals"))
        .route("/approvals/{id}", get(approval, "Show an approval"))
        .route("/approvals/{id}/approve", post(answer::<true>, "Let a held call run once"))
        .route("/approvals/{id}/reject", post(answer::<false>, "Refuse a held call"))
        .route("/channels", get(channels, "How each channel is doing"))
        .route("/channels/test", post(test_channels, "Send a test message"))
        .route("/kill", post(kill, "End tokens with all below them"))
        .route("/revive", post(revive, "Let a killed agent start tasks"))
        .route("/audit", get(audit, "Read the audit log"))
        .route("/audit/verify", get(verify_audit, "Check the log's chain"))
        .merge(crate::containment::routes())
}

async fn status(broker: On) -> Json<Status> {
    Json(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        gateway: broker.endpoints.gateway_url.clone(),
        console: broker.endpoints.console_url.clone(),
        policy: broker.config().policy.digest().to_owned(),
        ca_pem: broker.ca().pem.clone(),
    })
}

async fn reload(broker: On, user: By) -> Reply<Reloaded> {
    broker.reload(Some(&user)).await.map(Json)
}

async fn nodes(broker: On, user: By) -> Reply<Vec<NodeInfo>> {
    broker.list_nodes(&user).await.map(Json)
}

async fn rotate(broker: On, user: By, Json(rotate): Json<Rotate>) -> Reply<()> {
    broker.rotate(&user, rotate).await.map(Json)
}

async fn secrets(broker: On, user: By) -> Reply<Vec<SecretInfo>> {
    broker.list_secrets(&user).map(Json)
}

async fn start_connect(
    broker: On,
    user: By,
    name: Path<String>,
    start: Json<StartConnect>,
) -> Reply<ConsentPage> {
    broker.start_connect(&user, &name, &start).map(Json)
}

async fn finish_connect(
    broker: On,
    user: By,
    name: Path<String>,
    finish: Json<FinishConnect>,
) -> Reply<SecretInfo> {
    broker.finish_connect(&user, &name, &finish).await.map(Json)
}

async fn secret_names(
    broker: On,
    user: By,
    digests: Json<Vec<String>>,
) -> Reply<std::collections::BTreeMap<String, String>> {
    broker.secret_names(&user, &digests).map(Json)
}

async fn set_secret(broker: On, user: By, name: Path<String>, value: Bytes) -> Reply<SecretInfo> {
    broker.set_secret(&user, &name, Vec::from(value).into()).await.map(Json)
}

async fn remove_secret(broker: On, user: By, name: Path<String>) -> Reply<SecretInfo> {
    broker.remove_secret(&user, &name).await.map(Json)
}

async fn pinned_tools(broker: On, user: By, name: Path<String>) -> Reply<Option<Fingerprints>> {
    broker.pinned_tools(&user, &name).map(Json)
}

async fn pin_tools(broker: On, user: By, name: Path<String>, tools: Json<Option<Fingerprints>>) -> Reply<()> {
    broker.pin_tools(&user, &name, tools.0).await.map(Json)
}

async fn users(broker: On, user: By) -> Reply<Vec<User>> {
    require_any(&user, &[Role::Admin]).map(|()| Json(broker.users.list()))
}

async fn add_user(broker: On, user: By, new: Json<User>) -> Reply<NewUser> {
    broker.add_user(&user, &new).await.map(Json)
}

async fn remove_user(broker: On, user: By, name: Path<String>) -> Reply<User> {
    broker.remove_user(&user, &name).await.map(Json)
}

async fn agents(broker: On, user: By) -> Reply<Vec<AgentInfo>> {
    broker.list_agents(&user).map(Json)
}

async fn agent_key(broker: On, user: By, name: Path<String>) -> Reply<AgentKey> {
    broker.issue_agent_key(&user, &name).await.map(Json)
}

async fn tasks(broker: On, user: By, query: Query<TaskQuery>) -> Reply<Vec<TaskInfo>> {
    broker.list_tasks(&user, &query).map(Json)
}

async fn start_task(broker: On, user: By, seat: Via, task: Json<StartTask>) -> Reply<TokenReply> {
    broker.start_task(Asker::User(&user), &seat.peer, &task.agent, &task.options).await.map(Json)
}

async fn renew_task(
    broker: On,
    user: By,
    seat: Via,
    id: Path<String>,
    renew: Option<Json<RenewTask>>,
) -> Reply<TokenReply> {
    broker.renew_task(Asker::User(&user), &seat.peer, &id, renew.and_then(|renew| renew.ttl)).await.map(Json)
}

async fn end_task(broker: On, user: By, id: Path<String>) -> Reply<KillReceipt> {
    broker.end_task(&user, &id).await.map(Json)
}

async fn approvals(broker: On, user: By, query: Query<ApprovalQuery>) -> Reply<Vec<Approval>> {
    require_any(&user, &[Role::Approver]).map(|()| Json(broker.approvals.list(&query)))
}

/// Cheap enough to poll.
async fn pending_ids(broker: On, user: By) -> Reply<Vec<String>> {
    require_any(&user, &[Role::Approver])?;
    Ok(Json(
        broker.approvals.list(&ApprovalQuery::default()).into_iter().map(|approval| approval.id).collect(),
    ))
}

async fn approval(broker: On, user: By, id: Path<String>) -> Reply<Approval> {
    require_any(&user, &[Role::Approver])?;
    broker.approvals.get(&id).map(Json)
}

async fn answer<const APPROVE: bool>(
    broker: On,
    user: By,
    id: Path<String>,
    answer: Option<Json<Answer>>,
) -> Reply<Approval> {
    let answer = answer.map(|answer| answer.0).unwrap_or_default();
    let ballot = Ballot { approve: APPROVE, answer, via: "cli".to_owned(), passkey: None };
    broker.approvals.decide(&user, &id, ballot).await.map(Json)
}

async fn channels(broker: On) -> Json<Vec<ChannelStatus>> {
    Json(broker.notifier.statuses())
}

async fn test_channels(broker: On, user: By, which: Json<TestChannels>) -> Reply<Vec<ChannelTest>> {
    notify::test(&broker, &user, &which).await.map(Json)
}

async fn kill(broker: On, user: By, Json(kill): Json<Kill>) -> Reply<KillReceipt> {
    broker.kill(&user, kill).await.map(Json)
}

async fn revive(broker: On, user: By, Json(revive): Json<Revive>) -> Reply<Revived> {
    broker.revive(&user, revive).await.map(Json)
}

async fn audit(broker: On, user: By, query: Query<AuditQuery>) -> Reply<AuditPage> {
    require_any(&user, &[Role::Security])?;
    broker.shutdown.unless_begun(broker.audit.query(&query)).await?.map(Json)
}

async fn verify_audit(broker: On, user: By) -> Reply<AuditVerified> {
    require_any(&user, &[Role::Security])?;
    broker.audit.verify().await.map(Json)
}
