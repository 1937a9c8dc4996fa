//! Calls that wait for a person. One approval runs one exact request, once.

mod ballot;
mod digest;
mod present;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use keyleash_sdk::{Approval, ApprovalQuery, ApprovalState, ApprovalStatus, Code};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{broadcast, watch};

pub use self::ballot::{Ballot, check_may_answer, check_may_approve};
pub use self::digest::{Identity, RequestDigest, preferred_wait};
pub use self::present::{Consent, Hold, Standing};
use crate::audit::{Audit, Subject};
use crate::refusal::{Refusal, Refused};
use crate::store::cluster::Turn;
use crate::store::{Change, Changes, Record, Store};
use crate::tokens::Node;

/// How long a card shows its outcome. The audit log keeps it for good.
const KEPT: SignedDuration = SignedDuration::from_hours(24);
const LONGEST_TURN: std::time::Duration = std::time::Duration::from_secs(5);
const EVENTS_BUFFERED: usize = 2048;

pub struct Approvals {
    store: Store,
    audit: Audit,
    entries: Mutex<Entries>,
    events: broadcast::Sender<Approval>,
}

type Entries = HashMap<String, Entry>;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    approval: Approval,
    /// The digest without the token, by which a repeat in another task is noticed.
    fingerprint: String,
    ran: Option<Timestamp>,
    /// Further calls that its approvers allowed for the rest of the task.
    elevation_left: u32,
    /// How many calls have gone through on it.
    uses: u32,
    #[serde(skip)]
    changed: watch::Sender<()>,
}

impl Record for Entry {
    const TABLE: &'static str = "approvals";

    /// A node that is behind must never bring back a use that another has spent.
    fn rank(&self) -> u32 {
        if self.is_needed() { self.uses } else { u32::MAX / 2 + self.uses }
    }
}

impl Approvals {
    pub fn load(store: &Store, audit: &Audit) -> anyhow::Result<Self> {
        Ok(Self {
            store: store.clone(),
            audit: audit.clone(),
            entries: Mutex::new(store.load()?.into_iter().collect()),
            events: broadcast::Sender::new(EVENTS_BUFFERED),
        })
    }

    /// Each approval as it opens and after every change. A reader that lags should list again.
    pub fn subscribe(&self) -> broadcast::Receiver<Approval> {
        self.events.subscribe()
    }

    /// Oldest first.
    pub fn list(&self, query: &ApprovalQuery) -> Vec<Approval> {
        let is_wanted = |approval: &&Approval| query.all || approval.state == ApprovalState::Pending;
        let entries = self.entries.lock();
        let mut found: Vec<_> =
            entries.values().map(|entry| &entry.approval).filter(is_wanted).cloned().collect();
        found.sort_by_key(|approval| approval.created);
        found
    }

    pub fn get(&self, id: &str) -> Refused<Approval> {
        self.entries.lock().get(id).map(|entry| entry.approval.clone()).ok_or_else(|| unknown(id))
    }

    /// For the token that asked and its ancestors, who answer for it. The hold is there while it is pending.
    pub fn status(&self, node: &Node, id: &str) -> Refused<(ApprovalStatus, Option<Hold>)> {
        let entries = self.entries.lock();
        let is_own = |entry: &&Entry| entry.approval.chain.iter().any(|link| link.token_id == node.id);
        let entry = entries.get(id).filter(is_own).ok_or_else(|| unknown(id))?;
        let Approval { state, expires, .. } = entry.approval;
        let reason = entry.approval.rejection().and_then(|vote| vote.reason.clone());
        let hold = (state == ApprovalState::Pending).then(|| entry.hold());
        Ok((ApprovalStatus { id: id.to_owned(), state, expires, reason }, hold))
    }

    /// Notes on the card how the call that it let through was answered.
    pub fn report(&self, id: &str, answer: Result<u16, Code>) {
        if let Some(entry) = self.entries.lock().get_mut(id) {
            (entry.approval.upstream_status, entry.approval.failure) = (answer.ok(), answer.err());
            self.save(entry);
        }
    }

    /// Closes the approvals of tokens that have ended, and returns their ids.
    pub fn end_with(&self, nodes: &[Arc<Node>]) -> Vec<String> {
        let tokens: HashSet<&str> = nodes.iter().map(|node| node.id.as_str()).collect();
        self.close_killed(|token| tokens.contains(token))
    }

    /// For when the store may have forgotten that one was used. Returns the ids of those that were open.
    pub fn void_all(&self) -> Vec<String> {
        let mut entries = self.entries.lock();
        let void = |entry: &mut Entry| {
            entry.elevation_left = 0;
            self.save(entry);
            self.expire_if_due(entry, Timestamp::MAX);
            entry.approval.id.clone()
        };
        entries.values_mut().filter(|entry| entry.is_needed()).map(void).collect()
    }

    pub fn follow(&self, changes: Changes<'_, Entry>) {
        let mut entries = self.entries.lock();
        for (id, entry) in changes {
            let changed = entries.remove(&id).map(|known| known.changed).unwrap_or_default();
            changed.send_replace(());
            if let Some(entry) = entry {
                self.events.send(entry.approval.clone()).ok();
                entries.insert(id, Entry { changed, ..entry });
            }
        }
    }

    /// A crash, or another node, can end a token and leave its approvals open.
    pub fn close_orphans(&self, is_live_token: impl Fn(&str) -> bool) {
        self.close_killed(|token| !is_live_token(token));
    }

    /// Within a task, one node at a time opens, answers or uses an approval.
    async fn turn(&self, task_id: &str) -> Refused<Turn> {
        self.store.turn(&format!("approvals/{task_id}"), LONGEST_TURN).await
    }

    /// Closes the approvals that a freeze has overtaken, with their elevations, and returns their ids.
    pub fn close_frozen(&self, is_overtaken: impl Fn(&Approval) -> bool) -> Vec<String> {
        let mut closed = Vec::new();
        for entry in self
            .entries
            .lock()
            .values_mut()
            .filter(|entry| entry.is_needed() && is_overtaken(&entry.approval))
        {
            entry.elevation_left = 0;
            if entry.approval.state.is_open() {
                self.close(entry, ApprovalState::Frozen);
            } else {
                self.save(entry);
            }
            closed.push(entry.approval.id.clone());
        }
        closed
    }

    pub fn sweep(&self, now: Timestamp) {
        self.entries.lock().retain(|id, entry| {
            self.expire_if_due(entry, now);
            let is_kept = entry.is_needed() || now.duration_since(entry.approval.expires) < KEPT;
            if !is_kept {
                self.store.commit([Change::delete::<Entry>(id)]);
            }
            is_kept
        });
    }

    fn close_killed(&self, has_ended: impl Fn(&str) -> bool) -> Vec<String> {
        let mut closed = Vec::new();
        for entry in self.entries.lock().values_mut().filter(|entry| entry.is_needed()) {
            if entry.elevation_left > 0
                && entry.approval.chain.first().is_some_and(|root| has_ended(&root.token_id))
            {
                entry.elevation_left = 0;
                self.save(entry);
            }
            if entry.approval.state.is_open() && has_ended(&entry.approval.token_id) {
                self.close(entry, ApprovalState::Killed);
                closed.push(entry.approval.id.clone());
            }
        }
        closed
    }

    fn expire_if_due(&self, entry: &mut Entry, now: Timestamp) {
        match entry.approval.state {
            ApprovalState::Pending if now >= entry.approval.expires => {
                self.close(entry, ApprovalState::Expired)
            }
            ApprovalState::Approved if now >= entry.approval.expires => {
                self.close(entry, ApprovalState::Unused)
            }
            _ => {}
        }
    }

    fn close(&self, entry: &mut Entry, state: ApprovalState) {
        entry.approval.state = state;
        let details = json!({ "approval_id": entry.approval.id, "state": state });
        self.audit.record(&subject("approval_closed", &entry.approval), &details);
        self.save(entry);
    }

    fn save(&self, entry: &Entry) {
        self.store.commit([Change::put(&entry.approval.id, entry)]);
        entry.changed.send_replace(());
        self.events.send(entry.approval.clone()).ok();
    }
}

impl Entry {
    /// Whether a call may yet go through on it.
    fn is_needed(&self) -> bool {
        self.approval.state.is_open() || self.elevation_left > 0
    }
}

fn subject<'a>(kind: &'a str, approval: &'a Approval) -> Subject<'a> {
    Subject {
        task_id: Some(&approval.task_id),
        token_id: Some(&approval.token_id),
        service: Some(&approval.service),
        operation: Some(&approval.operation),
        ..Subject::new(kind).agent(&approval.agent)
    }
}

fn unknown(id: &str) -> Refusal {
    Refusal::not_found("approval", id)
}
