//! Finding stored secrets that are still lying in the working folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use keyleash_sdk::DIGESTS_AT_ONCE;

use super::{Lease, dotenv};
use crate::random::key_digest;

/// Ever finer ways to cut a line, so that a key is found whole however it is quoted or embedded.
const SEPARATORS: [&str; 3] = [" \t\"'`", " \t\"'`=#,;", " \t\"'`=#,;:@/?&"];

/// Only digests leave this machine, and the gateway says no more than which of them it knows.
pub async fn refuse_any(lease: &Lease, files: impl Iterator<Item = &PathBuf>) -> Result<()> {
    let mut places: BTreeMap<String, BTreeSet<&PathBuf>> = BTreeMap::new();
    for file in files {
        for value in values_in(&read(file).unwrap_or_default()) {
            places.entry(key_digest(&value)).or_default().insert(file);
        }
    }
    let mut holders: BTreeSet<&PathBuf> = BTreeSet::new();
    for digests in places.keys().cloned().collect::<Vec<_>>().chunks(DIGESTS_AT_ONCE) {
        let stored = lease.gateway.stored_secrets(&lease.token(), digests).await?;
        holders.extend(stored.iter().filter_map(|digest| places.get(digest)).flatten());
    }
    let named: Vec<String> = holders.iter().map(|file| file.display().to_string()).collect();
    ensure!(
        named.is_empty(),
        "a stored secret is still in {}, where the agent could read it; take it out, or for a .env file run \
         `keyleash import FILE`",
        named.join(" and in ")
    );
    Ok(())
}

/// The start of a plain file. Windows tools save UTF-16, whose zero bytes are dropped.
fn read(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    file.is_file().then(|| File::open(file).ok())??.take(dotenv::MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).replace('\0', ""))
}

fn values_in(text: &str) -> BTreeSet<String> {
    let mut values: BTreeSet<&str> = BTreeSet::new();
    for (line, separators) in text.lines().flat_map(|line| SEPARATORS.map(|separators| (line, separators))) {
        let value = line.split_once('=').map_or(line, |(_, value)| value);
        values.extend([line, value].into_iter().flat_map(|part| part.split(|c| separators.contains(c))));
    }
    let assigned = dotenv::parse(text).into_iter().flatten().map(|entry| entry.value);
    let all = values.into_iter().map(str::to_owned).chain(assigned);
    all.filter(|value| crate::credentials::is_unmistakable(value.as_bytes())).collect()
}
