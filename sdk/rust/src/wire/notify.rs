//! The channels over which approvals are announced.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rfc3339;

/// Counts start at zero when the gateway starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ChannelStatus {
    pub name: String,
    /// `slack`, `ntfy` or `webhook`.
    pub kind: String,
    pub delivered: u64,
    /// Messages that were given up on.
    pub failed: u64,
    pub waiting: usize,
    #[schemars(with = "Option<Rfc3339>")]
    pub last_delivery: Option<Timestamp>,
    /// Set while the channel is failing.
    pub problem: Option<ChannelProblem>,
    /// Why a message was last given up on.
    pub last_failure: Option<ChannelProblem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChannelProblem {
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    pub cause: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestChannels {
    /// None means all.
    pub name: Option<String>,
}

/// What became of a test message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChannelTest {
    pub name: String,
    pub kind: String,
    pub error: Option<String>,
}
