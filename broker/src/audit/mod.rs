//! The audit log: JSON lines, hash-chained, signed, and written by group commit.

mod anonymous;
pub mod chain;
mod database;
mod pending;
mod query;
mod subject;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::anonymous::Anonymous;
pub use self::subject::Subject;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use keyleash_sdk::Code;
use serde::Serialize;

use self::database::Writer;
use self::pending::Pending;
use crate::refusal::{Refusal, Refused};
use crate::store::{Commit, GroupCommit, Reach};
use crate::telemetry::Events;

/// How long a record that nobody waits for gathers company. With the sync, it stays under 100 ms.
const GATHER: Duration = Duration::from_millis(40);
/// Past this many unwritten bytes the disk is not keeping up.
const BACKLOG_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Audit {
    writer: Arc<GroupCommit<Pending>>,
    file: Arc<PathBuf>,
    public_key: Arc<[u8]>,
    pub events: Arc<Events>,
}

impl Audit {
    pub fn open(file: &Path, key: Ed25519KeyPair) -> anyhow::Result<Self> {
        let public_key = key.public_key().as_ref().into();
        let mut writer = Writer::open(file, key)?;
        let first = Pending::starting_at(writer.last_seq() + 1);
        let writer = GroupCommit::start("audit log", first, move |batch| {
            writer.write(batch).map(|()| Reach::Everywhere)
        })?;
        Ok(Self { writer, file: Arc::new(file.to_owned()), public_key, events: Arc::default() })
    }

    /// Queues a record of something that has happened, and returns its `seq`. `details` is an object.
    pub fn record(&self, subject: &Subject<'_>, details: &impl Serialize) -> u64 {
        self.events.count(subject);
        self.writer.push(GATHER, |pending| pending.add(subject, details))
    }

    /// For what agents can cause at will: refused while the log cannot be written or is far behind.
    pub fn try_record(&self, subject: &Subject<'_>, details: &impl Serialize) -> Refused<u64> {
        self.writable()?;
        self.writer.push(GATHER, |pending| {
            if pending.bytes() > BACKLOG_BYTES {
                return Err(Refusal::new(Code::StoreUnavailable, "the audit log is too far behind"));
            }
            Ok(pending.add(subject, details))
        })
    }

    /// Adds how a call ended to its record. If that has gone to disk, or the call failed with a code
    /// that must be indexed, it gets a `result` record of its own.
    pub fn conclude(&self, seq: u64, subject: &Subject<'_>, outcome: &impl Serialize) {
        #[derive(Serialize)]
        struct Later<'a, T> {
            call: u64,
            #[serde(flatten)]
            outcome: &'a T,
        }
        self.writer.push(GATHER, |pending| {
            if subject.code.is_some() || !pending.amend(seq, outcome) {
                pending.add(subject, &Later { call: seq, outcome });
            }
        });
    }

    /// All that was recorded so far.
    pub fn flush(&self) -> Commit {
        self.writer.flush()
    }

    pub fn writable(&self) -> Refused<()> {
        self.writer.writable()
    }
}
