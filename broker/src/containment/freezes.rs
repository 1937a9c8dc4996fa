//! Freezes, by hand and by schedule. While one covers a call, only reads pass.

use jiff::Timestamp;
use keyleash_policy::{Policy, Service, Tier, Window};
use keyleash_sdk::{Approval, Code, Freeze, FreezeOrder, FreezeTarget, Frozen, Role, Thawed, User};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::OVERSEERS;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};
use crate::tokens::Node;

const LONGEST_REASON: usize = 1000;

pub struct Freezes {
    /// By target.
    imposed: Table<Freeze>,
    /// By window.
    lifted: Table<Lifted>,
}

/// One occurrence of a window, which a person ended early.
#[derive(Serialize, Deserialize)]
struct Lifted {
    until: Option<Timestamp>,
}

impl Record for Freeze {
    const TABLE: &'static str = "freezes";
}

impl Record for Lifted {
    const TABLE: &'static str = "lifted_windows";
}

impl Freezes {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { imposed: Table::open(store)?, lifted: Table::open(store)? })
    }

    fn in_force(&self, policy: &Policy, now: Timestamp) -> Vec<Freeze> {
        let scheduled = policy.windows().iter().filter_map(|window| {
            let span = window.around(now)?;
            let is_lifted =
                self.lifted.read().get(&window.name).is_some_and(|lifted| lifted.until == Some(span.end));
            (!is_lifted).then(|| Freeze {
                target: FreezeTarget::Window(window.name.clone()),
                by: "schedule".to_owned(),
                reason: window.reason.clone(),
                since: span.start,
                until: Some(span.end),
            })
        });
        self.imposed.read().values().cloned().chain(scheduled).collect()
    }
}

impl Broker {
    pub fn check_thawed(&self, policy: &Policy, node: &Node, service: &Service, tier: Tier) -> Refused<()> {
        if tier == Tier::Read {
            return Ok(());
        }
        let freezes = self.containment.freezes.in_force(policy, Timestamp::now());
        let by = |agent: &str| node.lineage().any(|node| node.agent == agent);
        let Some(freeze) = freezes.iter().find(|freeze| covers(&freeze.target, policy, &by, service)) else {
            return Ok(());
        };
        let end = freeze.until.map_or("a person lifts it".to_owned(), |until| until.to_string());
        Err(Refusal::new(
            Code::Frozen,
            format!("a freeze is in force ({}), so only reads pass", freeze.target),
        )
        .rule(format!("freeze: {}", freeze.target))
        .next_step(format!("carry on with reads, or stop; the freeze lasts until {end}")))
    }

    pub fn list_freezes(&self, user: &User) -> Refused<Vec<Freeze>> {
        require_any(user, OVERSEERS)?;
        Ok(self.containment.freezes.in_force(&self.config().policy, Timestamp::now()))
    }

    pub async fn freeze(&self, user: &User, FreezeOrder { target, reason }: FreezeOrder) -> Refused<Frozen> {
        require_any(user, &[Role::Security])?;
        let target = normal(target);
        check_target(&self.config().policy, &target)?;
        let frozen = self.impose_freeze(&user.name, target, check_reason(reason)?);
        self.flush().await.map_err(|refusal| {
            Refusal::new(
                refusal.code(),
                format!("the freeze is in force, but {refusal}, so a restart could undo it"),
            )
        })?;
        Ok(frozen)
    }

    pub async fn thaw(&self, user: &User, FreezeOrder { target, reason }: FreezeOrder) -> Refused<Thawed> {
        require_any(user, &[Role::Security])?;
        self.writable()?;
        let (target, reason, freezes) = (normal(target), check_reason(reason)?, &self.containment.freezes);
        let (policy, now) = (&self.config().policy, Timestamp::now());
        // So that no approval slips past a window that has only just begun.
        self.enforce_freezes(now);
        let lifted = freezes.in_force(policy, now).into_iter().find(|freeze| freeze.target == target);
        match (&lifted, &target) {
            (None, FreezeTarget::Window(name)) => {
                window(policy, name).ok_or_else(|| Refusal::not_found("window", name))?;
            }
            (None, _) => check_target(policy, &target)?,
            (Some(freeze), FreezeTarget::Window(name)) => {
                freezes.lifted.write().put(name, Lifted { until: freeze.until });
            }
            (Some(_), _) => drop(freezes.imposed.write().remove(&target.to_string())),
        }
        if let Some(freeze) = &lifted {
            let details = json!({ "target": target, "reason": reason, "frozen_by": freeze.by, "detail": target.to_string() });
            self.audit.record(&subject("thaw", &user.name, &target), &details);
        }
        self.flush().await?;
        Ok(Thawed { lifted, by: user.name.clone(), remaining: freezes.in_force(policy, now) })
    }

    /// It takes effect at once, and is durable with the next flush. Freezing again changes nothing.
    pub(super) fn impose_freeze(&self, by: &str, target: FreezeTarget, reason: Option<String>) -> Frozen {
        let (id, mut imposed) = (target.to_string(), self.containment.freezes.imposed.write());
        // A node that is cut off may have missed a thaw.
        if let Some(freeze) = imposed.get(&id).filter(|_| self.store.check_current().is_ok()) {
            return Frozen { freeze: freeze.clone(), approvals: Vec::new() };
        }
        let freeze = Freeze { target, by: by.to_owned(), reason, since: Timestamp::now(), until: None };
        imposed.put(&id, freeze.clone());
        drop(imposed);
        let approvals = self.enforce_freezes(freeze.since);
        let details =
            json!({ "target": freeze.target, "reason": freeze.reason, "approvals": approvals, "detail": id });
        self.audit.record(&subject("freeze", by, &freeze.target), &details);
        Frozen { freeze, approvals }
    }

    /// Closes the approvals that a freeze has overtaken, so that none runs after the thaw. Returns their ids.
    pub(super) fn enforce_freezes(&self, now: Timestamp) -> Vec<String> {
        let policy = &self.config().policy;
        let freezes = self.containment.freezes.in_force(policy, now);
        if freezes.is_empty() {
            return Vec::new();
        }
        self.approvals.close_frozen(|approval: &Approval| {
            let by = |agent: &str| approval.chain.iter().any(|link| link.agent == agent);
            let overtakes = |freeze: &Freeze| {
                (approval.created <= freeze.since || approval.tier != Tier::Read.as_str())
                    && policy
                        .service(&approval.service)
                        .is_some_and(|service| covers(&freeze.target, policy, &by, service))
            };
            freezes.iter().any(overtakes)
        })
    }
}

/// `by` tells whether an agent is in the call's chain of delegation.
fn covers(target: &FreezeTarget, policy: &Policy, by: &dyn Fn(&str) -> bool, service: &Service) -> bool {
    let is_in = |environment: &String| service.environment.as_ref() == Some(environment);
    match target {
        FreezeTarget::Everything => true,
        FreezeTarget::Agent(agent) => by(agent),
        FreezeTarget::Service(name) => *name == service.name,
        FreezeTarget::Environment(name) => is_in(name),
        FreezeTarget::Window(name) => window(policy, name).is_some_and(|window| {
            window.agents.as_ref().is_none_or(|agents| agents.iter().any(|agent| by(agent)))
                && window.services.as_ref().is_none_or(|names| names.contains(&service.name))
                && window.environments.as_ref().is_none_or(|names| names.iter().any(is_in))
        }),
    }
}

fn window<'p>(policy: &'p Policy, name: &str) -> Option<&'p Window> {
    policy.windows().iter().find(|window| window.name == name)
}

fn normal(target: FreezeTarget) -> FreezeTarget {
    match target {
        FreezeTarget::Environment(name) => FreezeTarget::Environment(name.to_ascii_lowercase()),
        other => other,
    }
}

/// A misspelt name would freeze nothing, and look as if it had.
fn check_target(policy: &Policy, target: &FreezeTarget) -> Refused<()> {
    let is_known = match target {
        FreezeTarget::Everything => true,
        FreezeTarget::Agent(name) => policy.agent(name).is_some(),
        FreezeTarget::Service(name) => policy.service(name).is_some(),
        FreezeTarget::Environment(name) => {
            policy.services().iter().any(|service| service.environment.as_ref() == Some(name))
        }
        FreezeTarget::Window(_) => {
            return Err(Refusal::invalid("a window starts by its schedule in the policy"));
        }
    };
    let (kind, name) = target.parts();
    if is_known { Ok(()) } else { Err(Refusal::not_found(kind, name)) }
}

fn check_reason(reason: Option<String>) -> Refused<Option<String>> {
    if reason.as_ref().is_some_and(|reason| reason.len() > LONGEST_REASON) {
        return Err(Refusal::invalid(format!("a reason has at most {LONGEST_REASON} bytes")));
    }
    Ok(reason)
}

fn subject<'a>(kind: &'a str, by: &'a str, target: &'a FreezeTarget) -> Subject<'a> {
    let subject = Subject::new(kind).user(by);
    match target {
        FreezeTarget::Agent(agent) => subject.agent(agent),
        FreezeTarget::Service(service) => Subject { service: Some(service), ..subject },
        _ => subject,
    }
}
