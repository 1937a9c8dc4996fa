//! Work on a whole store: backing it up, restoring it, and giving it a new master key.

use std::path::Path;

use anyhow::{Context, ensure};
use keyleash_sdk::Freeze;
use serde_json::json;

use crate::audit::Subject;
use crate::broker::read_policy;
use crate::home::{Home, HomeLock, MASTER_KEY_VARIABLE, write_private};
use crate::identities::keep_stops;
use crate::server;
use crate::store::sqlite::Sqlite;
use crate::store::{MasterKey, Place, Plain, Record};

/// The first line names the format. The rest is a JSON list of records, encrypted as one.
const HEADING: &str = "keyleash backup 1\n";
const NEW_KEY_VARIABLE: &str = "KEYLEASH_NEW_MASTER_KEY";

/// Returns how many records it holds.
pub fn write(home: &Home, file: &Path) -> anyhow::Result<usize> {
    home.require()?;
    ensure!(!file.exists(), "{} exists already", file.display());
    let records = Place::lasting_records(home)?;
    let sealed = checked_key(home)?.encrypt(HEADING, &serde_json::to_vec(&records)?)?;
    write_private(file, &[HEADING.as_bytes(), &sealed].concat())
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(records.len())
}

pub async fn restore(home: &Home, file: &Path, backup_key: Option<MasterKey>) -> anyhow::Result<usize> {
    let (lock, key) = (stopped(home).await?, checked_key(home)?);
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let sealed = bytes
        .strip_prefix(HEADING.as_bytes())
        .context("that is not a backup in a format that this Keyleash knows")?;
    let backup_key = backup_key.as_ref().unwrap_or(&key);
    let opened = backup_key
        .decrypt(HEADING, sealed)
        .context("the backup is damaged, or has another master key: see --master-key-file")?;
    let mut records: Vec<Plain> = serde_json::from_slice(&opened)?;
    records.iter_mut().try_for_each(|record| backup_key.reseal(record, &key))?;
    let restored = records.len();

    let place = Place::of(&read_policy(home)?, home)?;
    // Brings this node's copy up to date, for the agents that were killed since the backup.
    place.open(home, &key)?;
    let current = Place::lasting_records(home)?;
    keep_freezes(&mut records, &current);
    keep_stops(&mut records, current);
    place.replace(home, &key, records)?;
    record(home, lock, "restore", json!({ "records": restored })).await?;
    Ok(restored)
}

/// Each step can be run again, so after a crash the same command finishes the work.
pub async fn rotate_master_key(home: &Home) -> anyhow::Result<()> {
    let (lock, old) = (stopped(home).await?, home.master_key()?);
    let (is_in_file, pending_file) =
        (std::env::var_os(MASTER_KEY_VARIABLE).is_none(), home.folder.join("master.key.new"));
    let place = Place::of(&read_policy(home)?, home)?;
    let text = match std::env::var(NEW_KEY_VARIABLE).or_else(|_| std::fs::read_to_string(&pending_file)) {
        Ok(text) => text.into(),
        Err(_) if is_in_file && matches!(place, Place::Embedded) => MasterKey::generate(),
        Err(_) => anyhow::bail!("set {NEW_KEY_VARIABLE} to 32 random bytes in base64"),
    };
    let new = MasterKey::parse(&text).context(NEW_KEY_VARIABLE)?;
    if is_in_file {
        write_private(&pending_file, text.as_bytes())?;
    }
    let reseal = |mut records: Vec<Plain>| {
        records.iter_mut().try_for_each(|record| old.reseal(record, &new)).map(|()| records)
    };
    if let Place::Redis(_) = place {
        match place.open(home, &old) {
            Ok(_) => place.replace(home, &new, reseal(Place::lasting_records(home)?)?)?,
            // Another node has been first.
            Err(error) => drop(place.open(home, &new).map_err(|_| error)?),
        }
    }
    let mut embedded = Sqlite::open(&home.store_file())?;
    let records = reseal(embedded.records()?)?;
    ensure!(opens(&new, &records), "the master key does not open this home");
    embedded.replace(&records)?;
    if is_in_file {
        write_private(&home.master_key_file(), text.as_bytes())?;
        std::fs::remove_file(pending_file)?;
    }
    record(&home.with_master_key(new), lock, "rotate", json!({ "key": "master_key" })).await
}

/// Only a thaw lifts one.
fn keep_freezes(restored: &mut Vec<Plain>, current: &[Plain]) {
    for freeze in current.iter().filter(|record| record.table == Freeze::TABLE) {
        restored.retain(|record| record.table != freeze.table || record.id != freeze.id);
        restored.push(freeze.clone());
    }
}

async fn stopped(home: &Home) -> anyhow::Result<HomeLock> {
    home.require()?;
    crate::process::forbid_core_dumps()?;
    server::lock(home).await.context("stop the gateway first")
}

/// A wrong key would make a backup that cannot be restored, or a store that cannot be opened.
fn checked_key(home: &Home) -> anyhow::Result<MasterKey> {
    let key = home.master_key()?;
    ensure!(
        opens(&key, &Sqlite::open(&home.store_file())?.records()?),
        "the master key does not open this home"
    );
    Ok(key)
}

fn opens(key: &MasterKey, records: &[Plain]) -> bool {
    records.iter().any(|record| crate::broker::is_audit_key(record, key))
}

async fn record(home: &Home, lock: HomeLock, kind: &str, details: serde_json::Value) -> anyhow::Result<()> {
    let (broker, _) = server::open_for_command(home.clone(), lock, read_policy(home)?).await?;
    broker.audit.record(&Subject::new(kind), &details);
    Ok(broker.flush().await?)
}
