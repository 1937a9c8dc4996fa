//! The sealed secrets. No interface reads one back.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use keyleash_sdk::Code;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use zeroize::Zeroizing;

use super::masks::Masks;
use super::minted::Minted;
use super::unavailable;
use crate::identities::check_name;
use crate::refusal::{Refusal, Refused};
use crate::store::{Change, Changes, Commit, MasterKey, Record, Sealed, Store};

/// A replaced secret often works upstream a while longer, so it is still masked.
const RETIRED_KEPT: usize = 64;

pub type Secret = Zeroizing<Vec<u8>>;

pub struct Secrets {
    pub(super) store: Store,
    master_key: Arc<MasterKey>,
    state: RwLock<State>,
    pub(super) masks: Arc<Masks>,
    pub(crate) minted: Arc<Minted>,
    /// By the name of a refresh token. They outlive a reload, as a refresh may.
    rotations: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

#[derive(Clone)]
pub(super) struct Value {
    pub(super) bytes: Arc<Secret>,
    /// Higher than that of every value before it, under any name.
    pub(super) version: u64,
}

#[derive(Default)]
struct State {
    current: BTreeMap<String, (Value, Timestamp)>,
    /// What each outside source last gave.
    external: BTreeMap<String, Value>,
    retired: VecDeque<Arc<Secret>>,
    versions: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredSecret {
    sealed: Sealed,
    updated: Timestamp,
}

impl Record for StoredSecret {
    const TABLE: &'static str = "secrets";
}

/// Editors and `echo` add a byte-order mark and line ends that are no part of the secret.
pub fn trim_secret(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

impl Secrets {
    pub fn load(store: &Store, master_key: MasterKey) -> anyhow::Result<Arc<Self>> {
        let (mut state, masks, master_key) =
            (State::default(), Arc::<Masks>::default(), Arc::new(master_key));
        for (name, StoredSecret { sealed, updated }) in store.load()? {
            let value = state.next_value(master_key.open::<StoredSecret>(&name, &sealed)?);
            state.current.insert(name, (value, updated));
        }
        state.mask_in(&masks);
        let minted = Minted::load(store, master_key.clone(), masks.clone())?;
        Ok(Arc::new(Self {
            store: store.clone(),
            master_key,
            state: state.into(),
            masks,
            minted,
            rotations: Mutex::default(),
        }))
    }

    pub fn follow(&self, changes: Changes<'_, StoredSecret>) {
        let mut state = self.state.write();
        for (name, stored) in changes {
            let old = state.current.remove(&name);
            if let Some(StoredSecret { sealed, updated }) = stored
                && let Ok(bytes) = self.master_key.open::<StoredSecret>(&name, &sealed)
            {
                // A refresh token's successor keeps the time, and so the version.
                let value = match &old {
                    Some((old, since)) if *since == updated => {
                        Value { bytes: bytes.into(), version: old.version }
                    }
                    _ => state.next_value(bytes),
                };
                state.current.insert(name, (value, updated));
            }
            state.retire(old.map(|(old, _)| old));
        }
        state.mask_in(&self.masks);
    }

    /// For the release gate: a set apart, whose one secret is never stored.
    pub(crate) fn holding_only(&self, name: &str, secret: Secret) -> anyhow::Result<Arc<Self>> {
        let (store, master_key) = (self.store.clone(), self.master_key.clone());
        let (mut state, masks) = (State::default(), Arc::<Masks>::default());
        let value = state.next_value(secret);
        state.current.insert(name.to_owned(), (value, Timestamp::now()));
        state.mask_in(&masks);
        let minted = Minted::load(&store, master_key.clone(), masks.clone())?;
        Ok(Arc::new(Self {
            store,
            master_key,
            state: state.into(),
            masks,
            minted,
            rotations: Mutex::default(),
        }))
    }

    /// Each name, with the time it was last set.
    pub fn list(&self) -> Vec<(String, Timestamp)> {
        self.state.read().current.iter().map(|(name, (_, updated))| (name.clone(), *updated)).collect()
    }

    /// The names of the secrets that have these SHA-256 digests. Short secrets, which could be guessed, are
    /// left out; masking confirms a guess at any other already.
    pub fn names_by_digest(&self, digests: &[String]) -> BTreeMap<String, String> {
        let state = self.state.read();
        let long = state.current.iter().filter(|(_, (value, _))| super::is_unmistakable(&value.bytes));
        let named = long.filter_map(|(name, (value, _))| {
            Some((crate::random::key_digest(str::from_utf8(&value.bytes).ok()?), name.clone()))
        });
        named.filter(|(digest, _)| digests.contains(digest)).collect()
    }

    pub fn set(&self, name: &str, value: Secret) -> Refused<Timestamp> {
        check_name("secret", name)?;
        if value.is_empty() {
            return Err(Refusal::invalid("the secret is empty"));
        }
        let (mut state, updated) = (self.state.write(), Timestamp::now());
        self.save(name, &value, updated)?;
        let value = state.next_value(value);
        let old = state.current.insert(name.to_owned(), (value, updated));
        state.retire(old.map(|(old, _)| old));
        state.mask_in(&self.masks);
        Ok(updated)
    }

    pub fn remove(&self, name: &str) -> Refused<Timestamp> {
        let mut state = self.state.write();
        let (old, updated) = state.current.remove(name).ok_or_else(|| Refusal::not_found("secret", name))?;
        self.store.commit([Change::delete::<StoredSecret>(name)]);
        state.retire(Some(old));
        Ok(updated)
    }

    /// Waits for every refresh under way, whose new token would otherwise be lost.
    pub async fn finish_rotations(&self) {
        let rotations: Vec<_> = self.rotations.lock().values().cloned().collect();
        for rotation in rotations {
            drop(rotation.lock().await);
        }
    }

    /// For logging in to the parent proxy, and nothing else.
    pub(crate) fn proxy_password(&self, name: &str) -> Option<Arc<Secret>> {
        self.value(name).ok().map(|value| value.bytes)
    }

    pub(super) fn value(&self, name: &str) -> Refused<Value> {
        self.state.read().current.get(name).map(|(value, _)| value.clone()).ok_or_else(|| {
            unavailable(format!("the secret `{name}` is not set"))
                .next_step(format!("the gateway's operator sets it with `keyleash secret set {name}`"))
        })
    }

    /// The version stays the same for as long as the value does.
    pub(super) fn take_external(&self, name: &str, bytes: Secret) -> Value {
        let mut state = self.state.write();
        if let Some(same) = state.external.get(name).filter(|known| *known.bytes == bytes) {
            return same.clone();
        }
        let value = state.next_value(bytes);
        let old = state.external.insert(name.to_owned(), value.clone());
        state.retire(old);
        state.mask_in(&self.masks);
        value
    }

    /// The sole right to spend the refresh token of that name.
    pub(super) async fn rotation(&self, name: &str) -> OwnedMutexGuard<()> {
        let rotation = self.rotations.lock().entry(name.to_owned()).or_default().clone();
        rotation.lock_owned().await
    }

    /// Puts a refresh token's successor in its place, unless a person has changed the secret meanwhile.
    /// It keeps the version, since the grant is the same.
    pub(super) async fn rotate(&self, name: &str, spent: &Value, successor: Secret) -> Refused<()> {
        let commit = {
            let mut state = self.state.write();
            let same_grant = state.current.get_mut(name).filter(|(value, _)| value.version == spent.version);
            let Some((value, updated)) = same_grant else { return Ok(()) };
            let commit = self.save(name, &successor, *updated)?;
            value.bytes = successor.into();
            state.retire(Some(spent.clone()));
            state.mask_in(&self.masks);
            commit
        };
        commit.durable().await
    }

    fn save(&self, name: &str, value: &[u8], updated: Timestamp) -> Refused<Commit> {
        let sealed = self.master_key.seal::<StoredSecret>(name, value).map_err(unsealable)?;
        Ok(self.store.commit([Change::put(name, &StoredSecret { sealed, updated })]))
    }
}

pub(super) fn unsealable(error: anyhow::Error) -> Refusal {
    Refusal::new(Code::StoreUnavailable, format!("cannot seal the secret: {error}"))
}

impl State {
    fn next_value(&mut self, bytes: Secret) -> Value {
        self.versions += 1;
        Value { bytes: bytes.into(), version: self.versions }
    }

    fn retire(&mut self, old: Option<Value>) {
        if let Some(old) = old {
            self.retired.push_front(old.bytes);
            self.retired.truncate(RETIRED_KEPT);
        }
    }

    /// Under the lock, so that no value can be used before it is masked.
    fn mask_in(&self, masks: &Masks) {
        let values = self.current.values().map(|(value, _)| value).chain(self.external.values());
        masks
            .set_secrets(values.map(|value| &value.bytes).chain(&self.retired).map(|bytes| bytes.as_slice()));
    }
}
