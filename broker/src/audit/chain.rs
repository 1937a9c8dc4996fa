//! How each record vouches for all before it.
//!
//! A line ends in `,"hash":"…"}`: SHA-256 of the previous record's hash, as 64 hex digits, and of the line
//! up to that comma.

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{self, SHA256};

const HASH_FIELD: &[u8] = b",\"hash\":\"";
const HASH_DIGITS: usize = 64;
const END: &[u8] = b"\"}";

/// The newest record of a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub seq: u64,
    hash: [u8; HASH_DIGITS],
}

impl Head {
    pub const START: Self = Self { seq: 0, hash: [b'0'; HASH_DIGITS] };

    pub fn at(seq: u64, hash: &str) -> Option<Self> {
        Some(Self { seq, hash: hash.as_bytes().try_into().ok()? })
    }

    /// Takes a line's word for its hash.
    pub fn of_line(seq: u64, line: &[u8]) -> Option<Self> {
        Some(Self { seq, hash: *split(line)?.1 })
    }

    pub fn hash(&self) -> &str {
        std::str::from_utf8(&self.hash).unwrap_or_default()
    }

    /// Ends the record that begins at `start`.
    pub fn seal(&mut self, lines: &mut Vec<u8>, start: usize) {
        self.advance(lines.get(start..).unwrap_or_default());
        for part in [HASH_FIELD, &self.hash, END, b"\n"] {
            lines.extend_from_slice(part);
        }
    }

    /// Checks that `line` is the next record.
    pub fn follow(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let seq = self.seq + 1;
        ensure!(seq_of(line) == Some(seq), "record {seq} is missing or out of place");
        let (content, hash) = split(line).with_context(|| format!("record {seq} has no hash"))?;
        self.advance(content);
        ensure!(*hash == self.hash, "record {seq} was changed");
        Ok(())
    }

    fn advance(&mut self, content: &[u8]) {
        let mut sha = digest::Context::new(&SHA256);
        sha.update(&self.hash);
        sha.update(content);
        // The lengths agree, which is all that can fail.
        hex::encode_to_slice(sha.finish(), &mut self.hash).ok();
        self.seq += 1;
    }
}

/// The number that a record starts with.
pub fn seq_of(line: &[u8]) -> Option<u64> {
    let rest = line.strip_prefix(b"{\"seq\":")?;
    std::str::from_utf8(rest.get(..memchr::memchr(b',', rest)?)?).ok()?.parse().ok()
}

fn split(line: &[u8]) -> Option<(&[u8], &[u8; HASH_DIGITS])> {
    let (content, hash) = line.strip_suffix(END)?.split_last_chunk()?;
    Some((content.strip_suffix(HASH_FIELD)?, hash))
}
