//! Compiles `[agents.NAME]`.

use std::time::Duration;

use super::{Report, containment};
use crate::agent::Rules;
use crate::expression::Expression;
use crate::problem::Fault;
use crate::settings::{AgentTable, RuleEntry};
use crate::spanned::Spanned;
use crate::{Agent, Effect, Grant, Policy, Rule, Tier};

const DEFAULT_TTL: Duration = Duration::from_secs(5 * 60);
const MAX_TTL: Duration = Duration::from_secs(3600);
const DEFAULT_MAX_TASK: Duration = Duration::from_secs(8 * 3600);
const MAX_DEPTH: u32 = 32;

pub(super) fn load(
    policy: &Policy,
    name: &Spanned<String>,
    table: AgentTable,
    report: &mut Report<'_>,
) -> Agent {
    if table.owner.trim().is_empty() {
        report.error(
            name,
            Fault::new(format!("the agent `{name}` has no `owner`"))
                .help("name the person or team that answers for it"),
        );
    }
    if let Some(ttl) =
        table.ttl.as_ref().filter(|ttl| !(Duration::from_secs(1)..=MAX_TTL).contains(&ttl.get_ref().0))
    {
        report.error(
            ttl,
            Fault::new("`ttl` must be from 1s to 1h").help("a long task renews its token: see `max_task`"),
        );
    }
    if let Some(depth) = table.max_depth.as_ref().filter(|depth| *depth.get_ref() > MAX_DEPTH) {
        report.error(depth, Fault::new(format!("`max_depth` is at most {MAX_DEPTH}")));
    }
    if let Some(sandbox) = &table.sandbox {
        report.check(sandbox, sandbox.get_ref().check());
    }
    let mut rules = Rules::default();
    rules.present = policy.present.clone();
    for (effect, entries) in
        [(Effect::Allow, &table.allow), (Effect::Ask, &table.ask), (Effect::Deny, &table.deny)]
    {
        for entry in entries {
            check_grant(policy, entry, &entry.get_ref().0.grant, effect != Effect::Deny, report);
            if let Some(rule) = report.check(entry, rule(name.get_ref(), effect, entry.get_ref())) {
                rules.push(rule);
            }
        }
    }
    let identity =
        |table: &Spanned<_>| report.check(table, crate::Identity::compile(name.get_ref(), table.get_ref()));
    Agent {
        identities: table.identity.iter().filter_map(identity).collect(),
        index: policy.agents.len(),
        name: report.name(name),
        owner: table.owner,
        max_ttl: table.ttl.as_ref().map_or(MAX_TTL, |ttl| ttl.get_ref().0),
        ttl: table.ttl.map_or(DEFAULT_TTL, |ttl| ttl.get_ref().0),
        max_task: report.nonzero(table.max_task.as_ref(), DEFAULT_MAX_TASK),
        max_depth: table.max_depth.map_or(2, Spanned::into_inner),
        budget: containment::budget(policy, table.budget, report),
        daily: containment::budget(policy, table.daily, report),
        environments: table.environments.map(|names| containment::labels(&names, report)),
        data: containment::labels(&table.data, report),
        expires: table.expires.map(|expiry| expiry.0),
        rate: table.rate,
        sandbox: table.sandbox.map(Spanned::into_inner).unwrap_or_default(),
        require_scope: table.require_scope,
        approve_from: table.approve_from.unwrap_or(Tier::Irreversible),
        rules,
    }
}

fn rule(agent: &str, effect: Effect, RuleEntry(entry): &RuleEntry) -> Result<Rule, Fault> {
    if entry.unattended && effect != Effect::Allow {
        return Err(Fault::new("`unattended` belongs only in `allow`"));
    }
    if entry.expires.is_some() && effect == Effect::Deny {
        return Err(Fault::new("a `deny` cannot expire, since that would grant something unseen"));
    }
    let condition = entry.when.as_ref().map(|when| format!(" when {when}")).unwrap_or_default();
    Ok(Rule {
        name: format!("agents.{agent}.{}: {}{condition}", effect.as_str(), entry.grant).into(),
        effect,
        grant: entry.grant.clone(),
        unattended: entry.unattended,
        expires: entry.expires.as_ref().map(|expiry| expiry.0),
        when: entry.when.as_deref().map(Expression::parse).transpose()?,
    })
}

pub(super) fn check_grant<P>(
    policy: &Policy,
    place: &Spanned<P>,
    grant: &Grant,
    permits: bool,
    report: &mut Report<'_>,
) {
    if permits && grant.is_blanket() {
        let fault = Fault::new(format!("`{grant}` is too wide: irreversible operations are granted by name"));
        return report.error(place, fault.help("use @read, @write and the names of operations"));
    }
    let Some(operations) = report.check(place, policy.covered(grant)) else { return };
    if operations.is_empty() {
        if permits {
            report.warn(place, Fault::new(format!("`{grant}` names no operation")));
        }
        return;
    }
    let known = || operations.iter().flat_map(|operation| &operation.params).map(String::as_str);
    for pin in
        grant.pins().iter().filter(|pin| !operations.iter().any(|operation| operation.may_have(&pin.name)))
    {
        let outcome = if permits { "can never match" } else { "always matches" };
        let fault = Fault::new(format!("`{grant}` {outcome}: there is no parameter `{}`", pin.name));
        let fault = fault.nearest(&pin.name, known().collect::<std::collections::BTreeSet<_>>());
        if permits { report.error(place, fault) } else { report.warn(place, fault) }
    }
}
