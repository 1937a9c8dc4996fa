//! Several nodes as one gateway.
//!
//! Every node keeps all shared records in memory and in a [`Mirror`] of its own. Redis carries changes between
//! them in one ordered log, but is not trusted to remember: records have versions, so whatever Redis loses
//! the nodes merge back. A node serves only under a lease, and a commit is complete once every other node has
//! applied it or lost that lease.

mod address;
mod backend;
mod follow;
mod link;
mod merge;
mod mirror;
mod row;
mod turn;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use keyleash_sdk::{Code, NodeInfo};
use parking_lot::Mutex;
use redis::{FromRedisValue, ToRedisArgs};

pub use self::address::Address;
pub use self::follow::{Following, Member};
use self::link::Link;
pub use self::merge::Joining;
pub use self::mirror::Mirror;
use self::row::Row;
pub use self::row::Version;
pub use self::turn::Turn;
use super::{Change, MasterKey};
use crate::refusal::{Refusal, Refused};

/// How long a node serves without confirming that it is current.
const LEASE: Duration = Duration::from_secs(2);
/// What the others wait, which leaves the node time to end its streams.
const LEASE_IN_REDIS_MS: u64 = 2300;
/// The lease of a single command, which follows no log.
const VISITING: u64 = u64::MAX;
/// Lua takes only so many values in one call.
const ROWS_IN_A_CALL: usize = 1000;

/// Takes another node's changes to one table: ids and values, or none for a deletion.
pub type Follower = Box<dyn Fn(&mut dyn Iterator<Item = (String, Option<String>)>) + Send>;

pub struct Cluster {
    pub node: String,
    id: String,
    writer: u32,
    address: Address,
    key: MasterKey,
    mirror: Mutex<Mirror>,
    /// Of what is in memory, which the mirror trails.
    versions: Mutex<HashMap<String, Version>>,
    followers: Mutex<Vec<(&'static str, Follower)>>,
    /// The epoch into which this node has merged its mirror. Until then it sends no change.
    epoch: Mutex<Option<String>>,
    link: Mutex<Option<Link>>,
    started: Instant,
    /// Milliseconds after `started`.
    lease_end: AtomicU64,
    is_leader: AtomicBool,
}

impl Cluster {
    pub fn check_current(&self) -> Refused<()> {
        if self.lease_left().is_zero() { Err(not_current()) } else { Ok(()) }
    }

    pub fn lease_left(&self) -> Duration {
        Duration::from_millis(self.lease_end.load(Ordering::SeqCst)).saturating_sub(self.started.elapsed())
    }

    /// For one command, which serves no agent and so needs no lease.
    pub fn visit(&self) {
        if self.is_linked() {
            self.lease_end.store(VISITING, Ordering::SeqCst);
        }
    }

    pub fn key(&self) -> &MasterKey {
        &self.key
    }

    pub fn is_linked(&self) -> bool {
        self.epoch.lock().is_some()
    }

    pub fn is_leader(&self) -> bool {
        self.is_leader.load(Ordering::Relaxed) && self.check_current().is_ok()
    }

    /// Blocks.
    pub fn nodes(&self) -> anyhow::Result<Vec<NodeInfo>> {
        self.with_link(Link::nodes)
    }

    /// Runs one of the operations in `store.lua`. Blocks.
    pub fn call<T: FromRedisValue>(&self, operation: &str, arguments: impl ToRedisArgs) -> anyhow::Result<T> {
        self.with_link(|link| link.call(operation, arguments))
    }

    fn with_link<T>(&self, call: impl FnOnce(&mut Link) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut slot = self.link.lock();
        let epoch = self.epoch.lock().clone().context("this node is cut off from Redis")?;
        let mut link = match slot.take().filter(|link| link.epoch == epoch) {
            Some(link) => link,
            None => Link::new(self.address.connect()?, epoch),
        };
        // After an error a reply may yet be on its way, so the connection is dropped.
        let reply = call(&mut link)?;
        *slot = Some(link);
        Ok(reply)
    }

    /// Gives a change its version. The caller holds the lock of the same record in memory.
    pub(super) fn stamp(&self, change: &mut Change) {
        let (mut versions, key) = (self.versions.lock(), change.key());
        change.version = Version::after(versions.get(&key).copied(), change.version.rank, self.writer);
        versions.entry(key).and_modify(|known| *known = change.version.max(*known)).or_insert(change.version);
    }

    /// Lets `follower` see every change that `load` has not.
    pub(super) fn follow<T>(&self, table: &'static str, load: impl FnOnce() -> T, follower: Follower) -> T {
        let mut followers = self.followers.lock();
        followers.push((table, follower));
        load()
    }

    /// Returns the end of the log.
    fn push(&self, rows: &[Row]) -> anyhow::Result<u64> {
        let put = |rows: &[Row]| self.call("put", seal_all(rows, &self.key)?);
        let mut parts = rows.chunks(ROWS_IN_A_CALL);
        let first = put(parts.next().unwrap_or_default())?;
        parts.try_fold(first, |_, part| put(part))
    }
}

fn seal_all(rows: &[Row], key: &MasterKey) -> anyhow::Result<Vec<Vec<u8>>> {
    Ok(rows.iter().map(|row| row.seal(key)).collect::<anyhow::Result<Vec<_>>>()?.into_flattened())
}

pub fn not_current() -> Refusal {
    Refusal::new(Code::StoreUnavailable, "this node cannot confirm with Redis that it is current")
        .retry_after(1)
}

/// Runs a call to Redis off the threads that serve.
pub async fn blocking<T: Send + 'static>(
    cluster: &Arc<Cluster>,
    call: impl FnOnce(&Cluster) -> anyhow::Result<T> + Send + 'static,
) -> Refused<T> {
    let cluster = cluster.clone();
    let result = tokio::task::spawn_blocking(move || call(&cluster)).await;
    result.ok().and_then(Result::ok).ok_or_else(not_current)
}
