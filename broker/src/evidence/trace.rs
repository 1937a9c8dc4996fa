//! The path of a task: its tokens as a tree, each with what it did.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use keyleash_sdk::{AuditQuery, AuditRecord};
use serde::Serialize;

use super::records::{Fields, Joiner, Log};

/// Like calls in a row past this many are only counted.
const LIKE_CALLS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Trace {
    pub task_id: String,
    /// As in the `traceparent` of its calls.
    pub trace_id: String,
    /// The root. There are several only when retention has removed the start of the task.
    pub tokens: Vec<Token>,
}

#[derive(Default, Serialize)]
pub struct Token {
    pub token_id: String,
    pub agent: String,
    pub first_seen: Timestamp,
    pub mint: Option<AuditRecord>,
    pub renewals: u64,
    pub events: Vec<Event>,
    pub children: Vec<Token>,
}

#[derive(Serialize)]
pub struct Event {
    pub record: AuditRecord,
    /// The like calls that followed it, and are not listed.
    pub more: u64,
}

impl Trace {
    pub async fn of(log: &impl Log, task_id: &str) -> anyhow::Result<Self> {
        let (mut joiner, mut tokens) = (Joiner::default(), HashMap::<String, Token>::new());
        let mut add = |record: AuditRecord| {
            let id = record.token_id.clone().unwrap_or_default();
            tokens.entry(id).or_insert_with(|| Token::first_seen_in(&record)).add(record);
        };
        let query = AuditQuery { task: Some(task_id.to_owned()), ..AuditQuery::default() };
        log.each(query, |record| joiner.join(record).into_iter().for_each(&mut add)).await?;
        joiner.unfinished().for_each(add);
        anyhow::ensure!(!tokens.is_empty(), "the audit log has no task `{task_id}`");

        // What concerns the task as a whole belongs to its root.
        let shared = tokens.remove("");
        let mut below: HashMap<Option<String>, Vec<Token>> = HashMap::new();
        let known: HashSet<String> = tokens.keys().cloned().collect();
        for token in tokens.into_values() {
            below.entry(token.parent_id().filter(|parent| known.contains(parent))).or_default().push(token);
        }
        let mut roots = below.remove(&None).unwrap_or_default();
        if let (Some(root), Some(shared)) = (roots.first_mut(), shared) {
            root.events.extend(shared.events);
        }
        let tokens = adopt(roots, &mut below);
        Ok(Self { task_id: task_id.to_owned(), trace_id: super::trace_context::trace_id(task_id), tokens })
    }
}

impl Token {
    fn first_seen_in(record: &AuditRecord) -> Self {
        let (token_id, agent) =
            (record.token_id.clone().unwrap_or_default(), record.agent.clone().unwrap_or_default());
        Self { token_id, agent, first_seen: record.time, ..Self::default() }
    }

    fn parent_id(&self) -> Option<String> {
        self.mint.as_ref()?.field("parent_id")
    }

    fn add(&mut self, record: AuditRecord) {
        let is_like = |event: &&Event| {
            let other = &event.record;
            (&other.kind, &other.host, &other.operation, &other.code, other.status)
                == (&record.kind, &record.host, &record.operation, &record.code, record.status)
        };
        let changes_nothing = record.code.is_some() || record.text("tier") == Some("read");
        let is_routine = record.kind == "call"
            && changes_nothing
            && record.approval_id.is_none()
            && self.events.iter().rev().take(LIKE_CALLS_SHOWN).filter(is_like).count() == LIKE_CALLS_SHOWN;
        match (record.kind.as_str(), &record.code, self.events.last_mut()) {
            ("mint", None, _) => self.mint = Some(record),
            ("renew", None, _) => self.renewals += 1,
            // The calls in it are shown.
            ("tunnel", None, _) => {}
            (_, _, Some(last)) if is_routine => last.more += 1,
            _ => self.events.push(Event { record, more: 0 }),
        }
    }
}

fn adopt(mut tokens: Vec<Token>, below: &mut HashMap<Option<String>, Vec<Token>>) -> Vec<Token> {
    tokens.sort_by_key(|token| token.first_seen);
    for token in &mut tokens {
        token.events.sort_by_key(|event| event.record.time);
        token.children = adopt(below.remove(&Some(token.token_id.clone())).unwrap_or_default(), below);
    }
    tokens
}
