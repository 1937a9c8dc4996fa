//! Ending tokens.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;
use crate::OpenWork;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KillTarget {
    Agent(String),
    Task(String),
    Token(String),
    All,
}

impl fmt::Display for KillTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Task(id) => write!(f, "task {id}"),
            Self::Token(id) => write!(f, "token {id}"),
            Self::All => f.write_str("all agents"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Kill {
    pub target: KillTarget,
    #[serde(default)]
    pub reason: Option<String>,
}

/// What a kill ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KillReceipt {
    pub target: KillTarget,
    pub by: String,
    pub reason: Option<String>,
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    /// Tasks that ended whole.
    pub tasks: Vec<String>,
    pub tokens: Vec<String>,
    /// What was cut.
    #[serde(flatten)]
    pub cut: OpenWork,
    /// Approvals that will never run.
    pub approvals: Vec<String>,
    /// Agents whose client secret no longer works.
    pub keys_cancelled: Vec<String>,
    pub upstream_tokens: Vec<UpstreamToken>,
    /// In a cluster, every node. `cut` counts the work of this one alone.
    pub nodes: Vec<NodeReceipt>,
    pub elapsed_ms: f64,
}

/// A token that a service issued for one task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpstreamToken {
    /// Keyleash's own name for it.
    pub id: String,
    pub service: String,
    pub task_id: String,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
    /// Whether the service was seen to refuse it. Until then, or until it expires, Keyleash keeps trying.
    pub refused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeReceipt {
    pub name: String,
    /// Otherwise it has lost its lease, and applies the kill before it serves again.
    pub applied: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Revive {
    Agent(String),
    All,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revived {
    pub agents: Vec<String>,
}
