//! Users, keys, secrets and the policy in force.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Decides held calls.
    Approver,
    /// Kills, revives and reads the audit log.
    Security,
    /// Manages users, secrets, policy and tasks.
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Approver, Self::Security, Self::Admin];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |role: &Self| role.to_string().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or("the roles are approver, security and admin")
    }
}

/// A person, never an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub name: String,
    pub roles: BTreeSet<Role>,
}

impl User {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewUser {
    pub name: String,
    pub key: String,
    /// Works once, to create a passkey for the console.
    pub enroll_url: String,
}

/// A one-time link into the console.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub url: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentKey {
    pub client_id: String,
    pub client_secret: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    pub name: String,
    #[schemars(with = "Rfc3339")]
    pub updated: Timestamp,
    /// The services whose credential it is.
    pub used_by: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    /// The digest of the policy now in force.
    pub policy: String,
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// Where a gateway listens, and with what policy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub gateway: String,
    pub console: String,
    pub policy: String,
    pub ca_pem: String,
}

/// One node of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub name: String,
    /// What is left of its lease.
    pub lease_ms: i64,
    pub version: String,
    pub policy: String,
}

impl NodeInfo {
    pub fn is_serving(&self) -> bool {
        self.lease_ms > 0
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "key", rename_all = "snake_case")]
pub enum Rotate {
    SigningKey {
        /// Refuse tokens of the old key at once.
        #[serde(default)]
        now: bool,
    },
    Ca,
}
