//! What must outlive the process. Memory is what calls read; the store is read once, at the start, and in a
//! cluster followed from then on.

pub mod cluster;
mod counters;
mod group_commit;
mod place;
mod record;
mod sealing;
pub mod sqlite;
mod table;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;

use self::cluster::Cluster;
pub use self::counters::{Counter, Counters, LARGEST_COUNT, Reservation, Wanted};
pub use self::group_commit::{Batch, Commit, GroupCommit, Reach};
pub use self::place::{Place, Stores};
pub use self::record::{Change, FINAL_RANK, Plain, Record, is_volatile};
pub use self::sealing::{MasterKey, Sealed};
pub use self::table::Table;
use crate::refusal::Refused;

pub trait Backend: Send + 'static {
    /// Every id and value of a table.
    fn load(&mut self, table: &str) -> anyhow::Result<Vec<(String, String)>>;
    /// Applies all or none, in order, and returns once that is durable.
    fn apply(&mut self, changes: &[Change]) -> anyhow::Result<Reach>;
    /// Adds to each counter what [`Wanted::grant`] gives, atomically and durably. One reservation for each.
    fn reserve(&mut self, wanted: &[Wanted]) -> anyhow::Result<Vec<Reservation>>;
    /// Takes unused amounts off their counters, though never below zero.
    fn give_back(&mut self, unused: &[(Arc<Counter>, u64)]) -> anyhow::Result<()>;
    /// Drops the counters of these owners, and any that have expired.
    fn forget_counters(&mut self, owners: &[String]) -> anyhow::Result<()>;
}

/// Another node's changes to a table: ids, each with its record or with none for a deletion.
pub type Changes<'a, R> = &'a mut dyn Iterator<Item = (String, Option<R>)>;

#[derive(Clone)]
pub struct Store {
    backend: Arc<Mutex<dyn Backend>>,
    writer: Arc<GroupCommit<Vec<Change>>>,
    pub counters: Counters,
    cluster: Option<Arc<Cluster>>,
}

impl Store {
    pub fn new(backend: impl Backend) -> anyhow::Result<Self> {
        let backend: Arc<Mutex<dyn Backend>> = Arc::new(Mutex::new(backend));
        let shared = backend.clone();
        let write = move |changes: &Vec<Change>| shared.lock().apply(changes);
        let counters = Counters::start(backend.clone())?;
        Ok(Self { backend, counters, writer: GroupCommit::start("store", Vec::new(), write)?, cluster: None })
    }

    pub fn shared(cluster: Arc<Cluster>) -> anyhow::Result<Self> {
        Ok(Self { cluster: Some(cluster.clone()), ..Self::new(cluster)? })
    }

    pub fn load<R: Record>(&self) -> anyhow::Result<Vec<(String, R)>> {
        let parse = |(id, value): (String, String)| {
            let record =
                serde_json::from_str(&value).with_context(|| format!("`{id}` in {} is damaged", R::TABLE))?;
            Ok((id, record))
        };
        self.backend.lock().load(R::TABLE)?.into_iter().map(parse).collect()
    }

    /// Hands `follower` what other nodes change, tables in the order of these calls. It must take the lock
    /// that guards the records in memory before it takes the first change.
    pub fn follow<R: Record>(&self, follower: impl Fn(Changes<'_, R>) + Send + 'static) {
        self.follow_after(|| (), follower);
    }

    /// Call it under the lock that guards the same change in memory, so that both see one order.
    pub fn commit(&self, changes: impl IntoIterator<Item = Change>) -> Commit {
        let stamp = |mut change| {
            self.cluster.iter().for_each(|cluster| cluster.stamp(&mut change));
            change
        };
        self.writer.push(Duration::ZERO, |batch| batch.extend(changes.into_iter().map(stamp)));
        self.writer.flush()
    }

    /// All that was committed so far.
    pub fn flush(&self) -> Commit {
        self.writer.flush()
    }

    /// Check it before a change that gives something. One that takes away goes ahead regardless.
    pub fn writable(&self) -> Refused<()> {
        self.writer.writable().and_then(|()| self.check_current())
    }

    /// Whether memory is known to hold all that other nodes have committed.
    pub fn check_current(&self) -> Refused<()> {
        self.cluster.as_ref().map_or(Ok(()), |cluster| cluster.check_current())
    }

    /// Whether this is the node for work that only one should do.
    pub fn is_leader(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.is_leader())
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    /// No change falls between `load` and the following.
    fn follow_after<R: Record, T>(
        &self,
        load: impl FnOnce() -> T,
        follower: impl Fn(Changes<'_, R>) + Send + 'static,
    ) -> T {
        let Some(cluster) = &self.cluster else { return load() };
        // What this node cannot read it forgets, and so denies.
        let parse = |(id, value): (String, Option<String>)| {
            (id, value.and_then(|value| serde_json::from_str(&value).ok()))
        };
        cluster.follow(R::TABLE, load, Box::new(move |changes| follower(&mut changes.map(parse))))
    }
}

impl Batch for Vec<Change> {
    fn successor(&self) -> Self {
        Vec::new()
    }
}
