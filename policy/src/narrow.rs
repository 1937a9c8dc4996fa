//! What a chain of delegations holds, apart from any one request.

use crate::grant::Stance;
use crate::problem::Fault;
use crate::{Authority, Denial, Effect, Grant, Link, Operation, Policy, Scope, Selector};

/// A scope that asks for more than its agent or parent holds.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{grant}` cannot be granted: {reason}")]
pub struct TooWide {
    pub grant: String,
    pub reason: String,
}

impl Policy {
    /// Refuses what `agent` or the `parent` chain plainly lacks. This is a courtesy: every call is judged
    /// against the whole chain anyway.
    pub fn check_scope(&self, parent: &[Link<'_>], agent: &str, scope: &Scope) -> Result<(), TooWide> {
        let own = Link { agent, scope: None };
        scope.grants().iter().try_for_each(|grant| {
            let too_wide = |reason: String| TooWide { grant: grant.to_string(), reason };
            if grant.is_blanket() {
                return Err(too_wide("irreversible operations are granted by name".into()));
            }
            let operations = self.covered(grant).map_err(|fault| too_wide(fault.to_string()))?;
            if operations.is_empty() {
                return Err(too_wide("it names no operation".into()));
            }
            let mut links = parent.iter().chain([&own]);
            links
                .try_for_each(|link| {
                    operations.iter().try_for_each(|operation| self.check_held(link, grant, operation))
                })
                .map_err(too_wide)
        })
    }

    fn check_held(&self, link: &Link<'_>, wanted: &Grant, operation: &Operation) -> Result<(), String> {
        let contains = |held: &Grant| held.covers(operation) && held.pins_contain(wanted);
        let agent =
            self.agent(link.agent).ok_or_else(|| format!("the agent {} is not in the policy", link.agent))?;
        let rules = agent.rules.covering(operation);
        let mut permits = rules.clone().filter(|rule| rule.effect != Effect::Deny);
        if !permits.clone().any(|rule| contains(&rule.grant)) {
            return Err(match permits.next() {
                Some(rule) => format!("{} holds only {}", agent.name, rule.grant),
                None => format!("{} does not hold {operation}", agent.name),
            });
        }
        if link.scope.is_some_and(|scope| !scope.grants().iter().any(contains)) {
            return Err("it is wider than the parent's scope".into());
        }
        let mut denials = rules.filter(|rule| rule.effect == Effect::Deny && rule.when.is_none());
        match denials
            .find(|rule| matches!(wanted.selector(), Selector::Operation(_)) && contains(&rule.grant))
        {
            Some(rule) => Err(format!("it is denied by {}", rule.name)),
            None => Ok(()),
        }
    }

    /// The operations that a grant names.
    pub(crate) fn covered(&self, grant: &Grant) -> Result<Vec<&Operation>, Fault> {
        let services = match self.service(grant.service()) {
            Some(service) => std::slice::from_ref(service),
            None if grant.service() == "*" => self.services(),
            None => {
                let known = self.services.iter().map(|service| service.name.as_str());
                return Err(Fault::new(format!("unknown service `{}`", grant.service()))
                    .nearest(grant.service(), known));
            }
        };
        let all = services.iter().flat_map(|service| &service.operations);
        let Selector::Operation(name) = grant.selector() else {
            return Ok(all.filter(|operation| grant.covers(operation)).collect());
        };
        let named: Vec<&Operation> = services.iter().filter_map(|service| service.operation(name)).collect();
        if named.is_empty() {
            let fault = Fault::new(format!("{} has no operation `{name}`", grant.service()));
            return Err(fault.nearest(name, all.map(|operation| operation.name.as_str())));
        }
        Ok(named)
    }

    /// The grants that every link holds, at once or with approval. Conditions and deny rules still apply.
    pub fn grants(&self, chain: &[Link<'_>]) -> Vec<String> {
        self.held(chain).into_iter().map(String::from).collect()
    }

    /// [`Policy::grants`], parsed.
    pub fn held(&self, chain: &[Link<'_>]) -> Vec<Grant> {
        let mut lists: Vec<Vec<&Grant>> = Vec::new();
        for link in chain.iter().rev() {
            let permits = self.agent(link.agent).into_iter().flat_map(|agent| agent.permits());
            let scope = link.scope.map(|scope| scope.grants().iter().collect());
            for list in scope.into_iter().chain([permits.map(|rule| &rule.grant).collect()]) {
                if !lists.contains(&list) {
                    lists.push(list);
                }
            }
        }
        let Some((first, rest)) = lists.split_first() else { return Vec::new() };
        let first = distinct(first.iter().copied().cloned());
        rest.iter().fold(first, |held, list| distinct(held.iter().flat_map(|grant| self.within(grant, list))))
    }

    pub fn holds_any(&self, chain: &[Link<'_>], service: &crate::Service) -> bool {
        self.held(chain).iter().any(|grant| grant.service() == service.name)
    }

    /// The parts of `grant` that `list` permits.
    fn within(&self, grant: &Grant, list: &[&Grant]) -> Vec<Grant> {
        let operations = self.covered(grant).unwrap_or_default();
        let parts: Vec<Grant> = list.iter().filter_map(|other| grant.intersect(other, &operations)).collect();
        if parts.contains(grant) { vec![grant.clone()] } else { parts }
    }

    /// Whether a tunnel may be opened: the chain holds some grant on a service at this host. Returns what
    /// is spoken inside it.
    pub fn reaches(&self, authority: &Authority, chain: &[Link<'_>]) -> Result<crate::Scheme, Denial> {
        let mounts = self.mounts.at(authority);
        let held = mounts.iter().find(|mount| {
            let Some(service) = self.services.get(mount.service) else { return false };
            let fits = |grant: &Grant| {
                grant.service() == service.name
                    && mount.param(&authority.host).is_none_or(|(name, value)| {
                        grant
                            .pins()
                            .iter()
                            .all(|pin| pin.name != name || pin.matches(Some(value), Stance::Permit))
                    })
            };
            let holds = |link: &Link<'_>| {
                link.scope.is_none_or(|scope| scope.grants().iter().any(fits))
                    && self
                        .agent(link.agent)
                        // An expired grant counts, so that the call inside is told why it is refused.
                        .is_some_and(|agent| {
                            agent.rules().iter().any(|rule| rule.effect != Effect::Deny && fits(&rule.grant))
                        })
            };
            !chain.is_empty() && chain.iter().all(holds)
        });
        held.map(|mount| mount.scheme).ok_or_else(|| Denial::host_not_allowed(authority))
    }
}

/// Scopes that cross can multiply, so the list is cut at a length that no real policy reaches.
fn distinct(grants: impl Iterator<Item = Grant>) -> Vec<Grant> {
    const MAX_LISTED: usize = 4096;
    let mut seen = std::collections::HashSet::new();
    grants.filter(|grant| seen.insert(grant.to_string())).take(MAX_LISTED).collect()
}
