//! Allow, ask or deny. Each link of a chain is judged alone and the strictest verdict wins, so a longer
//! chain can never be looser.

use std::sync::Arc;

use crate::body::Body;
use crate::grant::Stance;
use crate::reading::Reading;
use crate::{Action, Agent, ApprovalRule, Call, Denial, Effect, Grant, Rule, Scope, Selector};

/// One token of a delegation. A chain lists them from the root down.
#[derive(Debug, Clone, Copy)]
pub struct Link<'a> {
    pub agent: &'a str,
    pub scope: Option<&'a Scope>,
}

#[derive(Debug)]
#[must_use]
pub enum Decision {
    Allow(Allowed),
    Ask(Asked),
    Deny(Denial),
}

/// Proof that the policy allows a call.
#[derive(Debug)]
pub struct Allowed {
    rule: Arc<str>,
}

impl Allowed {
    pub fn rule(&self) -> &str {
        &self.rule
    }
}

/// Proof that the policy allows a call if a person approves it.
#[derive(Debug)]
pub struct Asked {
    rule: Arc<str>,
    approval_rules: Vec<Arc<ApprovalRule>>,
}

impl Asked {
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// All of these must be met. With none, any one approver decides.
    pub fn approval_rules(&self) -> &[Arc<ApprovalRule>] {
        &self.approval_rules
    }
}

/// The rule that lets a call through, and whether a person must agree.
#[derive(Clone, Copy)]
struct Verdict<'p> {
    agent: &'p Agent,
    rule: &'p Rule,
    asks: bool,
}

fn stricter<'p>(earlier: Option<Verdict<'p>>, later: Verdict<'p>) -> Option<Verdict<'p>> {
    Some(earlier.filter(|earlier| earlier.asks).unwrap_or(later))
}

impl<'a> Call<'a> {
    /// If this asks and the body has not been read, read it and decide again: the approver must see it.
    pub fn decide(&self, chain: &[Link<'_>]) -> Decision {
        self.try_decide(chain).unwrap_or_else(Decision::Deny)
    }

    fn try_decide(&self, chain: &[Link<'_>]) -> Result<Decision, Denial> {
        let nothing = || Denial::not_granted("the request was not read in full", "Send it again.");
        if !self.plain.settled || self.needs_body(chain) {
            return Err(nothing());
        }
        let mut verdict = None;
        for link in chain {
            let plain = self.judge(link, &self.plain)?.ok_or_else(nothing)?;
            self.others.iter().try_for_each(|other| self.check_other(link, other, plain))?;
            verdict = stricter(verdict, plain);
        }
        let Verdict { agent, rule, asks } = verdict.ok_or_else(nothing)?;
        if !asks {
            return Ok(Decision::Allow(Allowed { rule: rule.name.clone() }));
        }
        self.content.check_for_approver()?;
        let rule = match rule.effect {
            Effect::Allow => format!("agents.{}.approve_from: {}", agent.name, agent.approve_from).into(),
            _ => rule.name.clone(),
        };
        Ok(Decision::Ask(Asked { rule, approval_rules: self.approval_rules() }))
    }

    /// Another reading of the path must get the same verdict, and hide nothing from an approver or a budget.
    fn check_other(&self, link: &Link<'_>, other: &Reading<'a>, plain: Verdict<'_>) -> Result<(), Denial> {
        let is_covert = |action: &Action<'_>| {
            let is_shown = self.actions().iter().any(|shown| std::ptr::eq(shown.operation, action.operation));
            !is_shown && (plain.asks || action.operation.tier > self.tier())
        };
        match self.judge(link, other) {
            Ok(Some(verdict)) if verdict.asks == plain.asks && !other.actions.iter().any(is_covert) => Ok(()),
            _ => Err(Denial::ambiguous(
                "a server could read this path in another way, which gets another decision",
                "Write the path as the API's reference does: mind its case, encoded slashes and a trailing slash.",
            )),
        }
    }

    fn judge(&self, link: &Link<'_>, reading: &Reading<'a>) -> Result<Option<Verdict<'a>>, Denial> {
        let agent = self.policy.agent(link.agent).ok_or_else(|| {
            Denial::not_granted(
                format!("the agent {} is no longer in the policy", link.agent),
                "Stop, and tell the agent's owner.",
            )
        })?;
        agent.check_current()?;
        agent.check_cleared(self.service())?;
        reading.actions.iter().try_fold(None, |verdict, action| {
            if action.operation.incidental {
                return Ok(stricter(verdict, self.judge_incidental(agent, link, action)?));
            }
            let own = self.judge_action(agent, action)?;
            if let Some(scope) = link.scope
                && !scope.grants().iter().any(|grant| grant.matches(action, Stance::Permit))
            {
                let near = scope.grants().iter().filter(|grant| grant.covers(action.operation));
                let next_step = instead(near.map(Grant::to_string), "Start a task whose scope holds it.");
                return Err(Denial::not_granted(
                    format!("{} is outside this token's scope", shown(action)),
                    next_step,
                )
                .by("scope"));
            }
            Ok(stricter(verdict, own))
        })
    }

    fn judge_incidental(
        &self,
        agent: &'a Agent,
        link: &Link<'_>,
        action: &Action<'a>,
    ) -> Result<Verdict<'a>, Denial> {
        let by_name = |rule: &&Rule| {
            rule.effect == Effect::Deny && matches!(rule.grant.selector(), Selector::Operation(_))
        };
        for rule in agent.rules.covering(action.operation).filter(by_name) {
            if self.applies(rule, action, Stance::Restrict)? {
                return Err(denied(rule, action));
            }
        }
        let rule = self.principal(agent, link, action).ok_or_else(|| {
            let detail = format!("{} leads to nothing that this token is granted", shown(action));
            Denial::not_granted(detail, format!("Ask {}, who owns this agent, for a grant.", agent.owner))
        })?;
        Ok(Verdict { agent, rule, asks: false })
    }

    fn judge_action(&self, agent: &'a Agent, action: &Action<'a>) -> Result<Verdict<'a>, Denial> {
        let rules = agent.rules.covering(action.operation);
        // Every rule is tried, so that an error denies wherever its rule stands in the list.
        let matching = |effect: Effect, stance: Stance| {
            let mut found: Option<&Rule> = None;
            for rule in rules.clone().filter(|rule| rule.effect == effect) {
                if self.applies(rule, action, stance)?
                    && found.is_none_or(|found| rule.unattended && !found.unattended)
                {
                    found = Some(rule);
                }
            }
            Ok::<_, Denial>(found)
        };
        if let Some(rule) = matching(Effect::Deny, Stance::Restrict)? {
            return Err(denied(rule, action));
        }
        let allow = matching(Effect::Allow, Stance::Permit)?;
        let ask = matching(Effect::Ask, if allow.is_some() { Stance::Restrict } else { Stance::Permit })?;
        if ask.is_none() && self.policy.can_expire {
            self.check_lapsed(agent, action, allow.is_some())?;
        }
        if let Some(rule) = ask.or(allow) {
            let asks = ask.is_some() || (action.operation.tier >= agent.approve_from && !rule.unattended);
            return Ok(Verdict { agent, rule, asks });
        }
        let near = rules.filter(|rule| rule.effect != Effect::Deny).map(|rule| match rule.when() {
            Some(when) => format!("{} when {when}", rule.grant),
            None => rule.grant.to_string(),
        });
        let next_step = instead(
            near,
            &format!("Ask {}, who owns this agent, to grant {}.", agent.owner, action.operation),
        );
        Err(Denial::not_granted(format!("{} is not granted to {}", shown(action), agent.name), next_step))
    }

    /// An `ask` that has expired denies what it asked about. It must not leave that to an `allow`.
    fn check_lapsed(&self, agent: &Agent, action: &Action<'_>, is_allowed: bool) -> Result<(), Denial> {
        let stance = if is_allowed { Stance::Restrict } else { Stance::Permit };
        for rule in agent.rules.ever_covering(action.operation).filter(|rule| agent.rules.has_lapsed(rule)) {
            if (rule.effect == Effect::Ask || !is_allowed) && self.applies(rule, action, stance)? {
                return Err(agent.refuse_lapsed(rule));
            }
        }
        Ok(())
    }

    /// Has a person decide, for one more reason, a call that is not denied.
    pub(crate) fn escalate(&self, decision: Decision, reason: String) -> Decision {
        let rule = match decision {
            Decision::Deny(_) => return decision,
            Decision::Allow(_) => reason,
            Decision::Ask(asked) => format!("{}; {reason}", asked.rule),
        };
        let asked = |()| Decision::Ask(Asked { rule: rule.into(), approval_rules: self.approval_rules() });
        self.content.check_for_approver().map_or_else(Decision::Deny, asked)
    }

    fn applies(&self, rule: &Rule, action: &Action<'_>, stance: Stance) -> Result<bool, Denial> {
        if !rule.grant.matches(action, stance) {
            return Ok(false);
        }
        let Some(when) = &rule.when else { return Ok(true) };
        self.content.holds(when, action).map_err(|denial| denial.by(&rule.name))?.map_err(|why| {
            let detail = format!("the condition `{}` cannot be judged: {why}", when.as_str());
            Denial::not_granted(
                detail,
                "Send each value that the condition reads, with the type that it expects.",
            )
            .by(&rule.name)
        })
    }

    fn approval_rules(&self) -> Vec<Arc<ApprovalRule>> {
        let is_unread = matches!(self.content.body, Body::Unread);
        let applies = |rule: &ApprovalRule, action: &Action<'_>| {
            rule.grants.iter().any(|grant| grant.matches(action, Stance::Restrict))
                && rule.when.as_ref().is_none_or(|when| {
                    (is_unread && when.reads("query")) || self.content.holds(when, action) != Ok(Ok(false))
                })
        };
        let actions = || self.readings().flat_map(|reading| &reading.actions);
        self.policy
            .approvals
            .rules
            .iter()
            .filter(|rule| actions().any(|action| applies(rule, action)))
            .cloned()
            .collect()
    }
}

fn denied(rule: &Rule, action: &Action<'_>) -> Denial {
    let next_step =
        "Do not retry: no approval can lift a deny rule. Tell the agent's owner if the work needs it.";
    Denial::not_granted(format!("{} is denied", shown(action)), next_step).by(&rule.name)
}

fn shown(action: &Action<'_>) -> String {
    let text = action
        .named()
        .fold(action.operation.to_string(), |text, (name, value)| format!("{text},{name}={value}"));
    let is_stranger = action.operation.id.is_some() && action.named.is_empty();
    crate::denial::brief(&text) + if is_stranger { ", on an id that this task has not queried," } else { "" }
}

/// Tells an agent which forms of the operation it does hold.
fn instead(near: impl Iterator<Item = String>, otherwise: &str) -> String {
    const LISTED: usize = 20;
    let near: Vec<String> = near.take(LISTED).collect();
    if near.is_empty() {
        otherwise.into()
    } else {
        format!("Keep within what is granted: {}", near.join(" | "))
    }
}
