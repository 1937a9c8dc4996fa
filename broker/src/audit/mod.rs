//! The audit log: JSON lines, hash-chained, signed, and written by group commit.

mod anonymous;
pub mod chain;
mod database;
mod export;
mod filter;
mod passkeys;
mod pending;
mod prune;
mod query;
mod shared;
mod signed;
mod subject;
mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use keyleash_sdk::Code;
use rusqlite::{Connection, OpenFlags};
use serde::Serialize;

pub use self::anonymous::Anonymous;
use self::database::Writer;
pub use self::export::Stretch;
use self::pending::Pending;
use self::shared::Shared;
pub use self::signed::{Checkpoint, PublicKey};
pub use self::subject::Subject;
pub use self::verifier::{Kept, Verifier};
use crate::refusal::{Refusal, Refused};
use crate::store::cluster::Cluster;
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
    shared: Option<Arc<Shared>>,
    key: Arc<Ed25519KeyPair>,
    pub events: Arc<Events>,
}

impl Audit {
    pub fn open(file: &Path, key: Ed25519KeyPair, cluster: Option<&Arc<Cluster>>) -> anyhow::Result<Self> {
        let key = Arc::new(key);
        let mut writer = Writer::open(file, key.clone(), cluster.map(|cluster| cluster.node.as_str()))?;
        let shared = cluster.map(|cluster| Shared::new(cluster.clone(), file)).transpose()?;
        let first = Pending::starting_at(writer.last_seq() + 1);
        let writer = GroupCommit::start("audit log", first, move |batch| {
            writer.write(batch).map(|()| Reach::Everywhere)
        })?;
        Ok(Self { writer, file: Arc::new(file.to_owned()), shared, key, events: Arc::default() })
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

    pub fn public_key(&self) -> PublicKey {
        PublicKey::of(&self.key)
    }

    /// The first line of `statement` says what it is, so that no signature passes for another kind.
    pub fn sign(&self, statement: &str) -> String {
        hex::encode(self.key.sign(statement.as_bytes()))
    }

    /// All of its statements see one snapshot.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> anyhow::Result<T> + Send + 'static,
    ) -> Refused<T> {
        self.connect(OpenFlags::SQLITE_OPEN_READ_ONLY, |connection| read(&*connection.transaction()?)).await
    }

    /// Works on a connection of its own, off the threads that serve calls.
    async fn connect<T: Send + 'static>(
        &self,
        flags: OpenFlags,
        work: impl FnOnce(&mut Connection) -> anyhow::Result<T> + Send + 'static,
    ) -> Refused<T> {
        let file = self.file.clone();
        let result =
            tokio::task::spawn_blocking(move || work(&mut Connection::open_with_flags(&*file, flags)?));
        let failed = |error| Refusal::new(Code::StoreUnavailable, format!("audit log: {error:#}"));
        result.await.map_err(anyhow::Error::from).flatten().map_err(failed)
    }
}
