//! `report` and `receipt`.

use std::path::PathBuf;

use anyhow::Context as _;
use clap::Args;
use jiff::Timestamp;
use keyleash_sdk::{AuditRecord, printable};

use super::Context;
use super::audit::{line, parse_time};
use super::chain::parse_key;
use super::output::{count, joined, local_time, table};
use crate::audit::PublicKey;
use crate::evidence::receipt::{Receipt, SignedReceipt};
use crate::evidence::records::Fields;
use crate::evidence::report::Report;
use crate::evidence::tally::{Tally, request_line};

#[derive(Args)]
pub struct ReportCommand {
    #[arg(long)]
    agent: String,
    /// A time, such as 2027-01-31T09:00, or how long ago, such as 15m
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "24h")]
    since: Timestamp,
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

#[derive(Args)]
pub struct ReceiptCommand {
    #[arg(required_unless_present = "check", conflicts_with = "check")]
    task: Option<String>,
    /// Check a receipt that was saved with --json, offline
    #[arg(long, value_name = "FILE", requires = "key")]
    check: Option<PathBuf>,
    /// As `audit key` prints it
    #[arg(long, value_name = "KEY|FILE", value_parser = parse_key)]
    key: Option<PublicKey>,
}

impl ReportCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let console = context.console().await?;
        let report =
            Report::of(&console, &self.agent, self.since, self.until.unwrap_or_else(Timestamp::now)).await?;
        // A misspelt name must not read as a clean record.
        if report.tasks.is_empty() && !console.agents().await?.iter().any(|agent| agent.name == self.agent) {
            anyhow::bail!("neither the policy nor this stretch of the log has an agent `{}`", self.agent);
        }
        context.show(&report, plain_report)
    }
}

impl ReceiptCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let signed: SignedReceipt = match &self.check {
            Some(file) => {
                let text = std::fs::read_to_string(file)
                    .with_context(|| format!("cannot read {}", file.display()))?;
                serde_json::from_str(text.trim_start_matches('\u{feff}'))
                    .context("this is not a receipt as --json prints it")?
            }
            None => {
                let task: String =
                    form_urlencoded::byte_serialize(self.task.unwrap_or_default().as_bytes()).collect();
                context.console().await?.get(&format!("/v1/tasks/{task}/receipt")).await?
            }
        };
        let key = self.key.as_ref().unwrap_or(&signed.public_key);
        let receipt = signed.check(key)?;
        context.show(&signed, |_| {
            format!("{}\n\nSigned by {key}. The signed form is what --json prints.", plain_receipt(&receipt))
        })
    }
}

fn plain_report(report: &Report) -> String {
    let (since, until) = (local_time(report.since), local_time(report.until));
    let mut head =
        format!("Agent {}, {since} to {until}: {}", report.agent, count(report.tasks.len(), "task"));
    if !report.delegates.is_empty() {
        head += &format!(", with what it handed to {}", joined(&report.delegates));
    }
    if let Some(time) = report.log_begins {
        head += &format!(". INCOMPLETE: the log no longer has what came before {}", local_time(time));
    }
    let changes = report.changes.iter().map(|call| {
        let result = call.status.map(|status| status.to_string()).or(call.code.clone());
        [
            local_time(call.time),
            call.task_id.clone().unwrap_or_default(),
            call.action().unwrap_or_default(),
            call.summary.clone().or_else(|| request_line(call)).unwrap_or_default(),
            result.unwrap_or_else(|| "unknown".to_owned()),
            call.field("request_id").unwrap_or_default(),
            joined(call.field::<Vec<String>>("approved_by").unwrap_or_default()),
        ]
    });
    let reads =
        report.tally.operations.iter().filter(|(_, used)| used.tier == "read").map(|(action, used)| {
            [
                action.clone(),
                used.calls.to_string(),
                used.bytes_received.to_string(),
                joined(&used.data),
                joined(used.examples.iter().take(3)),
            ]
        });
    let secrets = report.secrets.iter().map(|(name, used)| {
        [
            name.clone(),
            joined(&used.services),
            used.calls.to_string(),
            used.echoes.to_string(),
            local_time(used.last_used),
        ]
    });
    let unknown = report
        .unknown_secrets
        .iter()
        .map(|service| ["(its policy is no longer kept)", service, "", "", ""].map(Into::into));
    let parts = [
        (
            "Changes made",
            table(
                ["TIME", "TASK", "OPERATION", "WHAT", "RESULT", "REQUEST ID", "APPROVED BY"],
                changes,
                "none",
            ),
        ),
        ("Data read", table(["OPERATION", "CALLS", "BYTES", "CLASSES", "SUCH AS"], reads, "none")),
        (
            "Secrets used, to rotate",
            table(["SECRET", "SERVICES", "CALLS", "ECHOES", "LAST USED"], secrets.chain(unknown), "none"),
        ),
        ("Approvals", records(&report.approvals)),
        ("Refusals", refusals(&report.tally)),
        ("Detections", records(&report.detections)),
        ("Kills and freezes", records(&report.stops)),
    ];
    sections(&head, parts)
}

fn plain_receipt(receipt: &Receipt) -> String {
    let Receipt { task_id, agent, policy, observed, .. } = receipt;
    let head =
        format!("Task {task_id} of {agent}, started {} under policy {policy}", local_time(receipt.started));
    let operations = observed.operations.iter().map(|(action, used)| {
        let held = if receipt.beyond_grants.contains(action) { "NO" } else { "yes" };
        [action.clone(), used.tier.clone(), used.calls.to_string(), held.to_owned()]
    });
    let destinations = observed.destinations.iter().map(|(host, calls)| [host.clone(), calls.to_string()]);
    let tokens = receipt.tokens.iter().map(|(id, token)| {
        let ended = token
            .ended
            .as_ref()
            .map(|end| format!("{} at {}, record {}", end.kind, local_time(end.time), end.seq));
        [
            id.clone(),
            token.agent.clone(),
            if token.dead { "dead" } else { "LIVE" }.to_owned(),
            ended.unwrap_or_default(),
        ]
    });
    let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
    let parts = [
        ("Grants at the start", or_none(receipt.grants.join("\n"))),
        ("Later policies that judged it", or_none(joined(&receipt.later_policies))),
        ("Destinations", table(["HOST", "CALLS"], destinations, "none")),
        ("Operations", table(["OPERATION", "TIER", "CALLS", "HELD AT THE START"], operations, "none")),
        ("Refusals", refusals(observed)),
        ("Tokens", table(["TOKEN", "AGENT", "STATE", "ENDED BY"], tokens, "none")),
    ];
    let verdict = if receipt.all_tokens_dead {
        "Every token is dead."
    } else {
        "The task has NOT ended, so this receipt is not final."
    };
    format!("{}\n\n{verdict}", sections(&head, parts))
}

fn refusals(tally: &Tally) -> String {
    let rows = tally.refusals.iter().map(|(code, refused)| {
        [code.clone(), refused.count.to_string(), joined(refused.examples.iter().take(3))]
    });
    table(["CODE", "COUNT", "SUCH AS"], rows, "none")
}

fn records(records: &[AuditRecord]) -> String {
    let lines: Vec<String> =
        records.iter().map(|record| format!("{}  {}", local_time(record.time), line(record))).collect();
    if lines.is_empty() { "none".to_owned() } else { lines.join("\n") }
}

pub fn sections<'a>(head: &str, parts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let section = |(title, text): (&str, String)| format!("\n\n{title}\n  {}", text.replace('\n', "\n  "));
    std::iter::once(printable(head).into_owned()).chain(parts.into_iter().map(section)).collect()
}
