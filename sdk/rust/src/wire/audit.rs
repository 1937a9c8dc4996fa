//! Reading the audit log.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Rfc3339;

/// Every filter that is set must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    pub agent: Option<String>,
    pub task: Option<String>,
    pub token: Option<String>,
    pub kind: Option<String>,
    pub decision: Option<String>,
    pub code: Option<String>,
    pub service: Option<String>,
    pub operation: Option<String>,
    pub user: Option<String>,
    /// Text anywhere in the record. It has no index, so a page may come back short, with a `next`.
    pub text: Option<String>,
    #[schemars(with = "Option<Rfc3339>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "Option<Rfc3339>")]
    pub until: Option<Timestamp>,
    /// In a cluster: this node's whole log, in place of the recent records of all nodes.
    pub local: bool,
    pub newest_first: bool,
    /// The `next` of the page before.
    pub cursor: Option<u64>,
    pub limit: Option<usize>,
    /// Seconds to wait for a new record when there is none.
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    /// Byte for byte as they were chained.
    pub records: Vec<Box<RawValue>>,
    /// The `seq` at which this page stopped looking.
    pub next: u64,
    /// Whether it looked to the end of the log.
    pub complete: bool,
}

impl AuditPage {
    pub fn parsed(&self) -> serde_json::Result<Vec<AuditRecord>> {
        self.records.iter().map(|record| serde_json::from_str(record.get())).collect()
    }
}

/// The fields that most records have; the others are in `rest`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditRecord {
    pub seq: u64,
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    pub kind: String,
    pub agent: Option<String>,
    pub task_id: Option<String>,
    pub token_id: Option<String>,
    pub user: Option<String>,
    pub method: Option<String>,
    pub host: Option<String>,
    pub path: Option<String>,
    pub service: Option<String>,
    pub operation: Option<String>,
    pub decision: Option<String>,
    pub code: Option<String>,
    pub rule: Option<String>,
    /// What happened, in a few words.
    pub detail: Option<String>,
    pub summary: Option<String>,
    pub approval_id: Option<String>,
    /// The upstream's.
    pub status: Option<u16>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// What happened in one stretch of time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    #[schemars(with = "Rfc3339")]
    pub start: Timestamp,
    pub calls: u64,
    pub refusals: u64,
    pub approvals: u64,
}

/// A chain that holds from its first record to its last.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditVerified {
    pub records: u64,
    /// Of the last record.
    pub hash: String,
    /// The records before these, which retention has removed.
    pub pruned: u64,
    /// Approvals whose passkey signature was checked again.
    pub passkey_approvals: u64,
    /// Checkpoints kept elsewhere that the chain agrees with.
    pub checkpoints: u64,
}

/// What the ids of `keyleash verify`'s tasks start with, in place of `tsk`.
pub const PROBE_TASK_PREFIX: &str = "vfy";

/// Whether `keyleash verify` runs this task. What it does on purpose must page nobody.
pub fn is_probe(task_id: &str) -> bool {
    task_id.starts_with(PROBE_TASK_PREFIX)
}
