//! The log on disk.
//!
//! A row holds all the lines of one commit, which costs far less than a row for each. The index is coarse
//! for the same reason: it names the blocks of 256 records in which a term occurs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::signature::Ed25519KeyPair;
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Transaction};

use super::chain::Head;
use super::pending::{Draft, Pending};
use super::signed::{PublicKey, checkpoint_statement};
use super::subject::Terms;
use crate::store::sqlite::open_database;

pub const BLOCK: u64 = 256;

const FORMATS: &[&str] = &[
    "
    CREATE TABLE chunks (last_seq INTEGER PRIMARY KEY, signature BLOB, lines BLOB NOT NULL);
    CREATE TABLE terms (term TEXT NOT NULL, block INTEGER NOT NULL, PRIMARY KEY (term, block)) WITHOUT ROWID;
    CREATE TABLE activity (minute INTEGER NOT NULL, block INTEGER NOT NULL,
        calls INTEGER NOT NULL, refusals INTEGER NOT NULL, approvals INTEGER NOT NULL,
        PRIMARY KEY (minute, block)) WITHOUT ROWID;",
    "CREATE TABLE anchor (only INTEGER PRIMARY KEY, line BLOB NOT NULL);
    CREATE TABLE shipped (destination TEXT PRIMARY KEY, seq INTEGER NOT NULL);",
];

pub struct Writer {
    connection: Connection,
    key: Arc<Ed25519KeyPair>,
    head: Head,
    index: BlockIndex,
    /// In a cluster, the member that names this node.
    node: String,
}

/// The subjects that the current block has indexed, with what each adds to the activity counts.
#[derive(Default)]
struct BlockIndex(HashMap<Vec<u8>, Counts>);

/// Calls, refusals and approvals.
pub type Counts = [i64; 3];

impl Writer {
    pub fn open(file: &Path, key: Arc<Ed25519KeyPair>, node: Option<&str>) -> anyhow::Result<Self> {
        let connection = open_database(file, FORMATS)?;
        let newest = "SELECT last_seq, lines, signature FROM chunks ORDER BY last_seq DESC LIMIT 1";
        let last: Option<(i64, Vec<u8>, Option<Vec<u8>>)> =
            connection.query_row(newest, [], |row| row.try_into()).optional()?;
        let head = match last {
            None => Head::START,
            // Going on from an unsigned head would put the gateway's signature on a forged chain.
            Some((seq, lines, signature)) => Head::of_line(seq as u64, lines.trim_ascii_end())
                .filter(|head| PublicKey::of(&key).signed(&checkpoint_statement(head), &signature.unwrap_or_default()))
                .with_context(|| {
                    let file = file.display();
                    format!("record {seq} is not as it was signed; move {file} aside, as evidence, to start a new log")
                })?,
        };
        let node = node.map(|name| format!(",\"node\":\"{name}\"")).unwrap_or_default();
        Ok(Self { connection, key, head, index: BlockIndex::default(), node })
    }

    pub fn last_seq(&self) -> u64 {
        self.head.seq
    }

    pub fn write(&mut self, batch: &Pending) -> anyhow::Result<()> {
        // Both are put back only on success, so that a failed batch can be written again.
        let (mut head, mut index) = (self.head, std::mem::take(&mut self.index));
        let transaction = self.connection.transaction()?;
        let mut activity: BTreeMap<(i64, i64), Counts> = BTreeMap::new();
        let mut lines = Vec::new();
        let mut drafts = batch.drafts().peekable();
        while let Some(draft) = drafts.next() {
            let block = (draft.seq / BLOCK) as i64;
            let counts = index.add(&transaction, block, draft.subject)?;
            let totals = activity.entry((draft.time.as_second() / 60, block)).or_default();
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            append(&mut lines, &mut head, &self.node, &draft)?;

            let (ends_block, ends_batch) = ((draft.seq + 1) % BLOCK == 0, drafts.peek().is_none());
            if ends_block || ends_batch {
                let signature = ends_batch
                    .then(|| self.key.sign(checkpoint_statement(&head).as_bytes()).as_ref().to_vec());
                let mut insert =
                    transaction.prepare_cached("INSERT OR REPLACE INTO chunks VALUES (?1, ?2, ?3)")?;
                insert.execute((head.seq as i64, signature, &lines))?;
                lines.clear();
            }
            if ends_block {
                index.0.clear();
            }
        }
        for ((minute, block), [calls, refusals, approvals]) in activity {
            let mut add = transaction.prepare_cached(
                "INSERT INTO activity VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
                 SET calls = calls + ?3, refusals = refusals + ?4, approvals = approvals + ?5",
            )?;
            add.execute((minute, block, calls, refusals, approvals))?;
        }
        transaction.commit()?;
        (self.head, self.index) = (head, index);
        Ok(())
    }
}

fn append(lines: &mut Vec<u8>, head: &mut Head, node: &str, draft: &Draft<'_>) -> std::io::Result<()> {
    let start = lines.len();
    write!(lines, "{{\"seq\":{},\"time\":\"{:.6}\"", draft.seq, draft.time)?;
    for part in [node.as_bytes(), draft.subject, draft.details, draft.outcome] {
        lines.extend_from_slice(part);
    }
    head.seal(lines, start);
    Ok(())
}

impl BlockIndex {
    fn add(&mut self, transaction: &Transaction<'_>, block: i64, subject: &[u8]) -> anyhow::Result<Counts> {
        if let Some(counts) = self.0.get(subject) {
            return Ok(*counts);
        }
        let object = [b"{", subject.get(1..).unwrap_or_default(), b"}"].concat();
        let terms: Terms<'_> = serde_json::from_slice(&object)?;
        let mut insert = transaction.prepare_cached("INSERT OR IGNORE INTO terms VALUES (?1, ?2)")?;
        for term in terms.spelled() {
            insert.execute((term, block))?;
        }
        let counts = match (terms.kind.as_deref(), terms.code.as_deref()) {
            (Some("call"), None) => [1, 0, 0],
            (Some("ask"), _) => [0, 0, 1],
            (_, None | Some("approval_pending")) => [0, 0, 0],
            (_, Some(_)) => [0, 1, 0],
        };
        self.0.insert(subject.to_vec(), counts);
        Ok(counts)
    }
}

/// The records of a chunk.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let line = move |end: usize| text.get(std::mem::replace(&mut start, end + 1)..end).unwrap_or_default();
    memchr::memchr_iter(b'\n', text).map(line)
}
