//! Which store a home uses, and taking its records out or putting others in.

use anyhow::bail;
use keyleash_policy::Policy;

use super::cluster::{Joining, Mirror};
use super::sqlite::Sqlite;
use super::{MasterKey, Plain, Store};
use crate::home::Home;

const STORE_VARIABLE: &str = "KEYLEASH_STORE";

pub enum Place {
    Embedded,
    Redis(String),
}

pub struct Stores {
    /// What every node has.
    pub shared: Store,
    /// For tables that belong to this home. With the embedded store it is the same one.
    pub local: Store,
}

impl Place {
    pub fn of(policy: &Policy, home: &Home) -> anyhow::Result<Self> {
        let named = std::env::var(STORE_VARIABLE).ok().filter(|url| !url.is_empty());
        match named.or_else(|| policy.server().store.clone()) {
            Some(url) => Ok(Self::Redis(url)),
            // What the embedded store holds is from before, and knows nothing of kills since.
            None if Mirror::of_member(&home.mirror_file())?.is_some() => bail!(
                "this home is a node of a cluster, but neither the policy nor {STORE_VARIABLE} names a store; \
                 to leave the cluster, see the runbook"
            ),
            None => Ok(Self::Embedded),
        }
    }

    pub fn open(&self, home: &Home, key: &MasterKey) -> anyhow::Result<Stores> {
        let mut embedded = Sqlite::open(&home.store_file())?;
        let Self::Redis(url) = self else {
            let store = Store::new(embedded)?;
            return Ok(Stores { shared: store.clone(), local: store });
        };
        let mut records = embedded.records()?;
        let lasting = || records.iter().filter(|record| record.is_lasting()).cloned().collect();
        let cluster = Joining::new(url.parse()?, key.clone(), &home.mirror_file())?.join(lasting)?;
        // A kill in the cluster would never reach a token that was left here.
        if records.extract_if(.., |record| super::is_volatile(&record.table)).count() > 0 {
            embedded.replace(&records)?;
        }
        Ok(Stores { shared: Store::shared(cluster)?, local: Store::new(embedded)? })
    }

    /// What a backup holds, as this node has it. Safe beside a running gateway.
    pub fn lasting_records(home: &Home) -> anyhow::Result<Vec<Plain>> {
        let mut records = match Mirror::of_member(&home.mirror_file())? {
            Some(mirror) => mirror.records("")?,
            None => Sqlite::open(&home.store_file())?.records()?,
        };
        records.retain(Plain::is_lasting);
        Ok(records)
    }

    /// All else that was shared is gone, and with it every token. The caller has the home's lock.
    pub fn replace(&self, home: &Home, key: &MasterKey, mut records: Vec<Plain>) -> anyhow::Result<()> {
        if let Self::Redis(url) = self {
            return Joining::new(url.parse()?, key.clone(), &home.mirror_file())?.replace(records);
        }
        let mut embedded = Sqlite::open(&home.store_file())?;
        records.extend(embedded.records()?.into_iter().filter(Plain::is_own));
        embedded.replace(&records)
    }
}
