//! How long calls wait for a person, and who must answer.

use std::sync::Arc;
use std::time::Duration;

use crate::Grant;
use crate::expression::Expression;

#[derive(Debug)]
pub struct Approvals {
    pub hold: Duration,
    pub expires: Duration,
    pub rules: Vec<Arc<ApprovalRule>>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { hold: Duration::from_secs(25), expires: Duration::from_secs(15 * 60), rules: Vec::new() }
    }
}

/// One `[[approvals.rules]]` table. Where several match a call, all must be met.
#[derive(Debug)]
pub struct ApprovalRule {
    /// How it is shown: `approvals.rules[1]: billing:refunds.create`.
    pub name: String,
    /// Its `for` list.
    pub grants: Vec<Grant>,
    /// Empty means any approver.
    pub approvers: Vec<String>,
    pub quorum: u32,
    pub passkey: bool,
    pub not_requester: bool,
    pub hold: Option<Duration>,
    /// Names of channels.
    pub notify: Vec<String>,
    pub(crate) when: Option<Expression>,
}
