//! Upstream tokens that belong to one task each. They are stored so that they can be revoked with it, even
//! after a restart or once their service has left the policy.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use keyleash_policy::Authority;
use keyleash_sdk::UpstreamToken;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::key::Key;
use super::lease::Leased;
use super::masks::Masks;
use super::secrets::unsealable;
use crate::outbound::Route;
use crate::refusal::Refused;
use crate::store::{MasterKey, Record, Sealed, Store, Table};

pub(crate) struct Minted {
    store: Store,
    master_key: Arc<MasterKey>,
    masks: Arc<Masks>,
    table: Table<StoredToken>,
    /// The rows that have been unsealed.
    opened: Mutex<HashMap<String, Arc<MintedToken>>>,
}

#[derive(Serialize, Deserialize)]
pub struct MintedToken {
    pub id: String,
    pub service: String,
    pub agent: String,
    pub task_id: String,
    pub expires: Timestamp,
    pub(super) value: Zeroizing<String>,
    pub(super) api_url: String,
    pub(super) route: StoredRoute,
    /// The copy that calls use.
    #[serde(skip)]
    pub(super) in_use: Weak<Leased<Key>>,
    #[serde(skip)]
    pub(super) attempts: tokio::sync::Mutex<Attempts>,
    #[serde(skip)]
    pub(super) refused: AtomicBool,
}

#[derive(Default)]
pub(super) struct Attempts {
    pub(super) failed: u32,
    pub(super) next: Timestamp,
}

/// All of it is sealed, so that nobody who can write to the store can have a token sent elsewhere.
#[derive(Serialize, Deserialize)]
struct StoredToken(Sealed);

impl Record for StoredToken {
    const TABLE: &'static str = "upstream_tokens";
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRoute {
    connect_to: Option<String>,
    private: bool,
    extra_ca_pem: Option<String>,
}

impl Minted {
    pub(super) fn load(
        store: &Store,
        master_key: Arc<MasterKey>,
        masks: Arc<Masks>,
    ) -> anyhow::Result<Arc<Self>> {
        let (store, table) = (store.clone(), Table::open(store)?);
        let this = Arc::new(Self { store, master_key, masks, table, opened: Mutex::default() });
        let follower = Arc::downgrade(&this);
        this.table.after_change(move || drop(follower.upgrade().map(|this| this.all())));
        this.all();
        Ok(this)
    }

    /// Returns once the token is on disk.
    pub(super) async fn add(&self, token: MintedToken) -> Refused<()> {
        let text = Zeroizing::new(serde_json::to_vec(&token).map_err(|error| unsealable(error.into()))?);
        let stored = StoredToken(self.master_key.seal::<StoredToken>(&token.id, &text).map_err(unsealable)?);
        {
            let mut opened = self.opened.lock();
            self.table.write().put(&token.id, stored);
            opened.insert(token.id.clone(), token.into());
        }
        self.store.flush().durable().await
    }

    /// Catches up with the table first: masks the tokens of other nodes, and stops using those that are gone.
    pub(crate) fn all(&self) -> Vec<Arc<MintedToken>> {
        let (mut opened, rows) = (self.opened.lock(), self.table.read());
        opened.extract_if(|id, _| !rows.contains_key(id)).for_each(|(_, token)| token.withdraw());
        for (id, StoredToken(sealed)) in rows.iter() {
            if !opened.contains_key(id)
                && let Ok(text) = self.master_key.open::<StoredToken>(id, sealed)
                && let Ok(token) = serde_json::from_slice::<MintedToken>(&text)
            {
                self.masks.add_derived(token.value.as_bytes(), time_until(token.expires));
                opened.insert(id.clone(), Arc::new(token));
            }
        }
        opened.values().cloned().collect()
    }

    /// Tells whether it was still known.
    pub(crate) fn forget(&self, token: &MintedToken) -> bool {
        self.table.write().remove(&token.id).is_some()
    }
}

impl StoredRoute {
    pub(super) fn new(Route { connect_to, private, extra_ca_pem }: &Route) -> Self {
        let extra_ca_pem = extra_ca_pem.as_ref().map(|pem| String::from_utf8_lossy(pem).into_owned());
        Self { connect_to: connect_to.as_ref().map(Authority::to_string), private: *private, extra_ca_pem }
    }

    pub(super) fn restore(&self) -> anyhow::Result<Route> {
        let connect_to = self.connect_to.as_ref().map(|text| Authority::parse(text, 0)).transpose()?;
        Ok(Route {
            connect_to,
            private: self.private,
            extra_ca_pem: self.extra_ca_pem.clone().map(Vec::from),
        })
    }
}

impl MintedToken {
    pub fn info(&self) -> UpstreamToken {
        let (id, service, task_id) = (self.id.clone(), self.service.clone(), self.task_id.clone());
        UpstreamToken {
            id,
            service,
            task_id,
            expires: self.expires,
            refused: self.refused.load(Ordering::Relaxed),
        }
    }

    /// The task's next call, if it makes one, gets a new token.
    pub(super) fn withdraw(&self) {
        if let Some(key) = self.in_use.upgrade() {
            key.withdraw();
        }
    }

    /// False during an attempt to revoke it, and in the pause after one that failed.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.attempts.try_lock().is_ok_and(|attempts| attempts.next <= now)
    }
}

pub(super) fn time_until(end: Timestamp) -> Duration {
    end.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
