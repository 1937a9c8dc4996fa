//! The gateway's own private keys, and their rotation.

use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::signature::Ed25519KeyPair;
use jiff::Timestamp;
use keyleash_sdk::{Code, Role, Rotate, User};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::Broker;
use crate::audit::Subject;
use crate::gateway::Ca;
use crate::identities::require_any;
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::{Change, MasterKey, Plain, Record, Sealed, Store, Table};
use crate::tokens::{Signer, SigningKeys};

const SIGNING: &str = "tokens";
const FORMER_SIGNING: &str = "tokens_before";
const CA: &str = "ca";
/// Seconds. No JWT lives longer.
const FORMER_KEY_LIFE: i64 = 3600;

pub struct Keys {
    pub(super) table: Table<Key>,
    master_key: MasterKey,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Key {
    sealed: Sealed,
    since: Timestamp,
}

impl Record for Key {
    const TABLE: &'static str = "keys";
}

/// Each node signs its own audit chain.
#[derive(Serialize, Deserialize)]
struct NodeKey(Sealed);

impl Record for NodeKey {
    const TABLE: &'static str = "node_keys";
}

pub async fn audit_key(local: &Store, master_key: &MasterKey) -> anyhow::Result<Ed25519KeyPair> {
    let seed = match local.load()?.pop() {
        Some((name, NodeKey(sealed))) => master_key.open::<NodeKey>(&name, &sealed)?,
        None => {
            let seed = Zeroizing::new(random::bytes::<32>().to_vec());
            local
                .commit([Change::put("audit", &NodeKey(master_key.seal::<NodeKey>("audit", &seed)?))])
                .durable()
                .await?;
            seed
        }
    };
    Ok(Ed25519KeyPair::from_seed_unchecked(&seed)?)
}

impl Keys {
    /// Makes those that are missing.
    pub fn open(store: &Store, master_key: MasterKey) -> anyhow::Result<Self> {
        let this = Self { table: Table::open(store)?, master_key };
        if this.get(SIGNING)?.is_none() {
            this.put(SIGNING, &Zeroizing::new(Signer::generate()?))?;
        }
        if this.get(CA)?.is_none() {
            this.put(CA, &Zeroizing::new(Ca::generate()?))?;
        }
        Ok(this)
    }

    pub fn signing(&self) -> anyhow::Result<SigningKeys> {
        let (current, _) = self.get(SIGNING)?.context("the store has no signing key")?;
        let former = self.get(FORMER_SIGNING)?;
        SigningKeys::new(
            &current,
            former.as_ref().map(|(key, since)| (key.as_slice(), since.as_second() + FORMER_KEY_LIFE)),
        )
    }

    pub fn ca(&self) -> anyhow::Result<Ca> {
        Ca::new(&self.get(CA)?.context("the store has no CA")?.0)
    }

    fn rotate(&self, rotate: Rotate) -> anyhow::Result<()> {
        let Rotate::SigningKey { now } = rotate else {
            return self.put(CA, &Zeroizing::new(Ca::generate()?));
        };
        match self.get(SIGNING)?.filter(|_| !now) {
            Some((current, _)) => self.put(FORMER_SIGNING, &current)?,
            None => drop(self.table.write().remove(FORMER_SIGNING)),
        }
        self.put(SIGNING, &Zeroizing::new(Signer::generate()?))
    }

    fn get(&self, name: &str) -> anyhow::Result<Option<(Zeroizing<Vec<u8>>, Timestamp)>> {
        self.table
            .read()
            .get(name)
            .map(|key| Ok((self.master_key.open::<Key>(name, &key.sealed)?, key.since)))
            .transpose()
    }

    fn put(&self, name: &str, value: &[u8]) -> anyhow::Result<()> {
        self.table
            .write()
            .put(name, Key { sealed: self.master_key.seal::<Key>(name, value)?, since: Timestamp::now() });
        Ok(())
    }
}

impl Broker {
    pub fn ca(&self) -> Arc<Ca> {
        self.ca.load_full()
    }

    pub async fn rotate(&self, user: &User, rotate: Rotate) -> Refused<()> {
        require_any(user, &[Role::Admin])?;
        self.writable()?;
        let rotated = self.keys.rotate(rotate).and_then(|()| self.install_keys());
        rotated.map_err(|error| {
            Refusal::new(Code::StoreUnavailable, format!("cannot make the new key: {error:#}"))
        })?;
        self.audit.record(&Subject::new("rotate").user(&user.name), &rotate);
        self.flush().await
    }

    pub(super) fn install_keys(&self) -> anyhow::Result<()> {
        self.tokens.install(self.keys.signing()?);
        self.ca.store(Arc::new(self.keys.ca()?));
        Ok(())
    }
}

/// Whether `record` is this home's audit key, and `master_key` opens it.
pub fn is_audit_key(record: &Plain, master_key: &MasterKey) -> bool {
    record.table == NodeKey::TABLE
        && serde_json::from_str(&record.value)
            .is_ok_and(|NodeKey(sealed)| master_key.open::<NodeKey>(&record.id, &sealed).is_ok())
}
