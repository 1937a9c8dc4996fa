//! A record as the nodes share it: with a version, so that any two copies can be merged.

use std::fmt;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;

use crate::store::{MasterKey, is_volatile};

const VERSION_BYTES: usize = 30;
/// How long a deletion is remembered. By then a deleted token is past renewing, and a sign-in has lapsed.
const VOLATILE_TOMBSTONE: Duration = Duration::from_secs(13 * 3600);
const TOMBSTONE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Of two copies of a record the higher wins: by rank, then by time, then by the writer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub rank: u32,
    pub micros: u64,
    pub writer: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// `table/id`.
    pub key: String,
    pub version: Version,
    /// None is a tombstone.
    pub value: Option<String>,
}

/// A row as it came from Redis.
pub struct SealedRow {
    pub key: String,
    pub version: Version,
    bytes: Vec<u8>,
}

impl Version {
    /// Later than `known`, whatever this node's clock says.
    pub fn after(known: Option<Self>, rank: u32, writer: u32) -> Self {
        Self { rank, micros: now_micros().max(known.map_or(0, |known| known.micros + 1)), writer }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let part = |range| u64::from_str_radix(text.get(range)?, 16).ok();
        Some(Self {
            rank: part(0..8)?.try_into().ok()?,
            micros: part(8..22)?,
            writer: part(22..VERSION_BYTES)?.try_into().ok()?,
        })
    }
}

/// Versions sort as their texts do.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}{:014x}{:08x}", self.rank, self.micros, self.writer)
    }
}

impl Row {
    pub fn table_and_id(&self) -> (&str, &str) {
        self.key.split_once('/').unwrap_or_default()
    }

    /// Whether a deletion of it would have been forgotten by now.
    pub fn is_old(&self) -> bool {
        let kept = if is_volatile(self.table_and_id().0) { VOLATILE_TOMBSTONE } else { TOMBSTONE };
        u128::from(now_micros().saturating_sub(self.version.micros)) > kept.as_micros()
    }

    /// The field and value for Redis, which can neither read the record nor forge one.
    pub fn seal(&self, key: &MasterKey) -> anyhow::Result<[Vec<u8>; 2]> {
        let version = self.version.to_string();
        let sealed = key.encrypt(
            &binding(&self.key, self.version),
            self.value.as_deref().unwrap_or_default().as_bytes(),
        )?;
        Ok([self.key.clone().into_bytes(), [version.as_bytes(), &sealed].concat()])
    }
}

impl SealedRow {
    /// Takes fields and values in turn.
    pub fn parse_all(flat: Vec<Vec<u8>>) -> anyhow::Result<Vec<Self>> {
        let mut items = flat.into_iter();
        let parse = |(key, bytes): (Vec<u8>, Vec<u8>)| {
            let version = Version::parse(std::str::from_utf8(bytes.get(..VERSION_BYTES)?).ok()?)?;
            Some(Self { key: String::from_utf8(key).ok()?, version, bytes })
        };
        std::iter::from_fn(|| items.next().zip(items.next()))
            .map(|row| parse(row).context("a record is damaged"))
            .collect()
    }

    pub fn open(self, key: &MasterKey) -> anyhow::Result<Row> {
        let sealed = self.bytes.get(VERSION_BYTES..).unwrap_or_default();
        let opened = key.decrypt(&binding(&self.key, self.version), sealed).with_context(|| {
            format!(
                "the master key does not open `{}`: give every node the same KEYLEASH_MASTER_KEY",
                self.key
            )
        })?;
        let value = String::from_utf8(opened.to_vec())?;
        Ok(Row { key: self.key, version: self.version, value: (!value.is_empty()).then_some(value) })
    }
}

fn binding(key: &str, version: Version) -> String {
    format!("redis/{version}/{key}")
}

fn now_micros() -> u64 {
    Timestamp::now().as_microsecond().try_into().unwrap_or(0)
}
