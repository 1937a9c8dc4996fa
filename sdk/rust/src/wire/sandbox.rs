//! What a launcher and the gateway tell each other.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Code;

/// How many digests fit in one question about stored secrets.
pub const DIGESTS_AT_ONCE: usize = 500;

/// An agent's `sandbox` table, as far as the launcher carries it out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SandboxSettings {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hide: Vec<String>,
    /// The names of variables to pass in.
    pub env: Vec<String>,
    pub set: BTreeMap<String, String>,
    pub limits: SandboxLimits,
}

/// For a command's whole process tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxLimits {
    /// Bytes.
    pub memory: Option<u64>,
    pub cpu_seconds: Option<u64>,
    /// Threads count too.
    pub processes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    pub port: u16,
    pub usage: PortUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PortUse {
    /// From the host into the sandbox.
    Publish,
    /// From the sandbox to the host.
    Forward,
}

/// The part of a refused call's audit record that says what it was. The agent wrote its texts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedCall {
    pub code: Code,
    pub rule: Option<String>,
    pub method: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub path: String,
    pub service: Option<String>,
    pub operation: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}
