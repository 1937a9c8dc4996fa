//! The thread that follows the log, and so keeps this node's lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use keyleash_sdk::NodeInfo;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::link::{Link, NOTHING};
use super::row::SealedRow;
use super::{Cluster, LEASE, LEASE_IN_REDIS_MS};
use crate::store::{Record, Store, Table};

const BEAT_MS: u64 = 200;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CHORES_EVERY: Duration = Duration::from_secs(1);
const FORGET_EVERY: Duration = Duration::from_secs(600);
/// How long a new epoch waits for every node on the roster to bring what it knows.
const MUSTER_MS: u64 = 5000;
/// A node that has had no lease for this long is taken off the roster.
const ABSENT_MS: i64 = 10_000;

/// The gateway's side of being a node.
pub trait Member: Send + 'static {
    fn policy(&self) -> String;
    /// Called on one node when Redis may have lost writes, before any node serves again. Unless `is_complete`, a
    /// node is missing that may alone know of a kill.
    fn recover(&self, is_complete: bool);
    fn see_nodes(&mut self, nodes: &[NodeInfo]);
}

/// The nodes that may have acknowledged a change. A node's going is itself a change, so whoever has seen
/// that has also seen all that the node knew.
#[derive(Serialize, Deserialize)]
struct OnRoster {}

impl Record for OnRoster {
    const TABLE: &'static str = "roster";
}

pub struct Following {
    is_leaving: Arc<AtomicBool>,
    left: oneshot::Receiver<()>,
}

struct Follow<M> {
    cluster: Arc<Cluster>,
    store: Store,
    roster: Table<OnRoster>,
    member: M,
    runtime: Handle,
    is_leaving: Arc<AtomicBool>,
    is_cut_off: bool,
    forgot: Instant,
}

impl Following {
    pub fn start(cluster: Arc<Cluster>, store: &Store, member: impl Member) -> anyhow::Result<Self> {
        let (is_leaving, (has_left, left)) = (Arc::new(AtomicBool::new(false)), oneshot::channel());
        let mut follow = Follow {
            roster: Table::open(store)?,
            store: store.clone(),
            runtime: Handle::current(),
            is_leaving: is_leaving.clone(),
            is_cut_off: false,
            forgot: Instant::now(),
            cluster,
            member,
        };
        std::thread::Builder::new().name("cluster".to_owned()).spawn(move || {
            let runtime = follow.runtime.clone();
            let _inside = runtime.enter();
            follow.run();
            has_left.send(()).ok();
        })?;
        Ok(Self { is_leaving, left })
    }

    /// Gives up the lease, so that nobody waits for this node.
    pub async fn leave(self) {
        self.is_leaving.store(true, Ordering::SeqCst);
        tokio::time::timeout(2 * LEASE, self.left).await.ok();
    }
}

impl<M: Member> Follow<M> {
    fn run(&mut self) {
        while !self.is_leaving.load(Ordering::SeqCst) {
            let Err(error) = self.follow() else { continue };
            self.cluster.epoch.lock().take();
            // So that it takes up the leader's work afresh, with all that it has missed.
            self.cluster.is_leader.store(false, Ordering::Relaxed);
            self.member.see_nodes(&[]);
            if !std::mem::replace(&mut self.is_cut_off, true) {
                tracing::error!("cut off from {}: {error:#}", self.cluster.address);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        self.cluster.lease_end.store(0, Ordering::SeqCst);
        if self.cluster.call::<()>("leave", &self.cluster.node).is_ok() {
            self.roster.write().remove(&self.cluster.node);
            self.flush().ok();
        }
    }

    /// One connection, until it fails or the node leaves.
    fn follow(&mut self) -> anyhow::Result<()> {
        let cluster = self.cluster.clone();
        let master = cluster.address.master()?;
        let mut link = Link::fresh(cluster.address.connect_to(master.clone())?);
        let mut applied = cluster.merge(&mut link)?;
        // A flush looks at the last commit, which may be one that the merge has just made good.
        self.store.commit([]);
        let mut chores_done: Option<Instant> = None;
        while !self.is_leaving.load(Ordering::SeqCst) {
            ensure!(cluster.is_linked(), "a change was not sent");
            let is_listed = self.roster.read().contains_key(&cluster.node);
            let about = format!("{} {}", env!("CARGO_PKG_VERSION"), self.member.policy());
            // Counted from before the request, so that it ends here no later than it does in Redis.
            let lease_end = cluster.started.elapsed() + LEASE;
            let ((tail, last, rows), is_settled, age_ms, merged): ((u64, u64, _), bool, u64, Vec<String>) =
                link.call("beat", (&cluster.node, applied, LEASE_IN_REDIS_MS * u64::from(is_listed), about))?;
            cluster.take_in(SealedRow::parse_all(rows)?)?;
            if is_settled && is_listed && last == tail {
                cluster.lease_end.store(lease_end.as_millis() as u64, Ordering::SeqCst);
                if std::mem::take(&mut self.is_cut_off) {
                    tracing::info!("current with {} again", cluster.address);
                }
            }
            if std::mem::replace(&mut applied, last) != last {
                // Say so at once: a writer waits for it.
            } else if !is_settled {
                cluster.lease_end.store(0, Ordering::SeqCst);
                self.muster(&merged, age_ms)?;
            } else if !is_listed {
                self.roster.write().put(&cluster.node, OnRoster {});
                self.flush()?;
            } else if chores_done.is_none_or(|done| done.elapsed() > CHORES_EVERY) {
                ensure!(cluster.address.master()? == master, "Sentinel names another master");
                self.chores(&mut link)?;
                chores_done = Some(Instant::now());
            } else {
                link.wait_for_log(applied, BEAT_MS)?;
            }
        }
        Ok(())
    }

    /// Nobody serves in a new epoch until all have merged, or the missing have been waited for.
    fn muster(&self, merged: &[String], age_ms: u64) -> anyhow::Result<()> {
        let is_complete = self.roster.read().keys().all(|node| merged.contains(node));
        let may_settle = (is_complete || age_ms > MUSTER_MS)
            && self.cluster.call::<bool>("lock", ("muster", &self.cluster.node, MUSTER_MS))?;
        if !may_settle {
            std::thread::sleep(Duration::from_millis(20));
            return Ok(());
        }
        self.member.recover(is_complete);
        self.roster.write().remove_where(|node, _| !merged.iter().any(|merged| merged == node));
        self.flush()?;
        self.cluster.call("settle", NOTHING)
    }

    fn chores(&mut self, link: &mut Link) -> anyhow::Result<()> {
        let (nodes, own) = (link.nodes()?, &self.cluster.node);
        let is_leader = nodes.iter().find(|node| node.is_serving()).is_some_and(|first| first.name == *own);
        self.cluster.is_leader.store(is_leader, Ordering::Relaxed);
        self.member.see_nodes(&nodes);
        for node in nodes.iter().filter(|node| is_leader && node.lease_ms < -ABSENT_MS) {
            self.roster.write().remove(&node.name);
            link.call::<()>("leave", &node.name)?;
        }
        if self.forgot.elapsed() > FORGET_EVERY {
            self.forgot = Instant::now();
            self.cluster.forget_old()?;
        }
        Ok(())
    }

    fn flush(&self) -> anyhow::Result<()> {
        Ok(self.runtime.block_on(self.store.flush().durable())?)
    }
}
