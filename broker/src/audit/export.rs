//! The log as a file: its records byte for byte, in stretches that each end in a checkpoint.
//!
//! Nothing is signed here. A signature made now would vouch for whatever the file on disk has become.

use anyhow::Context;
use keyleash_sdk::AuditVerified;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::chain::Head;
use super::{Audit, Checkpoint, Verifier};
use crate::refusal::Refused;

/// A stretch ends at the first checkpoint past this size.
const STRETCH_BYTES: usize = 512 << 10;

pub struct Stretch {
    pub lines: Vec<u8>,
    /// Of its last record.
    pub seq: u64,
    /// Whether it reaches the end of the log as it was.
    pub is_last: bool,
}

impl Audit {
    /// What is on disk after the checkpoint at record `after`, or none at the end of the log.
    pub async fn export(&self, after: u64) -> Refused<Option<Stretch>> {
        self.read(move |connection| stretch(connection, after)).await
    }

    /// Of the newest record.
    pub async fn checkpoint(&self) -> Refused<Checkpoint> {
        self.flush().durable().await.ok();
        self.read(|connection| {
            let newest = "SELECT last_seq, lines, signature FROM chunks ORDER BY last_seq DESC LIMIT 1";
            let (seq, lines, signature): (i64, Vec<u8>, _) =
                connection.query_row(newest, [], |row| row.try_into())?;
            checkpoint(seq, &lines, signature)
        })
        .await
    }

    pub async fn verify(&self) -> Refused<AuditVerified> {
        self.flush().durable().await.ok();
        let key = self.public_key();
        self.read(move |connection| {
            let (mut verifier, mut after) = (Verifier::new(key), 0);
            while let Some(Stretch { lines, seq, .. }) = stretch(connection, after)? {
                verifier.read(&lines)?;
                after = seq;
            }
            verifier.finish()
        })
        .await
    }

    /// The last record that a collector has acknowledged.
    pub async fn shipped(&self, destination: String) -> Refused<u64> {
        let select = "SELECT ifnull(max(seq), 0) FROM shipped WHERE destination = ?1";
        self.read(move |connection| {
            Ok(connection.query_row(select, [destination], |row| row.get::<_, i64>(0))? as u64)
        })
        .await
    }

    pub async fn note_shipped(&self, destination: String, seq: u64) -> Refused<()> {
        self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE, move |connection| {
            // Losing this only repeats a stretch.
            connection.pragma_update(None, "synchronous", "NORMAL")?;
            connection
                .execute("INSERT OR REPLACE INTO shipped VALUES (?1, ?2)", (destination, seq as i64))?;
            Ok(())
        })
        .await
    }
}

/// The line that stands for pruned records, with its line feed.
pub fn anchor(connection: &Connection) -> rusqlite::Result<Option<Vec<u8>>> {
    connection.query_row("SELECT line FROM anchor", [], |row| row.get(0)).optional()
}

fn stretch(connection: &Connection, after: u64) -> anyhow::Result<Option<Stretch>> {
    let after = i64::try_from(after)?;
    let mut select = connection.prepare_cached(
        "SELECT last_seq, lines, signature FROM chunks WHERE last_seq > ?1 ORDER BY last_seq",
    )?;
    let mut rows = select.query([after])?;
    let (mut lines, mut last) = (Vec::with_capacity(2 * STRETCH_BYTES), None);
    while let Some(row) = rows.next()? {
        let chunk = row.get_ref(1)?.as_bytes()?;
        if last.is_none() && super::chain::seq_of(chunk) != Some(after as u64 + 1) {
            lines.extend(anchor(connection)?.unwrap_or_default());
        }
        lines.extend_from_slice(chunk);
        let (_, signature): &(i64, Option<Vec<u8>>) = last.insert((row.get(0)?, row.get(2)?));
        if signature.is_some() && lines.len() >= STRETCH_BYTES {
            break;
        }
    }
    let Some((seq, signature)) = last else { return Ok(None) };
    let is_last = lines.len() < STRETCH_BYTES;
    let checkpoint = checkpoint(seq, &lines, signature)?;
    serde_json::to_writer(&mut lines, &checkpoint)?;
    lines.push(b'\n');
    Ok(Some(Stretch { lines, seq: checkpoint.seq, is_last }))
}

fn checkpoint(seq: i64, lines: &[u8], signature: Option<Vec<u8>>) -> anyhow::Result<Checkpoint> {
    let head = Head::of_line(seq as u64, lines.trim_ascii_end())
        .with_context(|| format!("record {seq} has no hash"))?;
    let signature =
        signature.with_context(|| format!("record {seq} is not signed: the end was cut off, or added to"))?;
    Ok(Checkpoint { seq: head.seq, hash: head.hash().to_owned(), signature })
}
