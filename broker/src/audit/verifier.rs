//! Checks an export line by line, in memory that does not grow with it.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use keyleash_sdk::AuditVerified;

use super::chain::{Head, seq_of};
use super::database::lines;
use super::passkeys::Passkeys;
use super::signed::{Anchor, Checkpoint, PublicKey};

/// A collector is sent a stretch again from the last checkpoint that it acknowledged, which is a recent one.
const REMEMBERED_CHECKPOINTS: usize = 1024;

/// Checkpoints that were kept elsewhere, oldest first.
pub type Kept = Box<dyn Iterator<Item = Result<Checkpoint>>>;

pub struct Verifier {
    key: PublicKey,
    pub(super) head: Head,
    pub(super) passkeys: Passkeys,
    pruned: u64,
    passkey_approvals: u64,
    /// Set while no record has followed it.
    checkpoint: Option<Checkpoint>,
    /// Where a repeated stretch may begin.
    starts: VecDeque<Head>,
    /// Set in a repeated stretch: where the chain had got to.
    furthest: Option<Head>,
    kept: Option<Kept>,
    next_kept: Option<Checkpoint>,
    kept_that_agree: u64,
}

impl Verifier {
    pub fn new(key: PublicKey) -> Self {
        Self {
            key,
            head: Head::START,
            passkeys: Passkeys::default(),
            pruned: 0,
            passkey_approvals: 0,
            checkpoint: None,
            starts: [Head::START].into(),
            furthest: None,
            kept: None,
            next_kept: None,
            kept_that_agree: 0,
        }
    }

    /// Only these can show that the log's end was cut off, or that someone with the key rewrote it.
    pub fn compare_with(&mut self, mut kept: Kept) -> Result<()> {
        self.next_kept = Some(kept.next().context("the file of checkpoints holds none")??);
        self.kept = Some(kept);
        Ok(())
    }

    /// Whole lines, each with its line feed.
    pub fn read(&mut self, text: &[u8]) -> Result<()> {
        lines(text).try_for_each(|line| self.read_line(line))
    }

    pub fn read_line(&mut self, line: &[u8]) -> Result<()> {
        let after = self.head.seq;
        let malformed = || format!("the line after record {after} is neither a record nor a checkpoint");
        if let Some(seq) = seq_of(line) {
            self.record(seq, line)
        } else if line.starts_with(Anchor::START_OF_LINE) {
            self.anchor(serde_json::from_slice(line).with_context(malformed)?)
        } else {
            self.checkpoint(serde_json::from_slice(line).with_context(malformed)?)
        }
    }

    pub fn finish(self) -> Result<AuditVerified> {
        let last = self.head.seq;
        ensure!(last > 0, "there are no records");
        let unsigned = || format!("no checkpoint follows record {last}: the end was cut off, or added to");
        self.checkpoint.with_context(unsigned)?.check(&self.key)?;
        let head = self.furthest.unwrap_or(self.head);
        if let Some(beyond) = self.next_kept {
            beyond.check(&self.key)?;
            bail!(
                "the log ends at record {}, but a checkpoint vouches for record {}: its end was cut off",
                head.seq,
                beyond.seq
            );
        }
        ensure!(
            self.kept.is_none() || self.kept_that_agree > 0,
            "every checkpoint is of a record that has been pruned, so none can be compared; use a newer one"
        );
        Ok(AuditVerified {
            records: head.seq - self.pruned,
            hash: head.hash().to_owned(),
            pruned: self.pruned,
            passkey_approvals: self.passkey_approvals,
            checkpoints: self.kept_that_agree,
        })
    }

    fn record(&mut self, seq: u64, line: &[u8]) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint.take()
            && seq <= self.head.seq
            && let Some(start) = self.starts.iter().find(|start| start.seq + 1 == seq)
        {
            // No later signature will cover the stretch that ends here.
            checkpoint.check(&self.key)?;
            self.furthest.get_or_insert(self.head);
            self.head = *start;
        }
        self.head.follow(line)?;
        if let Some(furthest) = self.furthest {
            if seq == furthest.seq {
                ensure!(self.head == furthest, "there are two versions of the records up to {seq}");
                self.furthest = None;
            }
            return Ok(());
        }
        self.passkey_approvals +=
            u64::from(self.passkeys.follow(line).with_context(|| format!("record {seq}"))?);
        self.compare()
    }

    /// Its signature is checked only if it is the last, which vouches for all.
    fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<()> {
        ensure!(checkpoint.seq <= self.head.seq, "record {} is missing or out of place", self.head.seq + 1);
        ensure!(
            checkpoint.head()? == self.head,
            "the records up to {} are not those that were signed",
            checkpoint.seq
        );
        if self.starts.len() == REMEMBERED_CHECKPOINTS {
            self.starts.pop_front();
        }
        self.starts.push_back(self.head);
        self.checkpoint = Some(checkpoint);
        Ok(())
    }

    fn anchor(&mut self, anchor: Anchor) -> Result<()> {
        let head = anchor.check(&self.key)?;
        if self.head != Head::START {
            let (from, to) = (self.head.seq + 1, head.seq);
            ensure!(
                self.starts.contains(&head),
                "records {from} to {to} were pruned before they were exported"
            );
            return Ok(());
        }
        (self.head, self.pruned, self.passkeys, self.starts) =
            (head, head.seq, anchor.passkeys, [head].into());
        self.compare()
    }

    fn compare(&mut self) -> Result<()> {
        while let Some(kept) = self.next_kept.take_if(|kept| kept.seq <= self.head.seq) {
            if kept.seq == self.head.seq {
                if kept.head()? != self.head {
                    kept.check(&self.key)?;
                    bail!(
                        "the records up to {} are not those of the checkpoint: the log was rewritten",
                        kept.seq
                    );
                }
                self.kept_that_agree += 1;
            }
            self.next_kept = self.kept.as_mut().and_then(Iterator::next).transpose()?;
        }
        Ok(())
    }
}

#[cfg(test)]
#[path = "verifier_tests.rs"]
mod tests;
