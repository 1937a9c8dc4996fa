//! This node's own durable copy of all that the cluster shares, deletions included.

use std::path::Path;

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension};

use super::row::{Row, Version};
use crate::store::Plain;
use crate::store::sqlite::open_database;

const FORMATS: &[&str] = &["
    CREATE TABLE rows (key TEXT PRIMARY KEY, version TEXT NOT NULL, value TEXT) WITHOUT ROWID;
    CREATE TABLE own (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;"];

pub struct Mirror(Connection);

impl Mirror {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        open_database(path, FORMATS).map(Self)
    }

    /// None unless the home has been in a cluster. A start that failed to join one leaves a file too.
    pub fn of_member(path: &Path) -> anyhow::Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let mirror = Self::open(path)?;
        let is_member = mirror.own("cluster")?.is_some();
        Ok(is_member.then_some(mirror))
    }

    /// A fact about this node, such as its name or its cluster.
    pub fn own(&self, name: &str) -> anyhow::Result<Option<String>> {
        Ok(self.0.query_row("SELECT value FROM own WHERE name = ?1", [name], |row| row.get(0)).optional()?)
    }

    pub fn set_own(&self, name: &str, value: &str) -> anyhow::Result<()> {
        self.0.execute("INSERT OR REPLACE INTO own VALUES (?1, ?2)", [name, value])?;
        Ok(())
    }

    /// Becomes a copy of another cluster.
    pub fn replace(&mut self, cluster: &str, rows: &[Row]) -> anyhow::Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        transaction.execute("DELETE FROM rows", [])?;
        insert(&transaction, rows)?;
        self.set_own("cluster", cluster)?;
        Ok(transaction.commit()?)
    }

    /// Those whose key starts with `prefix`.
    pub fn rows(&self, prefix: &str) -> anyhow::Result<Vec<Row>> {
        self.select("key >= ?1 AND key < ?1 || char(1114111)", [prefix])
    }

    /// The same, without the deleted.
    pub fn records(&self, prefix: &str) -> anyhow::Result<Vec<Plain>> {
        let plain = |row: Row| {
            let (table, id) = row.table_and_id();
            Some(Plain { table: table.to_owned(), id: id.to_owned(), value: row.value? })
        };
        Ok(self.rows(prefix)?.into_iter().filter_map(plain).collect())
    }

    pub fn tombstones(&self) -> anyhow::Result<Vec<Row>> {
        self.select("value IS NULL", [])
    }

    /// Keeps each row that is newer than the one here.
    pub fn write(&mut self, rows: &[Row]) -> anyhow::Result<()> {
        let transaction = self.0.transaction()?;
        insert(&transaction, rows)?;
        Ok(transaction.commit()?)
    }

    pub fn forget(&mut self, rows: &[Row]) -> anyhow::Result<()> {
        let transaction = self.0.transaction()?;
        for row in rows {
            let mut delete =
                transaction.prepare_cached("DELETE FROM rows WHERE key = ?1 AND version = ?2")?;
            delete.execute((&row.key, row.version.to_string()))?;
        }
        Ok(transaction.commit()?)
    }

    fn select(&self, condition: &str, parameters: impl rusqlite::Params) -> anyhow::Result<Vec<Row>> {
        let mut select =
            self.0.prepare_cached(&format!("SELECT key, version, value FROM rows WHERE {condition}"))?;
        let rows = select.query_and_then(parameters, |row| {
            let version = Version::parse(row.get_ref(1)?.as_str()?).context("a version is damaged")?;
            Ok(Row { key: row.get(0)?, version, value: row.get(2)? })
        });
        rows?.collect()
    }
}

fn insert(connection: &Connection, rows: &[Row]) -> anyhow::Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO rows VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET version = ?2, value = ?3 WHERE version < ?2",
    )?;
    for Row { key, version, value } in rows {
        insert.execute((key, version.to_string(), value))?;
    }
    Ok(())
}
