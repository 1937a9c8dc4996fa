//! Joining a cluster, and bringing a node's mirror and Redis to the same state.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, bail, ensure};

use super::link::{Found, Link};
use super::mirror::Mirror;
use super::row::{Row, SealedRow, Version};
use super::{Address, Cluster, ROWS_IN_A_CALL, VISITING, seal_all};
use crate::random;
use crate::store::{FINAL_RANK, MasterKey, Plain, is_volatile};

/// A node that has not yet found its cluster.
pub struct Joining {
    address: Address,
    key: MasterKey,
    mirror: Mirror,
}

impl Joining {
    pub fn new(address: Address, key: MasterKey, mirror_file: &Path) -> anyhow::Result<Self> {
        Ok(Self { address, key, mirror: Mirror::open(mirror_file)? })
    }

    /// The first node seeds an empty Redis from `own`; later ones adopt what is there. A node that has been in
    /// the cluster before starts from its mirror when Redis is away, and serves once that is back.
    pub fn join(mut self, own: impl FnOnce() -> Vec<Plain>) -> anyhow::Result<Arc<Cluster>> {
        let known = self.mirror.own("cluster")?;
        let mut link = match self.address.connect() {
            Ok(connection) => Link::fresh(connection),
            Err(_) if known.is_some() => return self.finish(),
            Err(error) => return Err(error.context(format!("cannot reach {}", self.address))),
        };
        let place = self.address.to_string();
        let found = match link.join(known.as_deref()).with_context(|| place.clone())? {
            Some(found) => found,
            None => {
                self.seed(&mut link, false, own())?;
                link.join(None)?.context("Redis was emptied just now")?
            }
        };
        if known.as_ref() != Some(&found.cluster) {
            ensure!(known.is_none_or(|known| found.replaces.contains(&known)), "{place} {ANOTHER_CLUSTER}");
            let rows = snapshot(&mut link, found.tail)?.0.into_values().map(|row| row.open(&self.key));
            self.mirror.replace(&found.cluster, &rows.collect::<anyhow::Result<Vec<_>>>()?)?;
        }
        let cluster = self.finish()?;
        cluster.merge(&mut link).context(place)?;
        Ok(cluster)
    }

    /// Puts `records` in place of whatever Redis holds. Other nodes adopt them at their next start.
    pub fn replace(mut self, records: Vec<Plain>) -> anyhow::Result<()> {
        let mut link =
            Link::fresh(self.address.connect().with_context(|| format!("cannot reach {}", self.address))?);
        if link.join(self.mirror.own("cluster")?.as_deref())?.is_some()
            && let Some(node) = link.nodes()?.iter().find(|node| node.is_serving())
        {
            bail!("the node {} is serving; stop every node first", node.name);
        }
        let (cluster, rows) = self.seed(&mut link, true, records)?;
        self.mirror.replace(&cluster, &rows)
    }

    fn seed(
        &self,
        link: &mut Link,
        replace: bool,
        records: Vec<Plain>,
    ) -> anyhow::Result<(String, Vec<Row>)> {
        let row = |Plain { table, id, value }| Row {
            key: format!("{table}/{id}"),
            version: Version::after(None, 0, 0),
            value: Some(value),
        };
        let (cluster, rows) = (random::id("cluster"), records.into_iter().map(row).collect::<Vec<_>>());
        link.seed(&cluster, replace, &seal_all(&rows, &self.key)?)?;
        Ok((cluster, rows))
    }

    fn finish(self) -> anyhow::Result<Arc<Cluster>> {
        let Self { address, key, mirror } = self;
        let node = mirror.own("node")?.unwrap_or_else(new_node_name);
        mirror.set_own("node", &node)?;
        let versions: HashMap<_, _> =
            mirror.rows("")?.into_iter().map(|row| (row.key, row.version)).collect();
        Ok(Arc::new(Cluster {
            id: mirror.own("cluster")?.context("this node has no cluster")?,
            writer: u32::from_be_bytes(random::bytes()),
            mirror: mirror.into(),
            versions: versions.into(),
            followers: Default::default(),
            epoch: Default::default(),
            link: Default::default(),
            started: Instant::now(),
            lease_end: 0.into(),
            is_leader: false.into(),
            node,
            address,
            key,
        }))
    }
}

const ANOTHER_CLUSTER: &str =
    "holds another cluster than this node's; to join it, move cluster.db out of this home";

impl Cluster {
    /// Takes what Redis has that is newer, and gives it what it lacks. Returns how far that is in the log.
    pub(super) fn merge(&self, link: &mut Link) -> anyhow::Result<u64> {
        self.epoch.lock().take();
        let Found { cluster, is_settled, tail, .. } = link.join(Some(&self.id))?.context("it is empty")?;
        ensure!(cluster == self.id, "it {ANOTHER_CLUSTER}, or after a restore, restart this node");
        let (remote, applied) = snapshot(link, tail)?;
        let theirs: HashMap<String, Version> =
            remote.values().map(|row| (row.key.clone(), row.version)).collect();
        self.take_in(remote.into_values().collect())?;

        let mut newer = {
            // From here on the writer sends its own batches, so none falls between.
            let mirror = self.mirror.lock();
            *self.epoch.lock() = Some(link.epoch.clone());
            mirror.rows("")?
        };
        newer.retain(|row| theirs.get(&row.key) < Some(&row.version));
        // The others have gone on without these, and may have killed or removed them since.
        let is_stale = |row: &&mut Row| {
            is_settled
                && row.value.is_some()
                && !theirs.contains_key(&row.key)
                && (is_volatile(row.table_and_id().0) || row.is_old())
        };
        let mut dropped = Vec::new();
        for row in newer.iter_mut().filter(is_stale) {
            let rank = if is_volatile(row.table_and_id().0) { FINAL_RANK } else { row.version.rank };
            (row.version, row.value) = (Version::after(Some(row.version), rank, self.writer), None);
            dropped.push(row.clone());
        }
        self.dispatch(dropped)?;
        // A token that arrives ahead of its task or its parent is taken for an orphan.
        newer.sort_by_cached_key(depth);
        self.push(&newer).inspect_err(|_| drop(self.epoch.lock().take()))?;
        Ok(applied)
    }

    /// Gives a single command what a node under a lease has already: all that was committed so far.
    pub(super) fn catch_up(&self) -> anyhow::Result<()> {
        if self.lease_end.load(Ordering::SeqCst) != VISITING {
            return Ok(());
        }
        let tail = self.push(&[])?;
        let (rows, _) = self.with_link(|link| snapshot(link, tail))?;
        self.take_in(rows.into_values().collect())
    }

    pub(super) fn take_in(&self, mut rows: Vec<SealedRow>) -> anyhow::Result<()> {
        let versions = self.versions.lock();
        rows.retain(|row| versions.get(&row.key) < Some(&row.version));
        drop(versions);
        self.dispatch(rows.into_iter().map(|row| row.open(&self.key)).collect::<anyhow::Result<_>>()?)
    }

    /// Tombstones that have done their work.
    pub(super) fn forget_old(&self) -> anyhow::Result<()> {
        let mut old = self.mirror.lock().tombstones()?;
        old.retain(Row::is_old);
        for rows in old.chunks(ROWS_IN_A_CALL) {
            self.call::<()>(
                "forget",
                rows.iter().flat_map(|row| [row.key.clone(), row.version.to_string()]).collect::<Vec<_>>(),
            )?;
            self.mirror.lock().forget(rows)?;
            let mut versions = self.versions.lock();
            for row in rows {
                if versions.get(&row.key) == Some(&row.version) {
                    versions.remove(&row.key);
                }
            }
        }
        Ok(())
    }

    /// To the disk, then table by table to whoever keeps them in memory.
    fn dispatch(&self, rows: Vec<Row>) -> anyhow::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let followers = self.followers.lock();
        self.mirror.lock().write(&rows)?;
        let mut by_table: HashMap<String, Vec<Row>> = HashMap::new();
        rows.into_iter()
            .for_each(|row| by_table.entry(row.table_and_id().0.to_owned()).or_default().push(row));
        // Lazily, so that a row is compared with this node's own changes under the follower's lock.
        let accept = |row: Row| {
            let mut versions = self.versions.lock();
            (versions.get(&row.key) < Some(&row.version)).then(|| {
                versions.insert(row.key.clone(), row.version);
                (row.table_and_id().1.to_owned(), row.value)
            })
        };
        for (table, follower) in followers.iter() {
            if let Some(rows) = by_table.get_mut(*table) {
                follower(&mut rows.drain(..).filter_map(accept));
            }
        }
        by_table.into_values().flatten().filter_map(accept).for_each(drop);
        Ok(())
    }
}

/// A scan is not a moment in time, so the log since `from` is laid over it.
fn snapshot(link: &mut Link, from: u64) -> anyhow::Result<(HashMap<String, SealedRow>, u64)> {
    let mut rows: HashMap<String, SealedRow> = HashMap::new();
    let mut add = |flat| {
        SealedRow::parse_all(flat)
            .map(|found| rows.extend(found.into_iter().map(|row| (row.key.clone(), row))))
    };
    let mut cursor = 0;
    loop {
        let (next, flat): (u64, _) = link.call("scan", cursor)?;
        add(flat)?;
        cursor = next;
        if cursor == 0 {
            break;
        }
    }
    let mut applied = from;
    loop {
        let (tail, last, flat): (u64, u64, _) = link.call("read", applied)?;
        add(flat)?;
        applied = last;
        if applied == tail {
            return Ok((rows, applied));
        }
    }
}

/// A token's, or none for any other row.
fn depth(row: &Row) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Nested {
        depth: u32,
    }
    Some(serde_json::from_str::<Nested>(row.value.as_deref()?).ok()?.depth)
}

fn new_node_name() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "node".to_owned());
    let host: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    format!("{host}-{}", hex::encode(random::bytes::<3>()))
}
