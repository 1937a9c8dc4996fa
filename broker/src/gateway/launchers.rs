//! What `keyleash run` asks of the gateway. Its relay passes none of this on from the command.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use keyleash_policy::settings::Sandbox;
use keyleash_sdk::{AuditQuery, Code, Port, PortUse, RefusedCall, SandboxLimits, SandboxSettings};
use serde_json::json;

use super::api::Bearer;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::openapi::{Api, get, post};
use crate::refusal::{Refusal, Refused};
use crate::tokens::Node;

const MAX_REFUSALS: usize = 1000;

type On = State<Arc<Broker>>;

pub fn router() -> Api {
    Api::new()
        .route("/v1/self/ports", post(open_port, "Ask whether a launcher may forward a port"))
        .route("/v1/self/refusals", get(refusals, "This token's recent refusals"))
        .route("/v1/self/stored", post(stored, "Which of these digests are of stored secrets"))
}

pub fn sandbox_settings(table: &Sandbox) -> SandboxSettings {
    let Sandbox { read, write, hide, env, set, forward: _, memory, cpu_time, processes } = table.clone();
    let limits = SandboxLimits {
        memory: memory.map(|size| size.0),
        cpu_seconds: cpu_time.map(|time| time.0.as_secs()),
        processes: processes.map(u64::from),
    };
    SandboxSettings { read, write, hide, env, set, limits }
}

async fn open_port(
    broker: On,
    Bearer(node): Bearer,
    Json(Port { port, usage }): Json<Port>,
) -> Refused<Json<()>> {
    broker.config().check_rate(&node)?;
    let verdict = if usage == PortUse::Forward { check_forward(&broker, &node, port) } else { Ok(()) };
    let subject = Subject {
        decision: Some(if verdict.is_ok() { "allow" } else { "deny" }),
        code: verdict.as_ref().err().map(Refusal::code),
        ..Subject::new("port").token(&node)
    };
    let detail = format!("{} {port}", if usage == PortUse::Forward { "forward" } else { "publish" });
    broker.audit.try_record(&subject, &json!({ "detail": detail, "usage": usage, "port": port }))?;
    broker.audit.flush().durable().await?;
    verdict.map(Json)
}

fn check_forward(broker: &Broker, node: &Node, port: u16) -> Refused<()> {
    if broker.endpoints.addresses.iter().any(|listener| listener.port() == port) {
        return Err(Refusal::new(Code::AddressNotAllowed, format!("port {port} is Keyleash's own")));
    }
    let config = broker.config();
    for agent in node.agents() {
        if !config.agent(agent)?.sandbox.forward.iter().any(|listed| listed.get() == port) {
            return Err(Refusal::new(
                Code::NotGranted,
                format!("the agent `{agent}` may not reach port {port}"),
            )
            .next_step(format!("add it to `forward` in [agents.{agent}.sandbox]")));
        }
    }
    Ok(())
}

/// A task's root hears of the whole task; any other token, of its own calls.
async fn refusals(broker: On, Bearer(node): Bearer) -> Refused<Json<Vec<RefusedCall>>> {
    broker.config().check_rate(&node)?;
    let query = AuditQuery {
        task: Some(node.task.id.clone()),
        token: (node.depth > 0).then(|| node.id.clone()),
        decision: Some("deny".to_owned()),
        newest_first: true,
        limit: Some(MAX_REFUSALS),
        ..AuditQuery::default()
    };
    let records = broker.audit.query(&query).await?.records;
    Ok(Json(records.iter().rev().filter_map(|record| serde_json::from_str(record.get()).ok()).collect()))
}

/// Which of these SHA-256 digests are of stored secrets.
async fn stored(
    broker: On,
    Bearer(node): Bearer,
    Json(digests): Json<Vec<String>>,
) -> Refused<Json<Vec<String>>> {
    broker.config().check_rate(&node)?;
    let found = broker.secrets.names_by_digest(&digests);
    if !found.is_empty() {
        let detail = Vec::from_iter(found.values().cloned()).join(", ");
        broker.audit.try_record(&Subject::new("secret_found").token(&node), &json!({ "detail": detail }))?;
    }
    Ok(Json(found.into_keys().collect()))
}
