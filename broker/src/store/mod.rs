//! What must outlive the process. Memory is what calls read; the store is read once, at the start.

mod counters;
mod group_commit;
mod sealing;
pub mod sqlite;
mod table;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use group_commit::{Batch, Commit, GroupCommit};
use parking_lot::Mutex;
pub use sealing::{MasterKey, Sealed};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::counters::{Counter, Counters, LARGEST_COUNT, Reservation, Wanted};
pub use self::table::Table;
use crate::refusal::Refused;

/// A kind of stored value.
pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TABLE: &'static str;
}

pub struct Change {
    pub table: &'static str,
    pub id: String,
    /// JSON, or none to delete.
    pub value: Option<String>,
}

pub trait Backend: Send + 'static {
    /// Every id and value of a table.
    fn load(&mut self, table: &str) -> anyhow::Result<Vec<(String, String)>>;
    /// Applies all or none, in order, and returns once that is durable.
    fn apply(&mut self, changes: &[Change]) -> anyhow::Result<()>;
    /// Adds to each counter what [`Wanted::grant`] gives, atomically and durably. One reservation for each.
    fn reserve(&mut self, wanted: &[Wanted]) -> anyhow::Result<Vec<Reservation>>;
    /// Takes unused amounts off their counters, though never below zero.
    fn give_back(&mut self, unused: &[(Arc<Counter>, u64)]) -> anyhow::Result<()>;
    /// Drops the counters of these owners, and any that have expired.
    fn forget_counters(&mut self, owners: &[String]) -> anyhow::Result<()>;
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<Mutex<dyn Backend>>,
    writer: Arc<GroupCommit<Vec<Change>>>,
    pub counters: Counters,
}

impl Store {
    pub fn new(backend: impl Backend) -> anyhow::Result<Self> {
        let backend: Arc<Mutex<dyn Backend>> = Arc::new(Mutex::new(backend));
        let shared = backend.clone();
        let write = move |changes: &Vec<Change>| shared.lock().apply(changes);
        let counters = Counters::start(backend.clone())?;
        Ok(Self { backend, counters, writer: GroupCommit::start("store", Vec::new(), write)? })
    }

    pub fn load<R: Record>(&self) -> anyhow::Result<Vec<(String, R)>> {
        let parse = |(id, value): (String, String)| {
            let record =
                serde_json::from_str(&value).with_context(|| format!("`{id}` in {} is damaged", R::TABLE))?;
            Ok((id, record))
        };
        self.backend.lock().load(R::TABLE)?.into_iter().map(parse).collect()
    }

    /// Call it under the lock that guards the same change in memory, so that both see one order.
    pub fn commit(&self, changes: impl IntoIterator<Item = Change>) -> Commit {
        self.writer.push(Duration::ZERO, |batch| batch.extend(changes));
        self.writer.flush()
    }

    /// All that was committed so far.
    pub fn flush(&self) -> Commit {
        self.writer.flush()
    }

    /// Check it before a change that gives something. One that takes away goes ahead regardless.
    pub fn writable(&self) -> Refused<()> {
        self.writer.writable()
    }
}

impl Change {
    pub fn put<R: Record>(id: &str, record: &R) -> Self {
        // Records are plain data and always serialise; were one not to, forgetting it denies.
        Self { table: R::TABLE, id: id.to_owned(), value: serde_json::to_string(record).ok() }
    }

    pub fn delete<R: Record>(id: &str) -> Self {
        Self { table: R::TABLE, id: id.to_owned(), value: None }
    }
}

impl Batch for Vec<Change> {
    fn successor(&self) -> Self {
        Vec::new()
    }
}
