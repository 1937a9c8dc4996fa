//! `suggest`: from recorded refusals to the narrowest change of the policy that would have allowed them.

mod proposal;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context as _, Result};
use clap::Args;
use jiff::Timestamp;
use keyleash_policy::{Grant, Pin, Policy};
use keyleash_sdk::{AuditQuery, RefusedCall, printable, printable_lines};
use serde::{Deserialize, Serialize};

use self::proposal::Proposal;
pub use self::proposal::wanted_grant;
use super::Context;
use super::audit::parse_time;
use super::policy_draft::PolicyDraft;

const PAGE: usize = 5000;
/// An agent can be refused without end, and a person has to read the result.
const MAX_DISTINCT_REFUSALS: usize = 500;

#[derive(Args)]
pub struct Suggest {
    #[arg(long)]
    agent: String,
    /// Only this task's calls
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only calls since then: a time, or a duration such as 7d
    #[arg(long, value_parser = parse_time)]
    since: Option<Timestamp>,
}

#[derive(Serialize)]
struct Suggestion {
    calls: u64,
    grants: Vec<String>,
    /// Refusals that no new grant should answer, and guesses to check.
    notes: Vec<String>,
    unused: Vec<String>,
    diff: String,
}

#[derive(Deserialize)]
struct Call {
    task_id: Option<String>,
    decision: String,
    service: Option<String>,
    operation: Option<String>,
    #[serde(default)]
    params: BTreeMap<String, String>,
    /// Each operation of a call that has several, as `name,parameter=value`.
    #[serde(default)]
    actions: Vec<String>,
}

impl Suggest {
    pub async fn run(self, context: &Context) -> Result<()> {
        let draft = PolicyDraft::read(&context.home.policy_file)?;
        let policy = draft.policy()?;
        let agent =
            policy.agent(&self.agent).with_context(|| format!("the policy has no agent `{}`", self.agent))?;
        let mut unused: Vec<&Grant> = agent.permits().map(|rule| &rule.grant).collect();
        let (mut calls, mut refused) = (0, Vec::<RefusedCall>::new());

        let console = context.console().await?;
        let mut query = AuditQuery {
            agent: Some(self.agent.clone()),
            task: self.task,
            since: self.since,
            kind: Some("call".to_owned()),
            newest_first: true,
            limit: Some(PAGE),
            ..AuditQuery::default()
        };
        loop {
            let page = console.audit(&query).await?;
            for record in &page.records {
                let call: Call = serde_json::from_str(record.get())?;
                if call.task_id.as_deref().is_some_and(keyleash_sdk::is_probe) {
                    continue;
                }
                calls += 1;
                if call.decision != "deny" {
                    unused.retain(|grant| !call.uses(grant, &policy));
                } else if refused.len() < MAX_DISTINCT_REFUSALS {
                    let refusal = serde_json::from_str(record.get())?;
                    if !refused.contains(&refusal) {
                        refused.push(refusal);
                    }
                }
            }
            if page.complete {
                break;
            }
            query.cursor = Some(page.next);
        }

        refused.reverse();
        let mut proposal = Proposal::answering(&refused, &self.agent, draft)?;
        if refused.len() == MAX_DISTINCT_REFUSALS {
            proposal
                .notes
                .insert(format!("only the last {MAX_DISTINCT_REFUSALS} kinds of refusal were read"));
        }
        let suggestion = Suggestion {
            calls,
            diff: proposal.draft.diff(),
            grants: proposal.grants,
            notes: proposal.notes.into_iter().collect(),
            unused: unused.iter().map(ToString::to_string).collect(),
        };
        if context.json { context.show(&suggestion, |_| "") } else { suggestion.print() }
    }
}

impl Call {
    fn uses(&self, grant: &Grant, policy: &Policy) -> bool {
        let Some(service) = self.service.as_deref().and_then(|name| policy.service(name)) else {
            return false;
        };
        let covers = |name: &str| service.operation(name).is_some_and(|operation| grant.covers(operation));
        let fits = |pin: &Pin| {
            let value = self.params.get(&pin.name);
            value.is_some_and(
                |value| if pin.is_prefix { value.starts_with(&pin.value) } else { *value == pin.value },
            )
        };
        let in_several = self.actions.iter().filter_map(|action| action.split(',').next()).any(covers);
        in_several || (self.operation.as_deref().is_some_and(covers) && grant.pins().iter().all(fits))
    }
}

impl Suggestion {
    /// All but the diff is comment, so the whole can go to `patch`.
    fn print(&self) -> Result<()> {
        let mut comments = vec![if self.diff.is_empty() {
            format!("Nothing to add, by {} recorded calls.", self.calls)
        } else {
            "The agent chose these calls, and it may have been fooled. Read each line before you apply it."
                .to_owned()
        }];
        comments.extend(self.notes.iter().cloned());
        comments.extend(self.unused.iter().map(|grant| format!("never used: {grant}")));
        let mut output = std::io::stdout();
        for comment in comments {
            writeln!(output, "# {}", printable(&comment))?;
        }
        // What the agent wrote is plain ASCII by now, and the rest must stay byte for byte to apply.
        let is_terminal = std::io::IsTerminal::is_terminal(&output);
        let diff = if is_terminal {
            printable_lines(&self.diff.replace('\r', "")).into_owned()
        } else {
            self.diff.clone()
        };
        Ok(output.write_all(diff.as_bytes())?)
    }
}
