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
            ("ask", _) => ("wait", "asked"),
            (_, Some("ask")) => ("wait", "held"),
            ("approve", _) => ("good", "approved"),
            ("reject", _) => ("bad", "rejected"),
            ("kill" | "detection", _) => ("bad", kind.as_str()),
            (kind, _) => ("idle", kind),
        };
        (tone, word.replace('_', " "))
    }

    pub fn what(&self) -> String {
        let AuditRecord { method, host, path, detail, summary, token_id, rest, .. } = &self.record;
        if let Some(method) = method {
            return format!(
                "{method} {}{}",
                host.as_deref().unwrap_or_default(),
                path.as_deref().unwrap_or_default()
            );
        }
        if let Some(call) = rest.get("call") {
            return format!("of the call in record {call}");
        }
        let field = |name: &str| rest.get(name)?.as_str();
        let claim = field("purpose").map(|purpose| format!("claims “{purpose}”"));
        let telling =
            [summary.as_deref(), detail.as_deref(), field("name"), field("state"), claim.as_deref()];
        let what = telling.into_iter().flatten().next().or(token_id.as_deref()).or(field("policy"));
        let reason = field("reason").map(|reason| format!(" ({reason})"));
        format!("{}{}", what.unwrap_or_default(), reason.unwrap_or_default())
    }

    /// Why it was refused, the upstream's status, or the agent that a person acted on.
    pub fn result(&self) -> String {
        let AuditRecord { code, status, user, agent, .. } = &self.record;
        let code = code.clone().filter(|code| code != "approval_pending");
        let agent = agent.clone().filter(|_| user.is_some());
        code.or(status.map(|status| status.to_string())).or(agent).unwrap_or_default()
    }

    pub fn whole_as_html(&self) -> String {
        body::json(&self.raw).unwrap_or_default()
    }
}
