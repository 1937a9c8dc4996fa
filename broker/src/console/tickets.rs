//! Random tokens that stand for something until they expire. Only their digests are kept.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::random;
use crate::refusal::Refused;
use crate::store::{Record, Store, Table};

const LONGEST_TURN: Duration = Duration::from_secs(5);

pub trait Kind: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const TABLE: &'static str;
    const LIFE: SignedDuration;
    /// One more ends the holder's oldest.
    const MOST_HELD: usize;
}

pub struct Tickets<K> {
    store: Store,
    by_digest: Table<Ticket<K>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket<K> {
    /// A user's name, or empty before anyone has signed in.
    pub holder: String,
    pub issued: Timestamp,
    pub value: K,
}

impl<K: Kind> Record for Ticket<K> {
    const TABLE: &'static str = K::TABLE;
}

impl<K: Kind> Tickets<K> {
    pub fn open(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { store: store.clone(), by_digest: Table::open(store)? })
    }

    /// Returns once every node knows it. If the store fails, it still holds on this one.
    pub async fn issue(&self, holder: &str, value: K) -> String {
        let token = self.add(holder, value);
        self.store.flush().durable().await.ok();
        token
    }

    fn add(&self, holder: &str, value: K) -> String {
        let mut all = self.by_digest.write();
        let held = all.values().filter(|other| other.holder == holder).map(|other| other.issued);
        let surplus = if held.clone().count() >= K::MOST_HELD { held.min() } else { None };
        all.remove_where(|_, other| {
            !other.is_live() || (other.holder == holder && Some(other.issued) == surplus)
        });
        let token = random::key("klc");
        all.put(
            &random::key_digest(&token),
            Ticket { holder: holder.to_owned(), issued: Timestamp::now(), value },
        );
        token
    }

    pub fn get(&self, token: &str) -> Option<Ticket<K>> {
        self.by_digest.read().get(&random::key_digest(token)).cloned().filter(Ticket::is_live)
    }

    /// Of any number of callers, on any node, one gets it.
    pub async fn take(&self, token: &str) -> Refused<Option<Ticket<K>>> {
        if self.get(token).is_none() {
            return Ok(None);
        }
        let turn = self.store.turn(&format!("tickets/{}", random::key_digest(token)), LONGEST_TURN).await?;
        let ticket = self.end(token);
        turn.finish().await.map(|()| ticket)
    }

    pub fn end(&self, token: &str) -> Option<Ticket<K>> {
        self.by_digest.write().remove(&random::key_digest(token))
    }

    pub fn end_where(&self, ends: impl Fn(&Ticket<K>) -> bool) {
        self.by_digest.write().remove_where(|_, ticket| ends(ticket));
    }
}

impl<K: Kind> Ticket<K> {
    fn is_live(&self) -> bool {
        Timestamp::now().duration_since(self.issued) < K::LIFE
    }
}

#[cfg(test)]
#[path = "tickets_tests.rs"]
mod tests;
