//! What an agent can do with an operation, over all of its requests.

use std::fmt;
use std::sync::Arc;

use crate::{Agent, Effect, Operation, Policy, Rule};

/// The rules that matter, each with the effect that it has in the end.
#[derive(Debug, Default)]
pub struct Standing<'p>(Vec<(Effect, &'p Rule)>);

impl Policy {
    /// Those that are granted or refused in their own right.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.services.iter().flat_map(|service| &service.operations).filter(|operation| !operation.incidental)
    }

    pub fn standing(&self, agent: &str, operation: &Operation) -> Standing<'_> {
        let is_cleared = |agent: &&Arc<Agent>| {
            let service = self.service(&operation.service);
            agent.check_current().is_ok()
                && service.is_some_and(|service| agent.check_cleared(service).is_ok())
        };
        let Some(agent) = self.agent(agent).filter(is_cleared) else { return Standing::default() };
        let rules = agent.rules.covering(operation);
        let always = |effect| rules.clone().any(|rule| rule.effect == effect && is_unconditional(rule));
        if always(Effect::Deny) || rules.clone().all(|rule| rule.effect == Effect::Deny) {
            return Standing::default();
        }
        let always_asks = always(Effect::Ask);
        let effect = |rule: &Rule| {
            let asks = always_asks || (operation.tier >= agent.approve_from && !rule.unattended);
            if asks { rule.effect.max(Effect::Ask) } else { rule.effect }
        };
        let mut rules: Vec<_> = rules.map(|rule| (effect(rule), rule)).collect();
        rules.sort_by_key(|(effect, _)| *effect);
        Standing(rules)
    }
}

impl Standing<'_> {
    /// The most that any request can get.
    pub fn best(&self) -> Effect {
        self.0.first().map_or(Effect::Deny, |(effect, _)| *effect)
    }

    /// Whether some request might get more than under `other`. Conditions are compared as text.
    pub fn may_exceed(&self, other: &Standing<'_>) -> bool {
        let is_new_right = |&(effect, rule): &(Effect, &Rule)| {
            effect != Effect::Deny
                && !other.0.iter().any(|&(had, held)| had <= effect && contains(held, rule))
        };
        let is_lifted = |&(effect, rule): &(Effect, &Rule)| {
            rule.effect != Effect::Allow
                && self.best().max(other.best()) < effect
                && !self.0.iter().any(|&(_, kept)| kept.effect >= effect && contains(kept, rule))
        };
        self.0.iter().any(is_new_right) || other.0.iter().any(is_lifted)
    }

    /// Whether a condition reads a part of the request that no audit record keeps.
    pub fn reads_content(&self) -> bool {
        let mut conditions = self.0.iter().filter_map(|(_, rule)| rule.when.as_ref());
        conditions.any(|when| ["body", "query", "headers"].into_iter().any(|part| when.reads(part)))
    }
}

/// As in `allow when body.amount <= 5000; ask; deny for id=internal-*`.
impl fmt::Display for Standing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = Vec::new();
        for (effect, rule) in &self.0 {
            let pins = rule.grant.as_str().split_once(',').map(|(_, pins)| format!(" for {pins}"));
            let when = rule.when().map(|when| format!(" when {when}"));
            parts.push(format!("{effect}{}{}", pins.unwrap_or_default(), when.unwrap_or_default()));
        }
        parts.dedup();
        if parts.is_empty() { Effect::Deny.fmt(f) } else { f.write_str(&parts.join("; ")) }
    }
}

fn is_unconditional(rule: &Rule) -> bool {
    rule.grant.pins().is_empty() && rule.when.is_none()
}

fn contains(wide: &Rule, narrow: &Rule) -> bool {
    wide.grant.pins_contain(&narrow.grant) && wide.when().is_none_or(|when| Some(when) == narrow.when())
}

#[cfg(test)]
#[path = "standing_tests.rs"]
mod tests;
