//! The fields by which records are found.

use std::borrow::Cow;

use keyleash_sdk::{AuditQuery, Code};
use serde::{Deserialize, Serialize};

use crate::tokens::{Claims, Node};

/// Who and what a record is about. These fields lead the record, and each is indexed.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Subject<'a> {
    pub kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

impl<'a> Subject<'a> {
    pub fn new(kind: &'a str) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn token(self, node: &'a Node) -> Self {
        Self { agent: Some(&node.agent), task_id: Some(&node.task.id), token_id: Some(&node.id), ..self }
    }

    pub fn claims(self, claims: &'a Claims) -> Self {
        Self {
            agent: Some(&claims.sub),
            task_id: Some(&claims.task_id),
            token_id: Some(&claims.token_id),
            ..self
        }
    }

    pub fn agent(self, agent: &'a str) -> Self {
        Self { agent: Some(agent), ..self }
    }

    pub fn user(self, user: &'a str) -> Self {
        Self { user: Some(user), ..self }
    }

    pub fn refused(self, code: Code) -> Self {
        Self { code: Some(code), ..self }
    }
}

/// The same fields, read back from a record or taken from a query.
#[derive(Default, Deserialize)]
pub struct Terms<'a> {
    pub kind: Option<Cow<'a, str>>,
    agent: Option<Cow<'a, str>>,
    task_id: Option<Cow<'a, str>>,
    token_id: Option<Cow<'a, str>>,
    user: Option<Cow<'a, str>>,
    service: Option<Cow<'a, str>>,
    operation: Option<Cow<'a, str>>,
    decision: Option<Cow<'a, str>>,
    pub code: Option<Cow<'a, str>>,
    pub time: Option<jiff::Timestamp>,
}

impl<'a> Terms<'a> {
    pub fn of_query(query: &'a AuditQuery) -> Self {
        let field = |value: &'a Option<String>| value.as_deref().map(Cow::Borrowed);
        Self {
            kind: field(&query.kind),
            agent: field(&query.agent),
            task_id: field(&query.task),
            token_id: field(&query.token),
            user: field(&query.user),
            service: field(&query.service),
            operation: field(&query.operation),
            decision: field(&query.decision),
            code: field(&query.code),
            time: None,
        }
    }

    /// Each field that is set, spelled as it stands in a record: `"agent":"support"`.
    pub fn spelled(&self) -> Vec<String> {
        let spell = |(name, value): (&str, Option<&str>)| {
            Some(format!("\"{name}\":{}", serde_json::Value::from(value?)))
        };
        self.fields().into_iter().filter_map(spell).collect()
    }

    pub fn include(&self, wanted: &Terms<'_>) -> bool {
        self.fields().iter().zip(wanted.fields()).all(|(own, wanted)| wanted.1.is_none() || own.1 == wanted.1)
    }

    /// The rarest first.
    fn fields(&self) -> [(&'static str, Option<&str>); 9] {
        [
            ("token_id", self.token_id.as_deref()),
            ("task_id", self.task_id.as_deref()),
            ("user", self.user.as_deref()),
            ("code", self.code.as_deref()),
            ("operation", self.operation.as_deref()),
            ("agent", self.agent.as_deref()),
            ("service", self.service.as_deref()),
            ("kind", self.kind.as_deref()),
            ("decision", self.decision.as_deref()),
        ]
    }
}
