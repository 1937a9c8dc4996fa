//! The embedded back end.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use rusqlite::{Connection, OptionalExtension};

use super::{Backend, Change, Counter, Plain, Reach, Reservation, Wanted};

const FORMATS: &[&str] = &["
    CREATE TABLE records (kind TEXT NOT NULL, id TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, id))
        WITHOUT ROWID;
    CREATE TABLE counters (
        owner TEXT NOT NULL, name TEXT NOT NULL, total INTEGER NOT NULL, expires INTEGER NOT NULL,
        PRIMARY KEY (owner, name)
    ) WITHOUT ROWID;
    CREATE INDEX counters_by_expiry ON counters (expires);"];

pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let connection = open_database(path, FORMATS)?;
        // A removed secret should not linger in a free page, even sealed.
        connection.pragma_update(None, "secure_delete", "FAST")?;
        Ok(Self(connection))
    }

    pub fn records(&self) -> anyhow::Result<Vec<Plain>> {
        let mut select = self.0.prepare("SELECT kind, id, value FROM records")?;
        let records = select
            .query_map([], |row| Ok(Plain { table: row.get(0)?, id: row.get(1)?, value: row.get(2)? }))?;
        Ok(records.collect::<Result<_, _>>()?)
    }

    pub fn replace(&mut self, records: &[Plain]) -> anyhow::Result<()> {
        let transaction = self.0.transaction()?;
        transaction.execute("DELETE FROM records", [])?;
        for Plain { table, id, value } in records {
            transaction
                .prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3)")?
                .execute((table, id, value))?;
        }
        transaction.commit()?;
        // Nothing that an old key sealed should linger in a free page.
        Ok(self.0.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")?)
    }
}

impl Backend for Sqlite {
    fn load(&mut self, table: &str) -> anyhow::Result<Vec<(String, String)>> {
        let mut select = self.0.prepare_cached("SELECT id, value FROM records WHERE kind = ?1")?;
        Ok(select.query_map([table], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
    }

    fn apply(&mut self, changes: &[Change]) -> anyhow::Result<Reach> {
        let transaction = self.0.transaction()?;
        {
            let mut put = transaction.prepare_cached("INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3)")?;
            let mut delete = transaction.prepare_cached("DELETE FROM records WHERE kind = ?1 AND id = ?2")?;
            for Change { table, id, value, .. } in changes {
                match value {
                    Some(value) => put.execute((table, id, value))?,
                    None => delete.execute((table, id))?,
                };
            }
        }
        transaction.commit()?;
        Ok(Reach::Everywhere)
    }

    fn reserve(&mut self, wanted: &[Wanted]) -> anyhow::Result<Vec<Reservation>> {
        let transaction = self.0.transaction()?;
        let reserve = |wanted: &Wanted| {
            let Counter { owner, name, expires } = &*wanted.counter;
            let total: Option<i64> = transaction
                .prepare_cached("SELECT total FROM counters WHERE owner = ?1 AND name = ?2")?
                .query_row((owner, name), |row| row.get(0))
                .optional()?;
            let reservation = wanted.grant(total.unwrap_or(0).try_into()?);
            if reservation.granted > 0 {
                let mut put =
                    transaction.prepare_cached("INSERT OR REPLACE INTO counters VALUES (?1, ?2, ?3, ?4)")?;
                put.execute((owner, name, i64::try_from(reservation.total)?, expires))?;
            }
            Ok(reservation)
        };
        let reserved = wanted.iter().map(reserve).collect::<anyhow::Result<_>>()?;
        transaction.commit()?;
        Ok(reserved)
    }

    fn give_back(&mut self, unused: &[(Arc<Counter>, u64)]) -> anyhow::Result<()> {
        let transaction = self.0.transaction()?;
        for (counter, amount) in unused {
            transaction
                .prepare_cached(
                    "UPDATE counters SET total = max(0, total - ?3) WHERE owner = ?1 AND name = ?2",
                )?
                .execute((&counter.owner, &counter.name, i64::try_from(*amount)?))?;
        }
        Ok(transaction.commit()?)
    }

    fn forget_counters(&mut self, owners: &[String]) -> anyhow::Result<()> {
        let transaction = self.0.transaction()?;
        for owner in owners {
            transaction.prepare_cached("DELETE FROM counters WHERE owner = ?1")?.execute([owner])?;
        }
        transaction.execute("DELETE FROM counters WHERE expires < unixepoch()", ())?;
        Ok(transaction.commit()?)
    }
}

/// Opens a database whose commits are synced, and brings it to the last of `formats`.
/// Each format is the SQL that makes it from the one before; `user_version` counts those applied.
pub fn open_database(path: &Path, formats: &[&str]) -> anyhow::Result<Connection> {
    let open = || {
        crate::home::private_file(path)?;
        let mut connection = Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;",
        )?;
        let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(missing) = formats.get(found as usize..) else {
            bail!("it has format {found}, and this Keyleash knows up to {}; run a newer one", formats.len());
        };
        for (format, sql) in (found + 1..).zip(missing) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(sql)?;
            transaction.pragma_update(None, "user_version", format)?;
            transaction.commit()?;
        }
        Ok(connection)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}
