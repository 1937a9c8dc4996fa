//! A task, and a token in its tree.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use jiff::Timestamp;
use keyleash_policy::{Link, Scope};
use keyleash_sdk::TokenInfo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::budget::{Ledger, Tab};
use super::flight::Flights;
use crate::limits::{Share, Usage};
use crate::refusal::Refused;
use crate::store::Record;

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub agent: String,
    pub purpose: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// None when the agent started it with its own credential.
    pub started_by: Option<String>,
    pub started: Timestamp,
    pub deadline: Timestamp,
    #[serde(skip)]
    pub ledger: Mutex<Ledger>,
}

impl Record for Task {
    const TABLE: &'static str = "tasks";
}

pub struct Node {
    pub id: String,
    pub task: Arc<Task>,
    pub parent: Option<Arc<Node>>,
    pub agent: String,
    pub depth: usize,
    pub scope: Option<Scope>,
    /// Its own limits, which bind all below it too.
    pub budget: BTreeMap<String, u64>,
    pub(super) tab: Mutex<Option<Arc<Tab>>>,
    pub purpose: Option<String>,
    pub sandbox: Option<String>,
    /// The seconds that a renewal gives unless it asks otherwise.
    pub ttl: i64,
    /// That of the task's agent, who answers for the whole tree.
    pub usage: Arc<Usage>,
    /// Never later than the parent's, and never moved back: so a live node has live ancestors.
    pub(super) expires: AtomicI64,
    /// A kill sets it on the whole subtree.
    pub(super) dead: AtomicBool,
    pub(super) flights: Mutex<Flights>,
    pub(super) counted: Mutex<Option<Share>>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredNode {
    pub task_id: String,
    pub parent_id: Option<String>,
    pub agent: String,
    pub depth: usize,
    pub scope: Option<Scope>,
    #[serde(default)]
    pub budget: BTreeMap<String, u64>,
    pub purpose: Option<String>,
    pub sandbox: Option<String>,
    pub ttl: i64,
    pub expires: i64,
}

impl Record for StoredNode {
    const TABLE: &'static str = "tokens";

    fn rank(&self) -> u32 {
        self.expires.try_into().unwrap_or(0)
    }
}

impl Node {
    pub fn check_alive(&self) -> Refused<()> {
        self.check_alive_at(Timestamp::now().as_second())
    }

    pub(super) fn check_alive_at(&self, now: i64) -> Refused<()> {
        if self.is_dead() {
            Err(super::revoked())
        } else if now >= self.expiry() {
            Err(super::expired())
        } else {
            Ok(())
        }
    }

    /// Killed or cleared away, which unlike expiry is final.
    pub fn is_dead(&self) -> bool {
        self.dead.load(Ordering::SeqCst)
    }

    /// In Unix seconds.
    pub fn expiry(&self) -> i64 {
        self.expires.load(Ordering::SeqCst)
    }

    /// Itself first, the root last.
    pub fn lineage(&self) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// What the policy judges a call by, root first.
    pub fn chain(&self) -> Vec<Link<'_>> {
        let mut links = Vec::with_capacity(self.depth + 1);
        links.extend(self.lineage().map(|node| Link { agent: &node.agent, scope: node.scope.as_ref() }));
        links.reverse();
        links
    }

    /// Each agent in the lineage, once.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        let is_topmost = |node: &&Node| node.lineage().skip(1).all(|above| above.agent != node.agent);
        self.lineage().filter(is_topmost).map(|node| node.agent.as_str())
    }

    pub fn info(&self) -> TokenInfo {
        TokenInfo {
            token_id: self.id.clone(),
            parent_id: self.parent.as_ref().map(|parent| parent.id.clone()),
            agent: self.agent.clone(),
            depth: self.depth,
            scope: self.scope.as_ref().map(Scope::to_string),
            purpose: self.purpose.clone(),
            sandbox: self.sandbox.clone(),
            expires: Timestamp::from_second(self.expiry()).unwrap_or_default(),
            open: self.open_work(),
        }
    }

    pub(super) fn stored(&self) -> StoredNode {
        StoredNode {
            task_id: self.task.id.clone(),
            parent_id: self.parent.as_ref().map(|parent| parent.id.clone()),
            agent: self.agent.clone(),
            depth: self.depth,
            scope: self.scope.clone(),
            budget: self.budget.clone(),
            purpose: self.purpose.clone(),
            sandbox: self.sandbox.clone(),
            ttl: self.ttl,
            expires: self.expiry(),
        }
    }
}
