//! Freezes, canaries and alerts.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FreezeTarget {
    Everything,
    Agent(String),
    Service(String),
    Environment(String),
    /// A scheduled window, which only the policy can start.
    Window(String),
}

impl FreezeTarget {
    /// Its kind as JSON spells it, and its name, which is empty for everything.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Everything => ("everything", ""),
            Self::Agent(name) => ("agent", name),
            Self::Service(name) => ("service", name),
            Self::Environment(name) => ("environment", name),
            Self::Window(name) => ("window", name),
        }
    }
}

impl fmt::Display for FreezeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (kind, "") => f.write_str(kind),
            (kind, name) => write!(f, "{kind} {name}"),
        }
    }
}

/// An order to freeze or to thaw.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreezeOrder {
    pub target: FreezeTarget,
    #[serde(default)]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    pub target: FreezeTarget,
    /// A user, `detection:NAME`, or `schedule`.
    pub by: String,
    pub reason: Option<String>,
    #[schemars(with = "Rfc3339")]
    pub since: Timestamp,
    /// Only a window ends by itself.
    #[schemars(with = "Option<Rfc3339>")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    #[serde(flatten)]
    pub freeze: Freeze,
    /// Approvals that will never run.
    pub approvals: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Thawed {
    pub lifted: Option<Freeze>,
    pub by: String,
    /// The freezes still in force.
    pub remaining: Vec<Freeze>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AddCanary {
    /// None gets one made up.
    pub name: Option<String>,
    /// Makes it look like a real key of some service.
    pub prefix: Option<String>,
    /// Where it is planted.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Canary {
    pub name: String,
    pub value: String,
    pub note: Option<String>,
    pub by: String,
    #[schemars(with = "Rfc3339")]
    pub created: Timestamp,
}

/// One detection about one agent, with its repeats over a quiet period.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub id: String,
    pub detection: String,
    pub title: String,
    pub agent: Option<String>,
    pub owner: Option<String>,
    /// Of the latest occurrence.
    pub task_id: Option<String>,
    /// `alert`, `freeze` or `kill`.
    pub action: String,
    /// The first few that differ. They may quote the agent.
    pub details: Vec<String>,
    pub count: u64,
    #[schemars(with = "Rfc3339")]
    pub first: Timestamp,
    #[schemars(with = "Rfc3339")]
    pub last: Timestamp,
}
