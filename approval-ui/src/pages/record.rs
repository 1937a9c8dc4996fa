//! An audit record in one line.

use keyleash_sdk::{AuditPage, AuditRecord};

use super::body;
use crate::Result;

pub struct Line {
    pub record: AuditRecord,
    raw: String,
}

impl Line {
    pub fn all(page: &AuditPage) -> Result<Vec<Self>> {
        let line = |raw: &str| Ok(Self { record: serde_json::from_str(raw)?, raw: raw.to_owned() });
        page.records.iter().map(|raw| line(raw.get())).collect()
    }

    /// A class for its colour, and a word.
    pub fn badge(&self) -> (&'static str, String) {
        let AuditRecord { kind, decision, .. } = &self.record;
        let (tone, word) = match (kind.as_str(), decision.as_deref()) {
            ("call" | "tunnel", Some("allow")) => ("good", "allowed"),
            (_, Some("deny")) => ("bad", "refused"),
            ("ask", _) | (_, Some("ask")) => ("wait", "held"),
            ("approve", _) => ("good", "approved"),
            ("reject", _) => ("bad", "rejected"),
            ("kill" | "detection", _) => ("bad", kind.as_str()),
            (kind, _) => ("idle", kind),
        };
        (tone, word.replace('_', " "))
    }

    pub fn what(&self) -> String {
        let AuditRecord { method, host, path, detail, summary, operation, status, .. } = &self.record;
        match (method, detail, summary) {
            (Some(method), ..) => {
                format!(
                    "{method} {}{}",
                    host.as_deref().unwrap_or_default(),
                    path.as_deref().unwrap_or_default()
                )
            }
            (None, Some(detail), Some(summary)) => format!("{detail}: {summary}"),
            (None, Some(text), None) | (None, None, Some(text)) => text.clone(),
            (None, None, None) if status.is_some() => "the upstream answered".into(),
            (None, None, None) => operation.clone().unwrap_or_default(),
        }
    }

    /// Why it was refused, or else the upstream's status.
    pub fn result(&self) -> String {
        let status = self.record.status.map(|status| status.to_string());
        self.record.code.clone().or(status).unwrap_or_default()
    }

    pub fn whole_as_html(&self) -> String {
        body::json(&self.raw).unwrap_or_default()
    }
}
