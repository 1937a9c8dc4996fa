//! Agents, their tasks and their tokens.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;
use crate::TokenOptions;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentInfo {
    pub name: String,
    pub owner: String,
    /// Set while the agent may start no task.
    pub killed: Option<Stop>,
    pub has_key: bool,
    pub live_tasks: usize,
}

/// Who stopped an agent, when and why.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub by: String,
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StartTask {
    pub agent: String,
    #[serde(flatten)]
    pub options: TokenOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RenewTask {
    /// Seconds.
    pub ttl: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskQuery {
    pub agent: Option<String>,
    /// Also list tasks whose token has lapsed but can still be renewed.
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskInfo {
    pub task_id: String,
    pub agent: String,
    /// The agent's own claim.
    pub purpose: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The user who started it; none when the agent did.
    pub started_by: Option<String>,
    #[schemars(with = "Rfc3339")]
    pub started: Timestamp,
    #[schemars(with = "Rfc3339")]
    pub deadline: Timestamp,
    /// The root first, and each parent before its children.
    pub tokens: Vec<TokenInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub token_id: String,
    pub parent_id: Option<String>,
    pub agent: String,
    pub depth: usize,
    /// None when it was not narrowed.
    pub scope: Option<String>,
    pub purpose: Option<String>,
    pub sandbox: Option<String>,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
    pub open: OpenWork,
}

/// What a token has under way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OpenWork {
    /// Calls that wait for an upstream's reply.
    pub calls: usize,
    /// Calls that wait for a person.
    pub holds: usize,
    /// Replies being streamed, and WebSockets.
    pub streams: usize,
    pub tunnels: usize,
}

/// The reply of `GET /v1/self`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SelfInfo {
    pub agent: String,
    pub task_id: String,
    pub token_id: String,
    pub depth: usize,
    pub purpose: Option<String>,
    pub grants: Vec<String>,
    /// What is left of each budget that binds this token.
    pub budget: BTreeMap<String, u64>,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
    pub expires_in: u64,
    /// The task ends then, whatever is renewed.
    #[schemars(with = "Rfc3339")]
    pub deadline: Timestamp,
    pub services: Vec<ServiceInfo>,
    #[serde(default)]
    pub sandbox: crate::SandboxSettings,
}

/// What a client needs to know to call a service.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceInfo {
    pub name: String,
    /// As `scheme://host:port`.
    pub origins: Vec<String>,
    /// Its patterns of hosts, as `scheme://*.suffix:port`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// The variable in which clients look for the service's key.
    pub env: Option<String>,
    /// The value for that variable, where clients check its shape.
    pub placeholder: Option<String>,
    /// The variable in which clients look for the service's base URL.
    pub base_url_env: Option<String>,
}
