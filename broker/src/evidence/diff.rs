//! Who gains or loses what from one policy to another.

use std::collections::{BTreeMap, BTreeSet};

use keyleash_policy::{Operation, Policy, Standing, Tier};
use serde::Serialize;

#[derive(Serialize)]
pub struct RightChange {
    pub agent: String,
    pub change: Direction,
    /// As `service:operation`.
    pub operation: String,
    pub tier: Tier,
    pub before: String,
    pub after: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Gains,
    Loses,
    /// Some of each, or conditions that cannot be compared.
    Changes,
}

#[derive(Serialize)]
pub struct SettingChange {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

pub fn rights(old: &Policy, new: &Policy) -> Vec<RightChange> {
    let agents: BTreeSet<&str> =
        old.agents().iter().chain(new.agents()).map(|agent| agent.name.as_str()).collect();
    let operations: BTreeMap<String, &Operation> = old
        .operations()
        .chain(new.operations())
        .map(|operation| (operation.to_string(), operation))
        .collect();
    let mut changes = Vec::new();
    for agent in agents {
        for (name, operation) in &operations {
            let [before, after] =
                [old, new].map(|policy| standing(policy, agent, &operation.service, &operation.name));
            let change = match (after.may_exceed(&before), before.may_exceed(&after)) {
                (true, true) => Direction::Changes,
                (true, false) => Direction::Gains,
                (false, true) => Direction::Loses,
                (false, false) => continue,
            };
            changes.push(RightChange {
                agent: agent.to_owned(),
                operation: name.clone(),
                tier: operation.tier,
                before: before.to_string(),
                after: after.to_string(),
                change,
            });
        }
    }
    changes
}

/// An operation that the policy lacks is denied.
pub fn standing<'p>(policy: &'p Policy, agent: &str, service: &str, operation: &str) -> Standing<'p> {
    let operation = policy.service(service).and_then(|service| service.operation(operation));
    operation.map(|operation| policy.standing(agent, operation)).unwrap_or_default()
}

/// Every key that differs, since a budget, a host or a `match` can widen a right as much as a grant does.
pub fn settings(old: &Policy, new: &Policy) -> Vec<SettingChange> {
    let (mut before, mut after) = (old.written_values(), new.written_values());
    let keys: BTreeSet<String> = before.keys().chain(after.keys()).cloned().collect();
    let changes = keys.into_iter().map(|key| SettingChange {
        before: before.remove(&key),
        after: after.remove(&key),
        key,
    });
    changes.filter(|change| change.before != change.after).collect()
}

impl Direction {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Gains => "gains",
            Self::Loses => "loses",
            Self::Changes => "changes",
        }
    }
}
