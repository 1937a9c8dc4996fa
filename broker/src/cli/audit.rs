//! `audit`: reading the log.

use std::io::{self, Write};

use clap::Args;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use keyleash_sdk::{AuditPage, AuditQuery, AuditRecord, printable};
use serde_json::Value;

use super::Context;
use super::chain::Chain;
use super::output::{inert_json, local_time, parse_duration};
use crate::evidence::tally::request_line;

const PAGE: usize = 5000;
const FOLLOW_SECONDS: u64 = 30;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Audit {
    #[command(subcommand)]
    command: Option<Chain>,
    #[arg(long)]
    agent: Option<String>,
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    #[arg(long, value_name = "ID")]
    token: Option<String>,
    #[arg(long)]
    user: Option<String>,
    /// Such as call, mint, approve or kill
    #[arg(long)]
    kind: Option<String>,
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    decision: Option<String>,
    /// A time, such as 2027-01-31T09:00, or how long ago, such as 15m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Keep printing new records
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// In a cluster: this node's whole log, in place of the recent records of all nodes
    #[arg(long)]
    local: bool,
}

impl Audit {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Self { command, agent, task, token, user, kind, decision, since, until, follow, local } = self;
        if let Some(command) = command {
            return command.run(context).await;
        }
        let console = if follow { context.running_console().await? } else { context.console().await? };
        let (limit, wait) = (Some(PAGE), follow.then_some(FOLLOW_SECONDS));
        let mut query = AuditQuery {
            agent,
            task,
            token,
            user,
            kind,
            decision,
            since,
            until,
            limit,
            wait,
            local,
            ..AuditQuery::default()
        };
        loop {
            let page = console.audit(&query).await?;
            io::stdout().write_all(render(&page, context.json)?.as_bytes())?;
            if page.complete && !follow {
                return Ok(());
            }
            query.cursor = Some(page.next);
        }
    }
}

fn render(page: &AuditPage, json: bool) -> serde_json::Result<String> {
    if json {
        return Ok(page.records.iter().map(|record| inert_json(record.get())).collect());
    }
    Ok(page
        .parsed()?
        .iter()
        .map(|record| format!("{:>5}  {}  {}\n", record.seq, local_time(record.time), line(record)))
        .collect())
}

/// Who, what, and the particulars.
pub fn line(record: &AuditRecord) -> String {
    let who = record.agent.as_deref().or(record.user.as_deref()).unwrap_or("-");
    format!("{:<12} {}", printable(who), event(record))
}

/// What, and the particulars.
pub fn event(record: &AuditRecord) -> String {
    let field = |name: &str| record.rest.get(name).filter(|value| !value.is_null());
    let text = |name: &str| field(name).and_then(Value::as_str).map(str::to_owned);
    let particulars = [
        field("call").filter(|_| record.kind == "result").map(|seq| format!("of {seq}")),
        request_line(record).or_else(|| record.summary.clone()),
        text("name"),
        record.status.map(|status| status.to_string()),
        record.code.clone(),
        text("state"),
        record.detail.clone().filter(|_| record.kind != "call"),
        text("reason").map(|reason| format!("({reason})")),
        text("cut").map(|cause| format!("cut: {cause}")),
        field("masked").map(|_| "secret masked".to_owned()),
        record.user.as_ref().filter(|_| record.agent.is_some()).map(|user| format!("by {user}")),
    ];
    let what = record.decision.as_deref().unwrap_or(&record.kind);
    let line = format!("{what:<10} {}", particulars.into_iter().flatten().collect::<Vec<_>>().join("  "));
    printable(line.trim_end()).into_owned()
}

/// A time with no offset is local.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        Timestamp::now().checked_sub(parse_duration(text).ok().filter(|_| text.parse::<u64>().is_err())?).ok()
    };
    text.parse()
        .ok()
        .or_else(local)
        .or_else(ago)
        .ok_or("write a time such as 2027-01-31T09:00, or how long ago, such as 15m")
}
