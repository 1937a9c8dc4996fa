//! Calls that wait for a person.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    /// One identical request may now go through.
    Approved,
    Rejected,
    /// That request went through.
    Ran,
    /// Nobody decided in time.
    Expired,
    /// Approved, but never retried in time.
    Unused,
    /// Its token was killed, or its task ended.
    Killed,
    /// A freeze began before it ran.
    Frozen,
}

impl ApprovalState {
    /// Whether the request may yet run.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl fmt::Display for ApprovalState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An approval as people see it. The agent wrote `request`, `params`, the purposes and the values in
/// `summary`: show them through [`crate::printable`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: String,
    pub state: ApprovalState,
    #[schemars(with = "Rfc3339")]
    pub created: Timestamp,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
    /// SHA-256 over all that makes a retry identical, in hex.
    pub digest: String,
    pub agent: String,
    pub owner: String,
    pub task_id: String,
    pub token_id: String,
    pub purpose: Option<String>,
    /// From the task's root to the caller.
    pub chain: Vec<Delegate>,
    /// The user who started the task.
    pub requester: Option<String>,
    pub service: String,
    pub operation: String,
    pub tier: String,
    pub summary: String,
    pub params: BTreeMap<String, String>,
    /// The rule that asked.
    pub rule: String,
    pub request: Arc<ShownRequest>,
    /// All must be met.
    pub requirements: Vec<Requirement>,
    /// The channels to tell; none means all.
    pub notify: Option<Vec<String>>,
    pub votes: Vec<Vote>,
    /// When the same request last ran on an approval, in any task.
    #[schemars(with = "Option<Rfc3339>")]
    pub ran_before: Option<Timestamp>,
    /// Whether an approver may also allow further calls like it.
    pub can_elevate: bool,
    /// Once it has run and the upstream has answered.
    pub upstream_status: Option<u16>,
    /// Once it has run, if the agent got a refusal in place of the upstream's answer.
    pub failure: Option<crate::Code>,
}

impl Approval {
    pub fn needs_passkey(&self) -> bool {
        self.requirements.iter().any(|requirement| requirement.passkey)
    }

    pub fn rejection(&self) -> Option<&Vote> {
        self.votes.iter().find(|vote| !vote.approve)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delegate {
    pub agent: String,
    pub token_id: String,
    pub purpose: Option<String>,
}

/// The request as it will be sent, before the credential is attached.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShownRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// Whole, and decompressed.
    pub body: String,
    pub body_form: BodyForm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BodyForm {
    Text,
    /// The body is not UTF-8.
    Base64,
    /// The protocol's own account of a body that it binds, as git's commit ids do.
    Summary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// Empty means any approver.
    pub approvers: Vec<String>,
    pub quorum: usize,
    pub passkey: bool,
    pub not_requester: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    pub user: String,
    pub approve: bool,
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    /// Where it was given: `cli`, `console` or a channel's name.
    pub via: String,
    pub reason: Option<String>,
    pub passkey: bool,
    /// Further calls with the same operation and parameters that this person also allowed.
    pub also_allow: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    /// With a rejection, it reaches the agent.
    pub reason: Option<String>,
    pub also_allow: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApprovalQuery {
    /// Also list those that are no longer pending.
    pub all: bool,
}

/// An approval as its agent sees it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalStatus {
    pub id: String,
    pub state: ApprovalState,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
    pub reason: Option<String>,
}
