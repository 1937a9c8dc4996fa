//! What an incident report needs to know of an agent, across its tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use keyleash_policy::Policy;
use keyleash_sdk::{AuditQuery, AuditRecord, ConsoleClient, is_probe};
use serde::Serialize;

use super::history;
use super::records::{Fields, Joiner, Log};
use super::tally::{Tally, is_let_through};

#[derive(Default, Serialize)]
pub struct Report {
    pub agent: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Set when the log no longer reaches back to `since`.
    pub log_begins: Option<Timestamp>,
    pub tasks: BTreeSet<String>,
    /// Other agents that it handed tokens to. What they did with those counts too.
    pub delegates: BTreeSet<String>,
    /// Every call above `read` that was let through.
    pub changes: Vec<AuditRecord>,
    #[serde(flatten)]
    pub tally: Tally,
    /// By name: the ones to rotate.
    pub secrets: BTreeMap<String, SecretUse>,
    /// Services whose secrets cannot be named, as the policy of the time is no longer kept.
    pub unknown_secrets: BTreeSet<String>,
    pub approvals: Vec<AuditRecord>,
    pub detections: Vec<AuditRecord>,
    /// Kills and freezes, and their undoing.
    pub stops: Vec<AuditRecord>,
    /// By policy digest and service.
    #[serde(skip)]
    services: BTreeMap<(String, String), SecretUse>,
}

#[derive(Default, Serialize)]
pub struct SecretUse {
    pub services: BTreeSet<String>,
    pub calls: u64,
    pub last_used: Timestamp,
    /// Replies in which a secret was masked.
    pub echoes: u64,
}

const STOPS: [&str; 4] = ["kill", "revive", "freeze", "thaw"];

impl Report {
    pub async fn of(
        log: &ConsoleClient,
        agent: &str,
        since: Timestamp,
        until: Timestamp,
    ) -> anyhow::Result<Self> {
        let mut report = Self { agent: agent.to_owned(), since, until, ..Self::default() };
        let oldest = log.page(&AuditQuery { limit: Some(1), ..AuditQuery::default() }).await?.parsed()?.pop();
        report.log_begins =
            oldest.filter(|oldest| oldest.seq > 1 && oldest.time > since).map(|oldest| oldest.time);
        let period = AuditQuery { since: Some(since), until: Some(until), ..AuditQuery::default() };
        let mut queries = vec![AuditQuery { agent: Some(agent.to_owned()), ..period.clone() }];
        let handed_on = handed_on(log, agent, until).await?;
        queries
            .extend(handed_on.into_iter().map(|token| AuditQuery { token: Some(token), ..period.clone() }));

        let mut joiner = Joiner::default();
        for query in queries {
            log.each(query, |record| joiner.join(record).into_iter().for_each(|record| report.add(record)))
                .await?;
        }
        joiner.unfinished().for_each(|record| report.add(record));
        // Those of all agents at once name none.
        for kind in STOPS {
            let query = AuditQuery { kind: Some(kind.to_owned()), ..period.clone() };
            log.each(query, |record| report.stops.extend(record.agent.is_none().then_some(record))).await?;
        }
        for records in [&mut report.changes, &mut report.approvals, &mut report.detections, &mut report.stops]
        {
            records.sort_by_key(|record| record.time);
        }
        report.name_secrets(log).await?;
        Ok(report)
    }

    fn add(&mut self, record: AuditRecord) {
        // The release gate did this, not the agent.
        if record.task_id.as_deref().is_some_and(is_probe) {
            return;
        }
        self.tasks.extend(record.task_id.clone());
        self.delegates.extend(record.agent.clone().filter(|agent| *agent != self.agent));
        self.tally.add(&record);
        if is_let_through(&record) {
            let policy = record.text("policy").unwrap_or_default().to_owned();
            let used = self.services.entry((policy, record.service.clone().unwrap_or_default())).or_default();
            used.calls += 1;
            used.last_used = used.last_used.max(record.time);
            used.echoes += u64::from(record.rest.contains_key("masked"));
        }
        match record.kind.as_str() {
            _ if is_let_through(&record) && record.text("tier") != Some("read") => self.changes.push(record),
            "ask" | "approve" | "reject" | "elevation" | "approval_closed" => self.approvals.push(record),
            "detection" => self.detections.push(record),
            kind if STOPS.contains(&kind) => self.stops.push(record),
            _ => {}
        }
    }

    /// By the policy that each call was judged under, since a service's secret may have changed since.
    async fn name_secrets(&mut self, console: &ConsoleClient) -> anyhow::Result<()> {
        let mut current: Option<(String, Option<Policy>)> = None;
        for ((digest, name), used) in std::mem::take(&mut self.services) {
            if current.as_ref().is_none_or(|(known, _)| *known != digest) {
                let policy = history::fetch(console, &digest).await?;
                current = Some((digest, policy));
            }
            let Some(service) = current.as_ref().and_then(|(_, policy)| policy.as_ref()?.service(&name))
            else {
                self.unknown_secrets.insert(name);
                continue;
            };
            for secret in service.secrets() {
                let total = self.secrets.entry(secret.to_owned()).or_default();
                total.services.insert(name.clone());
                (total.calls, total.echoes) = (total.calls + used.calls, total.echoes + used.echoes);
                total.last_used = total.last_used.max(used.last_used);
            }
        }
        Ok(())
    }
}

/// The tokens of other agents that descend from this agent's, whenever they were minted.
async fn handed_on(log: &impl Log, agent: &str, until: Timestamp) -> anyhow::Result<Vec<String>> {
    let (mut family, mut handed_on) = (HashSet::new(), Vec::new());
    let mints = AuditQuery { kind: Some("mint".to_owned()), until: Some(until), ..AuditQuery::default() };
    log.each(mints, |mint| {
        let is_own = mint.agent.as_deref() == Some(agent);
        if let (Some(token), None) = (&mint.token_id, &mint.code)
            && (is_own || mint.text("parent_id").is_some_and(|parent| family.contains(parent)))
        {
            handed_on.extend((!is_own).then(|| token.clone()));
            family.insert(token.clone());
        }
    })
    .await?;
    Ok(handed_on)
}
