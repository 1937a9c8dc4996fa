//! Going through all the records that a query finds.

use keyleash_sdk::{AuditPage, AuditQuery, AuditRecord, ConsoleClient};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::audit::Audit;

const PAGE: usize = 5000;

/// The log, at hand or behind a console.
pub trait Log: Sync {
    fn page(&self, query: &AuditQuery) -> impl Future<Output = anyhow::Result<AuditPage>> + Send;

    fn each(
        &self,
        query: AuditQuery,
        mut take: impl FnMut(AuditRecord) + Send,
    ) -> impl Future<Output = anyhow::Result<()>> + Send {
        let mut query = AuditQuery { limit: Some(PAGE), ..query };
        async move {
            loop {
                let page = self.page(&query).await?;
                page.parsed()?.into_iter().for_each(&mut take);
                if page.complete {
                    return Ok(());
                }
                query.cursor = Some(page.next);
            }
        }
    }
}

impl Log for Audit {
    async fn page(&self, query: &AuditQuery) -> anyhow::Result<AuditPage> {
        Ok(self.query(query).await?)
    }
}

impl Log for ConsoleClient {
    async fn page(&self, query: &AuditQuery) -> anyhow::Result<AuditPage> {
        Ok(self.audit(query).await?)
    }
}

/// Names a record: `seq` is unique only within a node.
pub type Place = (Option<String>, u64);

/// The fields that [`AuditRecord`] leaves unparsed.
pub trait Fields {
    fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T>;
    fn text(&self, name: &str) -> Option<&str>;
    /// That of the call, for a `call` and its `result` alike.
    fn call(&self) -> Place;
    /// As `service:operation`.
    fn action(&self) -> Option<String>;
    /// As `host:port`.
    fn destination(&self) -> Option<String>;
    /// Whether it says how a call ended.
    fn is_concluded(&self) -> bool;
}

impl Fields for AuditRecord {
    fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.rest.get(name)?).ok()
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.rest.get(name).and_then(Value::as_str)
    }

    fn call(&self) -> Place {
        (self.field("node"), self.field("call").unwrap_or(self.seq))
    }

    fn action(&self) -> Option<String> {
        Some(format!("{}:{}", self.service.as_ref()?, self.operation.as_ref()?))
    }

    fn destination(&self) -> Option<String> {
        let host = self.host.as_ref()?;
        let port: u16 = self.field("port")?;
        Some(if host.contains(':') && !host.starts_with('[') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        })
    }

    fn is_concluded(&self) -> bool {
        self.rest.contains_key("ms")
    }
}

/// Joins each allowed call to its `result`, so that readers see one record for a call.
#[derive(Default)]
pub struct Joiner(std::collections::BTreeMap<Place, AuditRecord>);

impl Joiner {
    /// None while the record waits for its other half. A call is thus given when it ends.
    pub fn join(&mut self, record: AuditRecord) -> Option<AuditRecord> {
        match record.kind.as_str() {
            "call" if record.code.is_none() && !record.is_concluded() => self.0.insert(record.call(), record),
            "result" => {
                let mut call = self.0.remove(&record.call())?;
                (call.status, call.code, call.detail) = (record.status, record.code, record.detail);
                call.rest.extend(record.rest);
                Some(call)
            }
            _ => Some(record),
        }
    }

    /// The calls whose end is not on record.
    pub fn unfinished(self) -> impl Iterator<Item = AuditRecord> {
        self.0.into_values()
    }
}
