//! Removing old records, so that those left still verify.

use anyhow::Context;
use aws_lc_rs::signature::Ed25519KeyPair;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};
use serde_json::json;

use super::database::{BLOCK, lines};
use super::export::anchor;
use super::signed::Anchor;
use super::subject::Terms;
use super::{Audit, Checkpoint, PublicKey, Subject, Verifier};
use crate::refusal::Refused;

/// Calls that change something wait for each deletion, so it is kept short.
const RECORDS_AT_ONCE: u64 = 4096;

impl Audit {
    /// Removes the records from before `before`, up to record `most`.
    pub async fn prune(&self, before: Timestamp, most: u64) -> Refused<()> {
        let key = self.key.clone();
        let prune = move |connection: &mut Connection| {
            connection.pragma_update(None, "secure_delete", "ON")?;
            let mut pruned = None;
            while let Some((seq, anchor)) = next_anchor(connection, &key, before, most)? {
                let transaction = connection.transaction()?;
                transaction.execute("DELETE FROM chunks WHERE last_seq <= ?1", [seq as i64])?;
                transaction.execute("INSERT OR REPLACE INTO anchor VALUES (0, ?1)", [anchor])?;
                transaction.commit()?;
                pruned = Some(seq);
            }
            pruned.map(|seq| prune_index(connection, seq).map(|()| seq)).transpose()
        };
        if let Some(seq) = self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE, prune).await? {
            let detail = format!("records up to {seq} passed the retention time");
            self.record(&Subject::new("prune"), &json!({ "up_to": seq, "detail": detail }));
        }
        Ok(())
    }
}

/// It goes only as far as a signature that holds, so pruning can neither hide tampering nor sign it.
fn next_anchor(
    connection: &Connection,
    key: &Ed25519KeyPair,
    before: Timestamp,
    most: u64,
) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
    let public_key = PublicKey::of(key);
    let mut verifier = Verifier::new(public_key.clone());
    verifier.read(&anchor(connection)?.unwrap_or_default())?;
    let (start, mut signed) = (verifier.head.seq, None);
    // The newest chunk stays: the log goes on from it.
    let mut select = connection.prepare(
        "SELECT lines, signature FROM chunks
         WHERE last_seq <= ?1 AND last_seq < (SELECT max(last_seq) FROM chunks) ORDER BY last_seq",
    )?;
    let mut rows = select.query([i64::try_from(most).unwrap_or(i64::MAX)])?;
    while let Some(row) = rows.next()? {
        let chunk = row.get_ref(0)?.as_bytes()?;
        verifier.read(chunk)?;
        let newest: Terms<'_> = serde_json::from_slice(lines(chunk).last().context("a chunk is empty")?)?;
        if newest.time.is_none_or(|time| time >= before) {
            break;
        }
        if let Some(signature) = row.get(1)? {
            signed = Some((verifier.head, verifier.passkeys.clone(), signature));
            if verifier.head.seq - start >= RECORDS_AT_ONCE {
                break;
            }
        }
    }
    let Some((head, passkeys, signature)) = signed else { return Ok(None) };
    Checkpoint { seq: head.seq, hash: head.hash().to_owned(), signature }.check(&public_key)?;
    let mut line = serde_json::to_vec(&Anchor::new(&head, passkeys, key)?)?;
    line.push(b'\n');
    Ok(Some((head.seq, line)))
}

/// Terms are not ordered by block, so they are searched for outside the lock that writers need.
fn prune_index(connection: &mut Connection, pruned: u64) -> anyhow::Result<()> {
    let (first_kept, mut from) = (((pruned + 1) / BLOCK) as i64, String::new());
    connection.execute("DELETE FROM activity WHERE block < ?1", [first_kept])?;
    loop {
        let stale: Vec<(String, i64)> = connection
            .prepare("SELECT term, block FROM terms WHERE term >= ?1 AND block < ?2 ORDER BY term LIMIT ?3")?
            .query_map((&from, first_kept, RECORDS_AT_ONCE as i64), |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let transaction = connection.transaction()?;
        for (term, block) in &stale {
            transaction
                .prepare_cached("DELETE FROM terms WHERE term = ?1 AND block = ?2")?
                .execute((term, block))?;
        }
        transaction.commit()?;
        let Some((last, _)) = stale.into_iter().last() else { return Ok(()) };
        from = last;
    }
}
