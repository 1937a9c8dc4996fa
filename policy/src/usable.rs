//! Whether an operation could be used at all, before its arguments are known. This decides incidental
//! operations, and which tools an MCP client is shown.

use crate::grant::Stance;
use crate::protocol::{git, mcp};
use crate::{Action, Agent, Call, Effect, Grant, Link, Policy, Rule, Service};

impl Policy {
    /// Whether some call of this MCP tool could pass.
    pub fn offers_tool(&self, service: &Service, tool: &str, chain: &[Link<'_>]) -> bool {
        let key = mcp::tool_key(tool);
        let mut operations = service.operations.iter().filter(|operation| operation.keys.contains(&key));
        operations.any(|operation| {
            let action = Action::new(operation, Vec::new());
            !chain.is_empty()
                && chain.iter().all(|link| {
                    self.agent(link.agent).and_then(|agent| usable(agent, link, &action)).is_some()
                })
        })
    }
}

impl<'a> Call<'a> {
    /// The rule that an incidental action rides on: one for a push to the same repository, or else any
    /// on the service.
    pub(crate) fn principal(
        &self,
        agent: &'a Agent,
        link: &Link<'_>,
        action: &Action<'a>,
    ) -> Option<&'a Rule> {
        let is_push = action.operation.name == git::DISCOVER;
        let operations = self.service().operations.iter();
        operations
            .filter(|operation| {
                !is_push || [git::PUSH, git::PUSH_PROTECTED, git::DELETE].contains(&operation.name.as_str())
            })
            .find_map(|operation| usable(agent, link, &Action::new(operation, action.named.clone())))
    }
}

/// Pins on the parameters that `action` lacks, and conditions, might go either way, so they are left out.
fn usable<'p>(agent: &'p Agent, link: &Link<'_>, action: &Action<'_>) -> Option<&'p Rule> {
    let could_permit = |grant: &Grant| {
        grant.covers(action.operation)
            && grant.pins().iter().all(|pin| {
                action.param(&pin.name).is_none_or(|value| pin.matches(Some(&value), Stance::Permit))
            })
    };
    let must_deny = |rule: &Rule| {
        rule.effect == Effect::Deny
            && rule.when.is_none()
            && rule.grant.pins().iter().all(|pin| {
                action.param(&pin.name).is_some_and(|value| pin.matches(Some(&value), Stance::Restrict))
            })
    };
    let mut rules = agent.rules.covering(action.operation);
    if link.scope.is_some_and(|scope| !scope.grants().iter().any(could_permit))
        || rules.clone().any(must_deny)
    {
        return None;
    }
    rules.find(|rule| rule.effect != Effect::Deny && could_permit(&rule.grant))
}
