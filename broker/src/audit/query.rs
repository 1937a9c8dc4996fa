//! Reading the log, off the threads that serve calls.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use keyleash_sdk::{Activity, AuditPage, AuditQuery};

use rusqlite::{Connection, OptionalExtension};

use super::Audit;
use super::database::{BLOCK, Counts};
use super::filter::Filter;
use crate::limits::LONGEST_POLL;
use crate::refusal::Refused;

/// How often a wait looks for other nodes' records.
const SHARED_POLL: Duration = Duration::from_millis(250);

impl Audit {
    pub async fn query(&self, query: &AuditQuery) -> Refused<AuditPage> {
        // What is on disk is worth reading even when no more can be written.
        self.flush().durable().await.ok();
        let written = self.writer.next_write();
        let page = self.page(query.clone()).await?;
        match query.wait {
            Some(seconds) if page.records.is_empty() && page.complete && !query.newest_first => {
                let wait = Duration::from_secs(seconds).min(if self.shared.is_some() {
                    SHARED_POLL
                } else {
                    LONGEST_POLL
                });
                tokio::time::timeout(wait, written.durable()).await.unwrap_or(Ok(()))?;
                self.page(AuditQuery { cursor: Some(page.next), ..query.clone() }).await
            }
            _ => Ok(page),
        }
    }

    /// Counts for each stretch of `minutes` from `since` until now, empty ones too.
    pub async fn activity(&self, since: Timestamp, minutes: u32) -> Refused<Vec<Activity>> {
        self.flush().durable().await.ok();
        let step = i64::from(minutes.max(1));
        let stretches = since.as_second() / 60 / step..=Timestamp::now().as_second() / 60 / step;
        let by_minute = match &self.shared {
            Some(shared) => shared.activity().await?,
            None => self.own_activity(stretches.start() * step).await?,
        };
        let count = |stretch: i64| {
            let total = |index| {
                by_minute
                    .range(stretch * step..(stretch + 1) * step)
                    .filter_map(|(_, counts): (_, &Counts)| counts.get(index))
                    .sum::<i64>() as u64
            };
            let start = Timestamp::from_second(stretch * step * 60).unwrap_or_default();
            Activity { start, calls: total(0), refusals: total(1), approvals: total(2) }
        };
        Ok(stretches.map(count).collect())
    }

    async fn own_activity(&self, first_minute: i64) -> Refused<BTreeMap<i64, Counts>> {
        self.read(move |connection| {
            let mut select = connection.prepare("SELECT minute, sum(calls), sum(refusals), sum(approvals) FROM activity WHERE minute >= ?1 GROUP BY minute")?;
            let rows = select.query_map([first_minute], |row| Ok((row.get(0)?, [row.get(1)?, row.get(2)?, row.get(3)?])))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn page(&self, query: AuditQuery) -> Refused<AuditPage> {
        match &self.shared {
            Some(shared) if !query.local => shared.page(query).await,
            _ => {
                self.read(move |connection| {
                    Search { connection, query: &query, filter: Filter::new(&query) }.run()
                })
                .await
            }
        }
    }
}

struct Search<'a> {
    connection: &'a Connection,
    query: &'a AuditQuery,
    filter: Filter<'a>,
}

impl Search<'_> {
    fn run(&self) -> anyhow::Result<AuditPage> {
        let (query, started) = (self.query, Instant::now());
        let last: i64 =
            self.connection.query_row("SELECT ifnull(max(last_seq), 0) FROM chunks", [], |row| row.get(0))?;
        let (origin, end) = if query.newest_first { (last as u64 + 1, 0) } else { (0, last as u64) };
        let cursor = query.cursor.unwrap_or(origin).min(last as u64 + 1);

        let blocks = self.blocks_in_time()?;
        let mut page = AuditPage { records: Vec::new(), next: cursor, complete: false };
        let mut from = (cursor / BLOCK) as i64;
        while let Some(block) = self.next_block(from, blocks)? {
            let is_full = self.filter.fill(&mut page, &self.chunks(block)?, cursor)?;
            if is_full || (self.filter.is_out_of_time(started) && page.next != cursor) {
                return Ok(page);
            }
            from = if query.newest_first { block - 1 } else { block + 1 };
        }
        Ok(AuditPage { next: end, complete: true, ..page })
    }

    /// The first and last block that the query's times touch.
    fn blocks_in_time(&self) -> anyhow::Result<(i64, i64)> {
        if (self.query.since, self.query.until) == (None, None) {
            let all = "SELECT ifnull((SELECT min(last_seq) FROM chunks), 0) / ?1,
                              ifnull((SELECT max(last_seq) FROM chunks), -?1) / ?1";
            return Ok(self.connection.query_row(all, [BLOCK as i64], |row| row.try_into())?);
        }
        let minute =
            |time: Option<Timestamp>, otherwise| time.map_or(otherwise, |time| time.as_second() / 60);
        Ok(self.connection.query_row(
            "SELECT ifnull(min(block), 0), ifnull(max(block), -1) FROM activity WHERE minute BETWEEN ?1 AND ?2",
            (minute(self.query.since, 0), minute(self.query.until, i64::MAX)),
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?)
    }

    /// The nearest block from `from` on that has every term: each term in turn skips to its own next.
    fn next_block(&self, from: i64, (first, last): (i64, i64)) -> anyhow::Result<Option<i64>> {
        let mut seek = self.connection.prepare_cached(if self.query.newest_first {
            "SELECT block FROM terms WHERE term = ?1 AND block <= ?2 ORDER BY block DESC LIMIT 1"
        } else {
            "SELECT block FROM terms WHERE term = ?1 AND block >= ?2 ORDER BY block LIMIT 1"
        })?;
        let mut block = if self.query.newest_first { from.min(last) } else { from.max(first) };
        while (first..=last).contains(&block) {
            let candidate = block;
            for term in &self.filter.terms {
                let Some(next) = seek.query_row((term, block), |row| row.get(0)).optional()? else {
                    return Ok(None);
                };
                block = next;
            }
            if block == candidate {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }

    /// Newest first, each with its last `seq`.
    fn chunks(&self, block: i64) -> anyhow::Result<Vec<(u64, Vec<u8>)>> {
        let mut select = self.connection.prepare_cached(
            "SELECT last_seq, lines FROM chunks WHERE last_seq >= ?1 * ?2 AND last_seq < (?1 + 1) * ?2 ORDER BY 1 DESC",
        )?;
        let rows =
            select.query_map((block, BLOCK as i64), |row| Ok((row.get::<_, i64>(0)? as u64, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
