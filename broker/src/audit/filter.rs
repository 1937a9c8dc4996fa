//! Which records a query wants, wherever they are read from.

use std::time::{Duration, Instant};

use anyhow::Context;
use keyleash_sdk::{AuditPage, AuditQuery};
use memchr::memmem::Finder;
use serde_json::value::RawValue;

use super::database::lines;
use super::subject::Terms;

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 5000;
/// A search that finds little returns what it has after this long, with a cursor to go on from.
const SEARCH_TIME: Duration = Duration::from_millis(50);

pub struct Filter<'a> {
    query: &'a AuditQuery,
    wanted: Terms<'a>,
    pub terms: Vec<String>,
    /// Text that a matching line must hold, which is far quicker to test than parsing it.
    needles: Vec<Finder<'static>>,
}

impl<'a> Filter<'a> {
    pub fn new(query: &'a AuditQuery) -> Self {
        let wanted = Terms::of_query(query);
        let terms = wanted.spelled();
        let text = query.text.as_deref().map(|text| serde_json::Value::from(text).to_string());
        let text = text.as_deref().and_then(|quoted| quoted.strip_prefix('"')?.strip_suffix('"'));
        let needles =
            terms.iter().map(String::as_str).chain(text).map(|text| Finder::new(text).into_owned()).collect();
        Self { query, wanted, terms, needles }
    }

    /// Adds the matching records that lie past `cursor`, and returns whether the page is full. The chunks come
    /// newest first, each with the number of its last line.
    pub fn fill(
        &self,
        page: &mut AuditPage,
        chunks: &[(u64, impl AsRef<[u8]>)],
        cursor: u64,
    ) -> anyhow::Result<bool> {
        let AuditQuery { newest_first, limit, .. } = *self.query;
        let mut numbered: Vec<(u64, &[u8])> = Vec::new();
        for (last, text) in chunks {
            numbered
                .extend((1..=*last).rev().zip(lines(text.as_ref()).collect::<Vec<_>>().into_iter().rev()));
        }
        if !newest_first {
            numbered.reverse();
        }
        for (number, line) in numbered
            .into_iter()
            .filter(|(number, _)| if newest_first { *number < cursor } else { *number > cursor })
        {
            page.next = number;
            if self.matches(line).with_context(|| format!("record {number} is damaged"))? {
                page.records.push(RawValue::from_string(String::from_utf8(line.to_vec())?)?);
                if page.records.len() == limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub fn is_out_of_time(&self, started: Instant) -> bool {
        started.elapsed() > SEARCH_TIME
    }

    fn matches(&self, line: &[u8]) -> anyhow::Result<bool> {
        if !self.needles.iter().all(|needle| needle.find(line).is_some()) {
            return Ok(false);
        }
        let found: Terms<'_> = serde_json::from_slice(line)?;
        let AuditQuery { since, until, .. } = self.query;
        Ok(found.include(&self.wanted) && found.time >= *since && (until.is_none() || found.time <= *until))
    }
}
