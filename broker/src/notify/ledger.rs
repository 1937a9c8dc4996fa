//! What each channel was last told of each approval, so that a restart neither repeats nor drops a message.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::slack::Place;
use crate::store::{Change, Record, Store};

pub struct Ledger {
    store: Store,
    /// By `channel/approval`.
    told: Mutex<HashMap<String, Told>>,
}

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
        Ok(Self { store: store.clone(), told: Mutex::new(store.load()?.into_iter().collect()) })
    }

    pub fn get(&self, channel: &str, approval: &str) -> Option<Told> {
        self.told.lock().get(&key(channel, approval)).cloned()
    }

    pub fn note(&self, channel: &str, approval: &str, told: Told) {
        let (mut all, key) = (self.told.lock(), key(channel, approval));
        self.store.commit([Change::put(&key, &told)]);
        all.insert(key, told);
    }

    pub fn retain(&self, approval_exists: impl Fn(&str) -> bool) {
        let mut all = self.told.lock();
        let gone = all.extract_if(|key, _| !key.split_once('/').is_some_and(|(_, id)| approval_exists(id)));
        for (key, _) in gone {
            self.store.commit([Change::delete::<Told>(&key)]);
        }
    }
}

fn key(channel: &str, approval: &str) -> String {
    format!("{channel}/{approval}")
}
