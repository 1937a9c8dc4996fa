//! A signed account of one task: what it was given, what it did, and that nothing of it is left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use jiff::Timestamp;
use keyleash_sdk::{AuditQuery, AuditRecord, Code};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::records::{Fields, Joiner, Log};
use super::tally::Tally;
use crate::audit::{Checkpoint, PublicKey};
use crate::broker::Broker;
use crate::refusal::{Refusal, Refused};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedReceipt {
    /// Left unparsed, so that the signature covers fields that a reader does not know.
    pub receipt: Value,
    pub public_key: PublicKey,
    pub signature: String,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub task_id: String,
    pub agent: String,
    pub issued: Timestamp,
    pub started: Timestamp,
    pub started_by: Option<String>,
    pub purpose: Option<String>,
    pub sandbox: Option<String>,
    /// The digest in force at the start, like `grants`.
    pub policy: String,
    pub grants: Vec<String>,
    /// Other policies that judged some of its calls.
    pub later_policies: BTreeSet<String>,
    /// Operations that it used and did not hold at the start.
    pub beyond_grants: BTreeSet<String>,
    #[serde(flatten)]
    pub observed: Tally,
    pub tokens: BTreeMap<String, TokenEnd>,
    pub all_tokens_dead: bool,
    /// Of the log that this was drawn from.
    pub checkpoint: Checkpoint,
}

#[derive(Serialize, Deserialize)]
pub struct TokenEnd {
    pub agent: String,
    pub parent_id: Option<String>,
    /// It has left the tree of live tokens, so it can neither be used nor renewed.
    pub dead: bool,
    /// The record that ended it, or the token above it. A child that merely expired has none.
    pub ended: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ending {
    pub seq: u64,
    pub time: Timestamp,
    pub kind: String,
    pub by: Option<String>,
}

#[derive(Default)]
struct Story {
    root: Option<AuditRecord>,
    tokens: BTreeMap<String, TokenEnd>,
    policies: BTreeSet<String>,
    tally: Tally,
}

impl Broker {
    pub async fn receipt(&self, task_id: &str) -> Refused<SignedReceipt> {
        let unreadable = |error| Refusal::new(Code::StoreUnavailable, format!("{error:#}"));
        // Before the log is read: then no token that counts as dead can have acted, or delegated, unseen.
        let was_live = self.tokens.tree().root(task_id).is_some();
        let Story { root, mut tokens, mut policies, tally } =
            Story::of(&self.audit, task_id).await.map_err(unreadable)?;
        let root = root.ok_or_else(|| Refusal::not_found("record of the start of the task", task_id))?;
        let endings: Vec<_> = tokens.keys().map(|id| ending(&tokens, id)).collect();
        for ((id, token), ended) in tokens.iter_mut().zip(endings) {
            (token.dead, token.ended) = (!was_live || self.tokens.tree().node(id).is_none(), ended);
        }
        let policy = root.text("policy").unwrap_or_default().to_owned();
        let grants: Vec<String> =
            root.text("grants").unwrap_or_default().split_whitespace().map(Into::into).collect();
        policies.remove(&policy);
        let receipt = Receipt {
            task_id: task_id.to_owned(),
            issued: Timestamp::now(),
            started: root.time,
            purpose: root.field("purpose"),
            sandbox: root.field("sandbox"),
            agent: root.agent.unwrap_or_default(),
            started_by: root.user,
            beyond_grants: self.beyond(&grants, &tally),
            later_policies: policies,
            observed: tally,
            all_tokens_dead: !was_live,
            checkpoint: self.audit.checkpoint().await?,
            policy,
            grants,
            tokens,
        };
        let receipt = serde_json::to_value(receipt).map_err(|error| unreadable(error.into()))?;
        let signature = self.audit.sign(&statement(&receipt));
        Ok(SignedReceipt { receipt, public_key: self.audit.public_key(), signature })
    }

    fn beyond(&self, grants: &[String], tally: &Tally) -> BTreeSet<String> {
        let held: BTreeSet<&str> = grants.iter().filter_map(|grant| grant.split(',').next()).collect();
        let policy = &self.config().policy;
        let is_held = |action: &str, tier: &str| {
            let (service, name) = action.split_once(':').unwrap_or_default();
            let is_incidental = policy
                .service(service)
                .and_then(|service| service.operation(name))
                .is_some_and(|operation| operation.incidental);
            is_incidental || held.contains(action) || held.contains(format!("{service}:@{tier}").as_str())
        };
        let beyond = tally.operations.iter().filter(|(action, used)| !is_held(action, &used.tier));
        beyond.map(|(action, _)| action.clone()).collect()
    }
}

impl Story {
    async fn of(log: &impl Log, task_id: &str) -> anyhow::Result<Self> {
        let (mut story, mut joiner) = (Self::default(), Joiner::default());
        let query = AuditQuery { task: Some(task_id.to_owned()), ..AuditQuery::default() };
        log.each(query, |record| joiner.join(record).into_iter().for_each(|record| story.add(record)))
            .await?;
        joiner.unfinished().for_each(|record| story.add(record));
        Ok(story)
    }

    fn add(&mut self, record: AuditRecord) {
        self.tally.add(&record);
        self.policies.extend(record.field("policy"));
        let (Some(id), None) = (record.token_id.clone(), &record.code) else { return };
        match record.kind.as_str() {
            "mint" => {
                let (agent, parent_id) =
                    (record.agent.clone().unwrap_or_default(), record.field("parent_id"));
                if parent_id.is_none() {
                    self.root = Some(record);
                }
                self.tokens.insert(id, TokenEnd { agent, parent_id, dead: false, ended: None });
            }
            "kill" | "revoke" | "task_end" => {
                let AuditRecord { seq, time, kind, user: by, .. } = record;
                self.tokens.entry(id).and_modify(|token| token.ended = Some(Ending { seq, time, kind, by }));
            }
            _ => {}
        }
    }
}

impl SignedReceipt {
    pub fn check(&self, key: &PublicKey) -> anyhow::Result<Receipt> {
        let is_signed =
            key.signed(&statement(&self.receipt), &hex::decode(&self.signature).unwrap_or_default());
        ensure!(is_signed, "the receipt was changed, or was not signed by this key");
        Ok(Receipt::deserialize(&self.receipt)?)
    }
}

fn ending(tokens: &BTreeMap<String, TokenEnd>, id: &str) -> Option<Ending> {
    std::iter::successors(tokens.get(id), |token| tokens.get(token.parent_id.as_ref()?))
        .find_map(|token| token.ended.clone())
}

/// With sorted keys and no spaces, so that the receipt can be reformatted.
fn statement(receipt: &Value) -> String {
    let mut sorted = receipt.clone();
    sorted.sort_all_objects();
    format!("keyleash receipt\n{sorted}")
}
