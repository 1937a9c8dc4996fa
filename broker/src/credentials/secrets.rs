//! The sealed secrets. No interface reads one back.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use keyleash_sdk::Code;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::identities::check_name;
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;
use crate::store::{Change, MasterKey, Record, Sealed, Store};

/// A shorter secret is masked only in its own service's replies: elsewhere it is likelier an ordinary word.
const UNMISTAKABLE_BYTES: usize = 12;
/// A replaced secret often works upstream a while longer, so it is still masked.
const RETIRED_KEPT: usize = 64;

pub type Secret = Zeroizing<Vec<u8>>;

pub struct Secrets {
    store: Store,
    master_key: MasterKey,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    current: BTreeMap<String, (Secret, Timestamp)>,
    retired: VecDeque<Secret>,
}

#[derive(Serialize, Deserialize)]
struct StoredSecret {
    sealed: Sealed,
    updated: Timestamp,
}

impl Record for StoredSecret {
    const TABLE: &'static str = "secrets";
}

impl Secrets {
    pub fn load(store: &Store, master_key: MasterKey) -> anyhow::Result<Self> {
        let mut state = State::default();
        for (name, StoredSecret { sealed, updated }) in store.load()? {
            let value = master_key.open::<StoredSecret>(&name, &sealed)?;
            state.current.insert(name, (value, updated));
        }
        Ok(Self { store: store.clone(), master_key, state: RwLock::new(state) })
    }

    /// Each name, with the time it was last set.
    pub fn list(&self) -> Vec<(String, Timestamp)> {
        self.state.read().current.iter().map(|(name, (_, updated))| (name.clone(), *updated)).collect()
    }

    pub fn set(&self, name: &str, value: Secret) -> Refused<Timestamp> {
        check_name("secret", name)?;
        if value.is_empty() {
            return Err(Refusal::invalid("the secret is empty"));
        }
        let unsealable =
            |error| Refusal::new(Code::StoreUnavailable, format!("cannot seal the secret: {error}"));
        let sealed = self.master_key.seal::<StoredSecret>(name, &value).map_err(unsealable)?;
        let (mut state, updated) = (self.state.write(), Timestamp::now());
        self.store.commit([Change::put(name, &StoredSecret { sealed, updated })]);
        if let Some((old, _)) = state.current.insert(name.to_owned(), (value, updated)) {
            state.retire(old);
        }
        Ok(updated)
    }

    pub fn remove(&self, name: &str) -> Refused<Timestamp> {
        let mut state = self.state.write();
        let (old, updated) = state.current.remove(name).ok_or_else(|| Refusal::not_found("secret", name))?;
        self.store.commit([Change::delete::<StoredSecret>(name)]);
        state.retire(old);
        Ok(updated)
    }

    /// For attaching to an outbound call, and nothing else.
    pub(crate) fn reveal(&self, name: &str) -> Refused<Secret> {
        self.state.read().current.get(name).map(|(value, _)| value.clone()).ok_or_else(|| {
            Refusal::new(Code::CredentialUnavailable, format!("the secret `{name}` is not set"))
                .next_step(format!("the gateway's operator sets it with `keyleash secret set {name}`"))
        })
    }

    /// Masks every secret that cannot be mistaken for something else.
    pub(super) fn scrubber(&self) -> Scrubber {
        let state = self.state.read();
        let values = state.current.values().map(|(value, _)| value).chain(&state.retired);
        Scrubber::new(values.map(|value| value.as_slice()).filter(|value| is_unmistakable(value)))
    }
}

pub(super) fn is_unmistakable(secret: &[u8]) -> bool {
    secret.len() >= UNMISTAKABLE_BYTES
}

impl State {
    fn retire(&mut self, secret: Secret) {
        self.retired.push_front(secret);
        self.retired.truncate(RETIRED_KEPT);
    }
}
