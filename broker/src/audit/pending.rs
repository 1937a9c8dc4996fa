//! Records that wait for the next commit.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;

use super::Subject;
use crate::store::Batch;

pub struct Pending {
    first_seq: u64,
    /// The members of many JSON objects, each run led by a comma. One buffer spares an allocation a record.
    text: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    time: Timestamp,
    subject: Range<usize>,
    details: Range<usize>,
    outcome: Range<usize>,
}

/// A record's parts, each empty or `,"name":value…`.
pub struct Draft<'a> {
    pub seq: u64,
    pub time: Timestamp,
    pub subject: &'a [u8],
    pub details: &'a [u8],
    pub outcome: &'a [u8],
}

impl Pending {
    pub fn starting_at(first_seq: u64) -> Self {
        Self { first_seq, text: Vec::new(), entries: Vec::new() }
    }

    pub fn add(&mut self, subject: &Subject<'_>, details: &impl Serialize) -> u64 {
        let (subject, details) = (self.members(subject), self.members(details));
        self.entries.push(Entry { time: Timestamp::now(), subject, details, outcome: 0..0 });
        self.next_seq() - 1
    }

    /// False when that record is in an earlier batch.
    pub fn amend(&mut self, seq: u64, outcome: &impl Serialize) -> bool {
        let Some(index) = seq.checked_sub(self.first_seq) else { return false };
        let outcome = self.members(outcome);
        self.entries.get_mut(index as usize).map(|entry| entry.outcome = outcome).is_some()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn drafts(&self) -> impl Iterator<Item = Draft<'_>> {
        let part = |range: &Range<usize>| self.text.get(range.clone()).unwrap_or_default();
        (self.first_seq..).zip(&self.entries).map(move |(seq, entry)| Draft {
            seq,
            time: entry.time,
            subject: part(&entry.subject),
            details: part(&entry.details),
            outcome: part(&entry.outcome),
        })
    }

    fn next_seq(&self) -> u64 {
        self.first_seq + self.entries.len() as u64
    }

    /// Appends an object without its braces. Anything else adds nothing.
    fn members(&mut self, object: &impl Serialize) -> Range<usize> {
        let start = self.text.len();
        let written = serde_json::to_writer(&mut self.text, object).is_ok();
        match self.text.get_mut(start..) {
            Some([open @ b'{', _, .., b'}']) if written => {
                *open = b',';
                self.text.pop();
            }
            _ => self.text.truncate(start),
        }
        start..self.text.len()
    }
}

impl Batch for Pending {
    fn successor(&self) -> Self {
        Self {
            first_seq: self.next_seq(),
            text: Vec::with_capacity(self.text.len().min(1 << 20)),
            entries: Vec::with_capacity(self.entries.len().min(4096)),
        }
    }
}
