//! Agents' client secrets, and which agents are stopped.

use std::collections::{BTreeMap, BTreeSet};

use keyleash_sdk::{AgentKey, Code, Revive, Stop};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::{Change, Record, Store};

/// Stands for every agent, those that a later policy adds too. No agent can have this name.
const EVERY_AGENT: &str = "*";

pub struct Agents {
    store: Store,
    keys: RwLock<BTreeMap<String, KeyDigest>>,
    stops: RwLock<BTreeMap<String, StoredStop>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct KeyDigest(String);

impl Record for KeyDigest {
    const TABLE: &'static str = "agent_keys";
}

#[derive(Serialize, Deserialize)]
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
            store: store.clone(),
            keys: RwLock::new(store.load()?.into_iter().collect()),
            stops: RwLock::new(store.load()?.into_iter().collect()),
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
        let digest = KeyDigest(random::key_digest(&secret));
        let mut keys = self.keys.write();
        self.store.commit([Change::put(agent, &digest)]);
        keys.insert(agent.to_owned(), digest);
        AgentKey { client_id: agent.to_owned(), client_secret: secret }
    }

    pub fn stopped(&self, agent: &str) -> Option<Stop> {
        let stops = self.stops.read();
        let stored =
            stops.get(agent).or_else(|| stops.get(EVERY_AGENT).filter(|all| !all.except.contains(agent)));
        stored.map(|stored| stored.stop.clone())
    }

    pub fn check_running(&self, agent: &str) -> Refused<()> {
        self.stopped(agent).map_or(Ok(()), |_| {
            Err(Refusal::new(Code::Forbidden, format!("the agent `{agent}` was killed"))
                .next_step(format!("security staff can lift that with `keyleash revive --agent {agent}`")))
        })
    }

    /// Stops one agent, or all. Returns the agents whose client secret that cancels.
    pub fn stop(&self, agent: Option<&str>, stop: Stop) -> Vec<String> {
        let (mut keys, mut stops) = (self.keys.write(), self.stops.write());
        let cancelled: Vec<String> = keys
            .extract_if(.., |name, _| agent.is_none_or(|agent| agent == name))
            .map(|(name, _)| name)
            .collect();
        let (id, stored) = (agent.unwrap_or(EVERY_AGENT), StoredStop { stop, except: BTreeSet::new() });
        let deletions = cancelled.iter().map(|name| Change::delete::<KeyDigest>(name));
        self.store.commit(deletions.chain([Change::put(id, &stored)]));
        stops.insert(id.to_owned(), stored);
        cancelled
    }

    pub fn revive(&self, revive: &Revive) {
        let mut stops = self.stops.write();
        let is_lifted = |name: &String, _: &mut StoredStop| match revive {
            Revive::Agent(agent) => agent == name,
            Revive::All => true,
        };
        let mut changes: Vec<_> =
            stops.extract_if(.., is_lifted).map(|(id, _)| Change::delete::<StoredStop>(&id)).collect();
        if let (Revive::Agent(agent), Some(all)) = (revive, stops.get_mut(EVERY_AGENT)) {
            all.except.insert(agent.clone());
            changes.push(Change::put(EVERY_AGENT, all));
        }
        self.store.commit(changes);
    }
}
