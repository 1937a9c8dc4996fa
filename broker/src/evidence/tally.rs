//! Sums of what calls did, which reports and receipts share.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use keyleash_sdk::AuditRecord;
use serde::{Deserialize, Serialize};

use super::records::Fields;

/// For each operation or refusal. The log has the rest.
const EXAMPLES: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// Calls that were let through, by `host:port`.
    pub destinations: BTreeMap<String, u64>,
    /// The same calls, by `service:operation`.
    pub operations: BTreeMap<String, Use>,
    /// By code.
    pub refusals: BTreeMap<String, Refusals>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Use {
    pub tier: String,
    pub calls: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub data: BTreeSet<String>,
    pub last: Timestamp,
    pub examples: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Refusals {
    pub count: u64,
    pub examples: BTreeSet<String>,
}

impl Tally {
    /// Takes records that a [`Joiner`](super::records::Joiner) has given.
    pub fn add(&mut self, record: &AuditRecord) {
        if is_let_through(record) {
            *self.destinations.entry(record.destination().unwrap_or_default()).or_default() += 1;
            let used = self.operations.entry(record.action().unwrap_or_default()).or_default();
            record.text("tier").unwrap_or_default().clone_into(&mut used.tier);
            used.calls += 1;
            used.bytes_sent += record.field("bytes_sent").unwrap_or(0);
            used.bytes_received += record.field("bytes_received").unwrap_or(0);
            used.data.extend(record.field::<Vec<String>>("data").unwrap_or_default());
            used.last = used.last.max(record.time);
            keep_example(&mut used.examples, record);
        } else if let Some(code) = record.code.as_ref().filter(|code| *code != "approval_pending") {
            let refusals = self.refusals.entry(code.clone()).or_default();
            refusals.count += 1;
            keep_example(&mut refusals.examples, record);
        }
    }
}

pub fn is_let_through(record: &AuditRecord) -> bool {
    record.kind == "call" && record.decision.as_deref() == Some("allow")
}

/// As in `GET api.example.test/v1/items`.
pub fn request_line(record: &AuditRecord) -> Option<String> {
    let (host, path) =
        (record.host.as_deref().unwrap_or_default(), record.path.as_deref().unwrap_or_default());
    Some(format!("{} {host}{path}", record.method.as_ref()?))
}

fn keep_example(examples: &mut BTreeSet<String>, record: &AuditRecord) {
    if examples.len() < EXAMPLES {
        examples.insert(request_line(record).unwrap_or_else(|| record.kind.clone()));
    }
}
