//! Compiles `[approvals]`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Report;
use super::agent::check_grant;
use crate::expression::Expression;
use crate::problem::Fault;
use crate::settings::{ApprovalRuleTable, ApprovalsTable};
use crate::spanned::Spanned;
use crate::{ApprovalRule, Approvals, Grant, Policy};

pub(super) fn load(policy: &Policy, table: ApprovalsTable, report: &mut Report<'_>) -> Approvals {
    let defaults = Approvals::default();
    let expires = report.nonzero(table.expires.as_ref(), defaults.expires);
    Approvals {
        hold: table.hold.map_or(defaults.hold, |hold| hold.0).min(expires),
        expires,
        rules: (1..)
            .zip(table.rules)
            .map(|(number, table)| Arc::new(rule(policy, number, table, report)))
            .collect(),
    }
}

fn rule(policy: &Policy, number: usize, table: ApprovalRuleTable, report: &mut Report<'_>) -> ApprovalRule {
    if table.grants.get_ref().is_empty() {
        report.error(&table.grants, Fault::new("`for` names no grant").help("write [\"*\"] for every call"));
    }
    for grant in table.grants.get_ref() {
        check_grant(policy, grant, grant.get_ref(), false, report);
    }
    let channels = || policy.channels.iter().map(|channel| channel.name.as_str());
    for name in table.notify.iter().filter(|name| channels().all(|known| known != name.get_ref())) {
        let fault = Fault::new(format!("there is no channel `{}`", name.get_ref().escape_debug()));
        report.error(name, fault.nearest(name.get_ref(), channels()));
    }
    let quorum = table.quorum.map_or(1, u32::from);
    if let Some(approvers) = &table.approvers
        && BTreeSet::from_iter(approvers.get_ref()).len() < quorum as usize
    {
        report.error(approvers, Fault::new(format!("too few approvers for a quorum of {quorum}")));
    }
    let grants: Vec<Grant> = table.grants.into_inner().into_iter().map(Spanned::into_inner).collect();
    ApprovalRule {
        name: format!(
            "approvals.rules[{number}]: {}",
            grants.iter().map(Grant::as_str).collect::<Vec<_>>().join(" ")
        ),
        grants,
        approvers: table.approvers.map(Spanned::into_inner).unwrap_or_default(),
        quorum,
        passkey: table.passkey,
        not_requester: table.not_requester,
        hold: table.hold.map(|hold| hold.0),
        notify: table.notify.into_iter().map(Spanned::into_inner).collect(),
        when: table.when.and_then(|when| report.check(&when, Expression::parse(when.get_ref()))),
    }
}
