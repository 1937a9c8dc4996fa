//! The operations and hosts that each agent has used.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use jiff::Timestamp;
use keyleash_policy::{Call, Detection, Policy, Response};
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::detect::Finding;
use super::is_drill;
use crate::broker::Broker;
use crate::store::{Record, Store, Table};
use crate::tokens::Node;

/// Past this many for an agent, a new host is reported but not remembered.
const MOST_HOSTS: usize = 10_000;
const CALLS_KEPT: usize = 50_000;

pub struct FirstUses {
    /// By `agent/operation service:name` and `agent/host name`.
    marks: Table<Mark>,
    /// Keyed hashes of calls with nothing new in them, which spare the table.
    familiar: Cache<u64, ()>,
    hasher: RandomState,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    time: Timestamp,
}

impl Record for Mark {
    const TABLE: &'static str = "first_uses";
}

impl FirstUses {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self {
            marks: Table::open(store)?,
            familiar: Cache::new(CALLS_KEPT),
            hasher: RandomState::default(),
        })
    }

    /// Whether it is new.
    fn note(&self, agent: &str, kind: &str, name: &str) -> bool {
        let (group, mut marks) = (format!("{agent}/{kind} "), self.marks.write());
        let id = format!("{group}{name}");
        if marks.contains_key(&id) {
            return false;
        }
        if marks.range(group.clone()..).take_while(|(id, _)| id.starts_with(&group)).count() < MOST_HOSTS {
            marks.put(&id, Mark { time: Timestamp::now() });
        }
        true
    }
}

impl Broker {
    /// Call it before the call is sent, so that a freeze or a kill can still stop it.
    pub fn detect_first_use(&self, policy: &Policy, node: &Node, call: &Call<'_>) {
        if policy.detections().response(Detection::FirstUse) == Response::Off || is_drill(Some(&node.task.id))
        {
            return;
        }
        let (uses, host) = (&self.containment.first_uses, &call.request().origin.authority.host);
        for operation in call.actions().iter().map(|action| action.operation) {
            let key = uses.hasher.hash_one((&node.agent, &operation.service, &operation.name, host));
            if uses.familiar.get(&key).is_some() {
                continue;
            }
            for (kind, name) in [("operation", operation.to_string()), ("host", host.to_string())] {
                if uses.note(&node.agent, kind, &name) {
                    self.detect(Finding::about(node, Detection::FirstUse, format!("the {kind} {name}")));
                }
            }
            uses.familiar.insert(key, ());
        }
    }
}
