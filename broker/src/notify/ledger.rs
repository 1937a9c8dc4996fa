//! What each channel was last told of each approval, so that a restart neither repeats nor drops a message.

use serde::{Deserialize, Serialize};

use super::slack::Place;
use crate::store::{Record, Store, Table};

/// By `channel/approval`.
pub struct Ledger(Table<Told>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Told {
    pub revision: String,
    /// Where the message stands, if it can be changed later.
    pub place: Option<Place>,
}

impl Record for Told {
    const TABLE: &'static str = "notifications";
}

impl Ledger {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Table::open(store).map(Self)
    }

    pub fn get(&self, channel: &str, approval: &str) -> Option<Told> {
        self.0.read().get(&key(channel, approval)).cloned()
    }

    pub fn note(&self, channel: &str, approval: &str, told: Told) {
        self.0.write().put(&key(channel, approval), told);
    }

    pub fn retain(&self, approval_exists: impl Fn(&str) -> bool) {
        self.0.write().remove_where(|key, _| !key.split_once('/').is_some_and(|(_, id)| approval_exists(id)));
    }
}

fn key(channel: &str, approval: &str) -> String {
    format!("{channel}/{approval}")
}
