//! What the store holds, and how it is changed.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cluster::Version;

/// No later write undoes a change of this rank.
pub const FINAL_RANK: u32 = u32::MAX;

/// A kind of stored value. A table whose name starts with `node_` belongs to one home, and is never shared.
pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TABLE: &'static str;

    /// When two nodes write it at once the higher rank wins, and at equal rank the later.
    fn rank(&self) -> u32 {
        0
    }
}

pub struct Change {
    pub table: &'static str,
    pub id: String,
    /// JSON, or none to delete.
    pub value: Option<String>,
    pub(super) version: Version,
}

/// A record of any kind, as a backup holds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plain {
    pub table: String,
    pub id: String,
    pub value: String,
}

/// Records that let someone in, and whose ids never come again. Deleting one is final, and no backup has any.
pub fn is_volatile(table: &str) -> bool {
    matches!(
        table,
        "tasks"
            | "tokens"
            | "approvals"
            | "sign_ins"
            | "sign_in_links"
            | "enrolment_links"
            | "passkey_prompts"
            | "sso_journeys"
    )
}

impl Change {
    pub fn put<R: Record>(id: &str, record: &R) -> Self {
        // Records are plain data and always serialise; were one not to, forgetting it denies.
        Self::new::<R>(id, serde_json::to_string(record).ok(), record.rank())
    }

    pub fn delete<R: Record>(id: &str) -> Self {
        Self::new::<R>(id, None, if is_volatile(R::TABLE) { FINAL_RANK } else { 0 })
    }

    pub(super) fn key(&self) -> String {
        format!("{}/{}", self.table, self.id)
    }

    fn new<R: Record>(id: &str, value: Option<String>, rank: u32) -> Self {
        Self { table: R::TABLE, id: id.to_owned(), value, version: Version { rank, ..Version::default() } }
    }
}

impl Plain {
    pub fn is_own(&self) -> bool {
        self.table.starts_with("node_")
    }

    /// Whether it may move to another store.
    pub fn is_lasting(&self) -> bool {
        !self.is_own() && !is_volatile(&self.table) && self.table != "roster"
    }
}
