//! Reading the log, off the threads that serve calls.

use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use keyleash_sdk::{Activity, AuditPage, AuditQuery};
use memchr::memmem::Finder;
use rusqlite::{Connection, OptionalExtension};
use serde_json::value::RawValue;

use super::Audit;
use super::database::{BLOCK, lines};
use super::subject::Terms;
use crate::limits::LONGEST_POLL;
use crate::refusal::Refused;

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 5000;
/// A search that finds little returns what it has after this long, with a cursor to go on from.
const SEARCH_TIME: Duration = Duration::from_millis(50);

impl Audit {
    pub async fn query(&self, query: &AuditQuery) -> Refused<AuditPage> {
        // What is on disk is worth reading even when no more can be written.
        self.flush().durable().await.ok();
        let written = self.writer.next_write();
        let page = self.page(query.clone()).await?;
        match query.wait {
            Some(seconds) if page.records.is_empty() && page.complete && !query.newest_first => {
                let wait = Duration::from_secs(seconds).min(LONGEST_POLL);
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
        self.read(move |connection| {
            let mut sum = connection.prepare(
                "SELECT total(calls), total(refusals), total(approvals) FROM activity
                 WHERE minute >= ?1 AND minute < ?1 + ?2",
            )?;
            let stretches = since.as_second() / 60 / step..=Timestamp::now().as_second() / 60 / step;
            let count = |stretch: i64| {
                let start = Timestamp::from_second(stretch * step * 60)?;
                Ok(sum.query_row((stretch * step, step), |row| {
                    let column = |index| row.get(index).map(|total: f64| total as u64);
                    Ok(Activity { start, calls: column(0)?, refusals: column(1)?, approvals: column(2)? })
                })?)
            };
            stretches.map(count).collect()
        })
        .await
    }

    async fn page(&self, query: AuditQuery) -> Refused<AuditPage> {
        self.read(move |connection| Search::new(connection, &query).run()).await
    }
}

struct Search<'a> {
    connection: &'a Connection,
    query: &'a AuditQuery,
    wanted: Terms<'a>,
    terms: Vec<String>,
    /// Text that a matching line must hold, which is far quicker to test than parsing it.
    needles: Vec<Finder<'static>>,
}

impl<'a> Search<'a> {
    fn new(connection: &'a Connection, query: &'a AuditQuery) -> Self {
        let wanted = Terms::of_query(query);
        let terms = wanted.spelled();
        let text = query.text.as_deref().map(|text| serde_json::Value::from(text).to_string());
        let text = text.as_deref().and_then(|quoted| quoted.strip_prefix('"')?.strip_suffix('"'));
        let needles =
            terms.iter().map(String::as_str).chain(text).map(|text| Finder::new(text).into_owned()).collect();
        Self { connection, query, wanted, terms, needles }
    }

    fn run(&self) -> anyhow::Result<AuditPage> {
        let (query, started) = (self.query, Instant::now());
        let limit = query.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE);
        let last: i64 =
            self.connection.query_row("SELECT ifnull(max(last_seq), 0) FROM chunks", [], |row| row.get(0))?;
        let (origin, end) = if query.newest_first { (last as u64 + 1, 0) } else { (0, last as u64) };
        let cursor = query.cursor.unwrap_or(origin).min(last as u64 + 1);
        let is_ahead = |seq: u64| if query.newest_first { seq < cursor } else { seq > cursor };

        let blocks = self.blocks_in_time()?;
        let mut page = AuditPage { records: Vec::new(), next: cursor, complete: false };
        let mut from = (cursor / BLOCK) as i64;
        while let Some(block) = self.next_block(from, blocks)? {
            let chunks = self.chunks(block)?;
            let mut numbered: Vec<(u64, &[u8])> = Vec::new();
            for (last_seq, text) in &chunks {
                numbered.extend((1..=*last_seq).rev().zip(lines(text).collect::<Vec<_>>().into_iter().rev()));
            }
            if !query.newest_first {
                numbered.reverse();
            }
            for (seq, line) in numbered.into_iter().filter(|(seq, _)| is_ahead(*seq)) {
                page.next = seq;
                if self.matches(line).with_context(|| format!("record {seq} is damaged"))? {
                    page.records.push(RawValue::from_string(String::from_utf8(line.to_vec())?)?);
                    if page.records.len() == limit {
                        return Ok(page);
                    }
                }
            }
            if started.elapsed() > SEARCH_TIME && page.next != cursor {
                return Ok(page);
            }
            from = if query.newest_first { block - 1 } else { block + 1 };
        }
        Ok(AuditPage { next: end, complete: true, ..page })
    }

    fn matches(&self, line: &[u8]) -> anyhow::Result<bool> {
        if !self.needles.iter().all(|needle| needle.find(line).is_some()) {
            return Ok(false);
        }
        let found: Terms<'_> = serde_json::from_slice(line)?;
        let AuditQuery { since, until, .. } = self.query;
        Ok(found.include(&self.wanted) && found.time >= *since && (until.is_none() || found.time <= *until))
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
            for term in &self.terms {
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
