//! Recorded calls, judged again under two policies.

use std::collections::{BTreeMap, HashMap};

use http::HeaderMap;
use jiff::Timestamp;
use keyleash_policy::{Authority, Effect, Example, Link, Policy, Scope};
use keyleash_sdk::{AuditQuery, AuditRecord, is_probe};
use serde::Serialize;

use super::diff::standing;
use super::records::{Fields, Log};
use super::tally::request_line;

#[derive(Serialize)]
pub struct Replay {
    pub since: Timestamp,
    pub calls: u64,
    pub differences: Vec<Difference>,
}

#[derive(Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub kind: Kind,
    pub calls: u64,
    pub example: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kind {
    pub agent: String,
    /// As `service:operation`, or else the host.
    pub operation: String,
    /// None where it turns on a body, query or header, which records do not keep.
    pub before: Option<Effect>,
    pub after: Option<Effect>,
}

struct Minted {
    agent: String,
    parent_id: Option<String>,
    scope: Option<Scope>,
}

impl Replay {
    pub async fn of(log: &impl Log, old: &Policy, new: &Policy, since: Timestamp) -> anyhow::Result<Self> {
        let of_kind = |kind: &str| AuditQuery { kind: Some(kind.to_owned()), ..AuditQuery::default() };
        let mut tokens = HashMap::new();
        log.each(of_kind("mint"), |mint| {
            let (parent_id, scope) = (mint.field("parent_id"), mint.field("scope"));
            if let (Some(id), Some(agent), None) = (mint.token_id, mint.agent, mint.code) {
                tokens.insert(id, Minted { agent, parent_id, scope });
            }
        })
        .await?;

        let (mut calls, mut differences) = (0, BTreeMap::new());
        log.each(AuditQuery { since: Some(since), ..of_kind("call") }, |call| {
            // No policy has a say in a call whose token is refused.
            let is_judged = call.code.as_ref().is_none_or(|code| !code.starts_with("token_"));
            let Some(agent) =
                call.agent.as_deref().filter(|_| is_judged && !call.task_id.as_deref().is_some_and(is_probe))
            else {
                return;
            };
            calls += 1;
            if let Some(kind) = difference(old, new, &call, agent, &chain(&tokens, &call, agent)) {
                let example = request_line(&call).unwrap_or_default();
                differences.entry(kind.clone()).or_insert(Difference { kind, calls: 0, example }).calls += 1;
            }
        })
        .await?;
        Ok(Self { since, calls, differences: differences.into_values().collect() })
    }
}

fn chain<'a>(tokens: &'a HashMap<String, Minted>, call: &AuditRecord, agent: &'a str) -> Vec<Link<'a>> {
    let own = call.token_id.as_ref().and_then(|id| tokens.get(id));
    let lineage = std::iter::successors(own, |token| tokens.get(token.parent_id.as_ref()?));
    let mut chain: Vec<_> =
        lineage.map(|token| Link { agent: &token.agent, scope: token.scope.as_ref() }).collect();
    chain.reverse();
    if chain.is_empty() { vec![Link { agent, scope: None }] } else { chain }
}

fn difference(
    old: &Policy,
    new: &Policy,
    call: &AuditRecord,
    agent: &str,
    chain: &[Link<'_>],
) -> Option<Kind> {
    let authority = Authority::parse(&call.destination()?, 443).ok()?;
    let is_local =
        call.service.as_ref().and_then(|name| old.service(name)).is_some_and(|service| service.is_local);
    // A local action's parameters are its body.
    let [before, after] =
        [old, new].map(|policy| decide(policy, call, &authority, chain).filter(|_| !is_local));
    let rules_differ =
        call.service.as_ref().zip(call.operation.as_ref()).is_some_and(|(service, operation)| {
            chain.iter().any(|link| {
                let [before, after] =
                    [old, new].map(|policy| standing(policy, link.agent, service, operation));
                before.may_exceed(&after) || after.may_exceed(&before)
            })
        });
    let operation = call.action().or_else(|| call.destination())?;
    (before != after || (before.is_none() && rules_differ)).then(|| Kind {
        agent: agent.to_owned(),
        operation,
        before,
        after,
    })
}

fn decide(policy: &Policy, call: &AuditRecord, authority: &Authority, chain: &[Link<'_>]) -> Option<Effect> {
    let Ok(scheme) = policy.reaches(authority, chain) else { return Some(Effect::Deny) };
    let method = call.method.as_deref().filter(|method| *method != "CONNECT")?;
    let url = format!("{scheme}://{authority}{}", call.path.as_deref()?);
    let found = policy.explain(&Example::new(method, &url, HeaderMap::new(), None).ok()?, chain);
    let reads_content =
        found.service.as_ref().zip(found.operation.as_ref()).is_some_and(|(service, operation)| {
            chain.iter().any(|link| standing(policy, link.agent, service, operation).reads_content())
        });
    (!found.needs_body && !reads_content).then_some(found.decision)
}
