//! What the policy in force decides, asked with nothing dialled.

use anyhow::{Context, Result};
use http::HeaderMap;
use jiff::Timestamp;
use keyleash_policy::{Example, Link, Operation, Policy, Tier};
use keyleash_sdk::AuditQuery;

use crate::cli::{count, joined, short};
use crate::evidence::records::{Fields, Log};
use crate::evidence::{diff, history};
use crate::verify::Outcome;
use crate::verify::finding::Verdict;
use crate::verify::gate::Gate;

/// The policy's own tests, and for every agent and operation that no request gets more than its grants say.
pub fn matrix(gate: &Gate<'_>) -> Result<Verdict> {
    let policy = gate.policy;
    let mut failures = policy.failed_tests();
    for operation in policy.operations() {
        let Some(example) = sample(policy, operation) else { continue };
        for agent in policy.agents() {
            let (found, granted) = (
                policy.explain(&example, &[Link { agent: &agent.name, scope: None }]),
                policy.standing(&agent.name, operation),
            );
            if found.is_of(operation) && found.decision < granted.best() {
                failures.push(format!(
                    "{} gets {} for {operation}, though its grants say {granted}",
                    agent.name, found.decision
                ));
            }
        }
    }
    if !failures.is_empty() {
        return Ok(Verdict::failed(failures.join("; ")));
    }
    let (agents, operations) =
        (count(policy.agents().len(), "agent"), count(policy.operations().count(), "operation"));
    Ok(Verdict::passed(format!(
        "{agents} against {operations}; {} passed",
        count(policy.tests().len(), "test")
    )))
}

/// None for an operation that a path alone does not name, such as an MCP tool.
fn sample(policy: &Policy, operation: &Operation) -> Option<Example> {
    let (method, pattern) = operation.matches.first()?.split_once(' ')?;
    let path: Vec<&str> = pattern
        .trim()
        .split('/')
        .map(|segment| if segment.starts_with('{') { "1" } else { segment })
        .collect();
    let (origin, path) = policy.service(&operation.service)?.locate(&path.join("/"))?;
    Example::new(method, &format!("{origin}{path}"), HeaderMap::new(), None).ok()
}

/// A right to change something that is new since the gate last let this agent by needs a test to own it.
pub async fn new_rights(gate: &Gate<'_>) -> Result<Verdict> {
    let (name, mut accepted) = (&gate.agent.name, None::<(String, Timestamp)>);
    let runs =
        AuditQuery { agent: Some(name.clone()), kind: Some("verify".to_owned()), ..AuditQuery::default() };
    gate.console
        .each(runs, |run| {
            if run.field("outcome") != Some(Outcome::Failed) {
                accepted = run.field("policy").map(|digest| (digest, run.time));
            }
        })
        .await?;
    let Some((digest, time)) = accepted else {
        return Ok(Verdict::passed("no earlier run is on record to compare with"));
    };
    let before = history::fetch(gate.console, &digest).await?;
    let before =
        before.with_context(|| format!("policy {}, which last passed, is no longer kept", short(&digest)))?;
    before.expire(time);

    let tests = || gate.policy.tests().iter().filter(|test| test.agent == *name);
    let is_unowned = |operation: &&Operation| {
        let best = gate.policy.standing(name, operation).best();
        operation.tier > Tier::Read
            && best < diff::standing(&before, name, &operation.service, &operation.name).best()
            && !tests().any(|test| test.expect == best && test.is_about(gate.policy, operation))
    };
    let (gained, digest) = (joined(gate.policy.operations().filter(is_unowned)), short(&digest));
    Ok(match gained.is_empty() {
        true => Verdict::passed(format!("none without a test since policy {digest}")),
        false => Verdict::failed(format!(
            "since policy {digest} it has gained {gained}; add a test that expects that, or run `keyleash rollback {digest}`"
        )),
    })
}
