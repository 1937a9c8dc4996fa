//! The cluster's recent history: a bounded stream in Redis, to which each node adds what it has written.
//! It is for looking things up. The evidence is each node's own chain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use keyleash_sdk::{AuditPage, AuditQuery};
use rusqlite::{Connection, OpenFlags};

use super::Audit;
use super::database::{Counts, lines};
use super::filter::Filter;
use crate::refusal::Refused;
use crate::store::cluster::{Cluster, blocking};

const RECORDS_KEPT: u64 = 100_000;
const MINUTES_KEPT: i64 = 8 * 24 * 60;
const BINDING: &str = "redis/audit";
const COUNT_EVERY: Duration = Duration::from_secs(5);
/// More than this at once means load, under which the counts can wait.
const FEW_RECORDS: i64 = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Shared {
    pub cluster: Arc<Cluster>,
    /// Held while shipping, so that no record goes twice.
    reader: parking_lot::Mutex<Connection>,
    /// When the activity counts were last sent. Summing them costs more than the records do.
    counted: parking_lot::Mutex<Option<Instant>>,
}

impl Audit {
    /// Sends what is on disk, if Redis can be reached.
    pub async fn share(&self) {
        if let Some(shared) = &self.shared {
            shared.ship().await.ok();
        }
    }

    pub async fn keep_sharing(self) {
        let Some(shared) = &self.shared else { return };
        loop {
            let written = self.writer.next_write();
            // Also without a write, for the counts that a burst has left unsent.
            let written =
                async { tokio::time::timeout(COUNT_EVERY, written.durable()).await.unwrap_or(Ok(())) };
            if shared.ship().await.is_err() || written.await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

impl Shared {
    pub fn new(cluster: Arc<Cluster>, file: &std::path::Path) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            cluster,
            reader: Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?.into(),
            counted: Default::default(),
        }))
    }

    /// Redis remembers how far each node has come, so after a loss the nodes send their part again.
    pub async fn ship(self: &Arc<Self>) -> Refused<()> {
        let this = self.clone();
        blocking(&self.cluster, move |cluster| {
            let reader = this.reader.lock();
            let last: i64 =
                reader.query_row("SELECT ifnull(max(last_seq), 0) FROM chunks", [], |row| row.get(0))?;
            // Past the end only if this node has begun a new log.
            let shipped =
                Some(cluster.call("shipped", &cluster.node)?).filter(|shipped: &i64| *shipped <= last);
            let after = shipped.unwrap_or(0).max(last - RECORDS_KEPT as i64);
            let mut select = reader.prepare_cached(
                "SELECT last_seq, lines FROM chunks WHERE last_seq > ?1 AND last_seq <= ?2",
            )?;
            let mut chunks = select.query((after, last))?;
            while let Some(chunk) = chunks.next()? {
                let (seq, text): (i64, _) = (chunk.get(0)?, chunk.get_ref(1)?.as_bytes()?);
                let sealed = cluster.key().encrypt(BINDING, text)?;
                cluster
                    .call::<()>("ship", (&cluster.node, seq, lines(text).count(), sealed, RECORDS_KEPT))?;
            }
            let mut counted = this.counted.lock();
            if counted.is_some_and(|counted| counted.elapsed() < COUNT_EVERY) && last - after > FEW_RECORDS {
                return Ok(());
            }
            *counted = Some(Instant::now());
            let since = Timestamp::now().as_second() / 60 - if after == 0 { MINUTES_KEPT } else { 1 };
            let mut select = reader.prepare_cached(
                "SELECT minute || ' ' || ?2, printf('%d %d %d', sum(calls), sum(refusals), sum(approvals))
                 FROM activity WHERE minute >= ?1 GROUP BY minute",
            )?;
            let counts = select.query_map((since, &cluster.node), |row| row.try_into())?;
            cluster.call("count", counts.collect::<Result<Vec<(String, String)>, _>>()?)
        })
        .await
    }

    /// Its cursors count the records of the stream, not those of any node.
    pub async fn page(self: &Arc<Self>, query: AuditQuery) -> Refused<AuditPage> {
        let hint = "the CLI's `audit --local` reads this node's own log";
        self.ship().await.map_err(|refusal| refusal.next_step(hint))?;
        blocking(&self.cluster, move |cluster| {
            let (filter, started) = (Filter::new(&query), Instant::now());
            let cursor = query.cursor.unwrap_or(if query.newest_first { i64::MAX as u64 } else { 0 });
            let mut page = AuditPage { records: Vec::new(), next: cursor, complete: false };
            // An entry is numbered by its last record, so the first at or past the cursor may hold earlier ones.
            let mut entries: Vec<(u64, Vec<u8>)> = cluster.call("history", (cursor, false, 1))?;
            let mut from =
                if query.newest_first { cursor } else { entries.first().map_or(cursor, |first| first.0) + 1 };
            loop {
                for (last, sealed) in &entries {
                    let text = cluster.key().decrypt(BINDING, sealed).unwrap_or_default();
                    if filter.fill(&mut page, &[(*last, &text)], cursor).context("a record is damaged")? {
                        return Ok(page);
                    }
                }
                if filter.is_out_of_time(started) && page.next != cursor {
                    return Ok(page);
                }
                entries = cluster.call(
                    "history",
                    (if query.newest_first { from.saturating_sub(1) } else { from }, query.newest_first, 32),
                )?;
                let Some((last, _)) = entries.last() else { return Ok(AuditPage { complete: true, ..page }) };
                from = last + u64::from(!query.newest_first);
            }
        })
        .await
    }

    /// The counts of all nodes, by minute.
    pub async fn activity(self: &Arc<Self>) -> Refused<BTreeMap<i64, Counts>> {
        self.ship().await?;
        let oldest = Timestamp::now().as_second() / 60 - MINUTES_KEPT;
        let rows: Vec<(i64, i64, i64, i64)> =
            blocking(&self.cluster, move |cluster| cluster.call("counts", oldest)).await?;
        let mut by_minute: BTreeMap<i64, Counts> = BTreeMap::new();
        for (minute, calls, refusals, approvals) in rows {
            let totals = by_minute.entry(minute).or_default();
            totals.iter_mut().zip([calls, refusals, approvals]).for_each(|(total, count)| *total += count);
        }
        Ok(by_minute)
    }
}
