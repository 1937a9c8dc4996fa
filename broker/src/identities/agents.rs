//! Agents' client secrets, and which agents are stopped.

use std::collections::BTreeSet;

use keyleash_sdk::{AgentKey, Code, Revive, Stop};
use serde::{Deserialize, Serialize};

use super::assertions::Assertions;
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::{Plain, Record, Store, Table};

/// Stands for every agent, those that a later policy adds too. No agent can have this name.
pub(super) const EVERY_AGENT: &str = "*";

pub struct Agents {
    keys: Table<KeyDigest>,
    stops: Table<StoredStop>,
    pub(super) assertions: Assertions,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct KeyDigest(String);

impl Record for KeyDigest {
    const TABLE: &'static str = "agent_keys";
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredStop {
    stop: Stop,
    /// Agents revived one by one after a kill of all.
    except: BTreeSet<String>,
}

impl Record for StoredStop {
    const TABLE: &'static str = "agent_stops";
}

impl Agents {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self {
            keys: Table::open(store)?,
            stops: Table::open(store)?,
            assertions: Assertions::load(store)?,
        })
    }

    pub fn authenticate(&self, agent: &str, secret: &str) -> bool {
        self.keys.read().get(agent) == Some(&KeyDigest(random::key_digest(secret)))
    }

    pub fn has_key(&self, agent: &str) -> bool {
        self.keys.read().contains_key(agent)
    }

    /// The old secret stops working at once.
    pub fn issue_key(&self, agent: &str) -> AgentKey {
        let secret = random::key("kla");
        self.keys.write().put(agent, KeyDigest(random::key_digest(&secret)));
        AgentKey { client_id: agent.to_owned(), client_secret: secret }
    }

    pub fn stopped(&self, agent: &str) -> Option<Stop> {
        let stops = self.stops.read();
        let stored =
            stops.get(agent).or_else(|| stops.get(EVERY_AGENT).filter(|all| !all.except.contains(agent)));
        stored.map(|stored| stored.stop.clone())
    }

    pub fn after_stops_change(&self, then: impl Fn() + Send + 'static) {
        self.stops.after_change(then);
    }

    pub fn check_running(&self, agent: &str) -> Refused<()> {
        self.stopped(agent).map_or(Ok(()), |_| {
            Err(Refusal::new(Code::Forbidden, format!("the agent `{agent}` was killed"))
                .next_step(format!("security staff can lift that with `keyleash revive --agent {agent}`")))
        })
    }

    /// Stops one agent, or all. Returns the agents whose client secret that cancels.
    pub fn stop(&self, agent: Option<&str>, stop: Stop) -> Vec<String> {
        self.assertions.cancel(agent.unwrap_or(EVERY_AGENT), stop.time);
        self.stops.write().put(agent.unwrap_or(EVERY_AGENT), StoredStop { stop, except: BTreeSet::new() });
        let cancelled = self.keys.write().remove_where(|name, _| agent.is_none_or(|agent| agent == name));
        agent.inspect(|agent| self.keys.write().remove_anywhere(agent));
        cancelled.into_iter().map(|(name, _)| name).collect()
    }

    pub fn revive(&self, revive: &Revive) {
        let mut stops = self.stops.write();
        let Revive::Agent(agent) = revive else { return drop(stops.remove_where(|_, _| true)) };
        stops.remove(agent);
        if let Some(mut all) = stops.get(EVERY_AGENT).cloned() {
            all.except.insert(agent.clone());
            stops.put(EVERY_AGENT, all);
        }
    }
}

/// Going back to a backup must not revive an agent that is stopped now, nor its client secret or JWTs.
pub fn keep_stops(restored: &mut Vec<Plain>, mut current: Vec<Plain>) {
    let jwts: Vec<Plain> =
        current.extract_if(.., |record| Assertions::TABLES.contains(&&*record.table)).collect();
    let newer: BTreeSet<_> = jwts.iter().map(|record| (&record.table, &record.id)).collect();
    restored.retain(|record| !newer.contains(&(&record.table, &record.id)));
    restored.extend(jwts);
    current.retain(|record| record.table == StoredStop::TABLE);
    restored.retain(|record| match record.table.as_str() {
        StoredStop::TABLE => !current.iter().any(|stop| stop.id == record.id),
        KeyDigest::TABLE => !current.iter().any(|stop| stop.id == record.id || stop.id == EVERY_AGENT),
        _ => true,
    });
    restored.extend(current);
}
