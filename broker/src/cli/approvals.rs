//! `approvals`, `approve` and `reject`.

use clap::Args;
use keyleash_sdk::{Answer, Approval, ApprovalQuery, ApprovalState, BodyForm, printable, printable_lines};

use super::Context;
use super::output::{joined, local_time, relative};

#[derive(Args)]
pub struct List {
    /// Show only this one, whatever its state
    id: Option<String>,
    /// Also those that are no longer pending
    #[arg(long)]
    all: bool,
    /// Keep showing them as they come, and take answers
    #[arg(long, conflicts_with_all = ["id", "all"])]
    watch: bool,
}

#[derive(Args)]
pub struct Approve {
    id: String,
    /// Also allow up to N more calls with this operation and these parameters, for the rest of the task
    #[arg(long, value_name = "N")]
    also_allow: Option<u32>,
}

#[derive(Args)]
pub struct Reject {
    id: String,
    /// The agent gets to read it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl List {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        if self.watch {
            return super::watch::watch(context).await;
        }
        let console = context.console().await?;
        if let Some(id) = &self.id {
            return context.show(&console.approval(id).await?, card);
        }
        context.show(&console.approvals(&ApprovalQuery { all: self.all }).await?, |approvals| match approvals
            .as_slice()
        {
            [] => "Nothing waits for approval.".to_owned(),
            approvals => approvals.iter().map(card).collect::<Vec<_>>().join("\n\n"),
        })
    }
}

impl Approve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let answer = Answer { also_allow: self.also_allow, reason: None };
        context.show(&context.console().await?.approve(&self.id, &answer).await?, answered)
    }
}

impl Reject {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let answer = Answer { reason: self.reason, also_allow: None };
        context.show(&context.console().await?.reject(&self.id, &answer).await?, answered)
    }
}

pub fn answered(approval: &Approval) -> String {
    let summary = printable(&approval.summary);
    match approval.state {
        ApprovalState::Pending => format!("Counted, and it still waits for others: {summary}"),
        ApprovalState::Rejected => format!("Rejected: {summary}"),
        _ => format!("Approved, to run once: {summary}"),
    }
}

/// The whole request. Every line that the agent wrote starts with a bar, so it cannot pass for Keyleash's.
pub fn card(approval: &Approval) -> String {
    let Approval { id, summary, service, operation, tier, agent, owner, task_id, rule, request, .. } =
        approval;
    let mut lines = vec![format!("{id}  {}", printable(summary))];
    let mut field = |name: &str, value: String| lines.push(format!("  {name:<9}{}", printable(&value)));
    if let Some(time) = approval.ran_before {
        field("WARNING", format!("the same request already ran at {}", local_time(time)));
    }
    field("action", format!("{service}:{operation} ({tier}), held by {rule}"));
    field("agent", format!("{agent} (owner {owner}), task {task_id}"));
    if approval.chain.len() > 1 {
        field("chain", approval.chain.iter().map(|link| link.agent.as_str()).collect::<Vec<_>>().join(" > "));
    }
    if let Some(purpose) = &approval.purpose {
        field("purpose", format!("{purpose} (the agent's own claim)"));
    }
    if !approval.votes.is_empty() {
        field("answered", joined(approval.votes.iter().map(|vote| &vote.user)));
    }
    field("state", state(approval));

    lines.push("  the request, as the agent wrote it:".to_owned());
    let head = std::iter::once(format!("{} {}", request.method, request.url));
    let head = head.chain(request.headers.iter().map(|(name, value)| format!("{name}: {value}")));
    lines.extend(head.map(|line| format!("  | {}", printable(&line))));
    if !request.body.is_empty() {
        lines.push(match request.body_form {
            BodyForm::Text => "  |".to_owned(),
            BodyForm::Base64 => "  its body is not text; in base64:".to_owned(),
            BodyForm::Summary => "  what its body does:".to_owned(),
        });
        lines.extend(printable_lines(&request.body).lines().map(|line| format!("  | {line}")));
    }
    lines.join("\n")
}

pub fn state(approval: &Approval) -> String {
    match (approval.state, approval.upstream_status, approval.failure) {
        (state, ..) if state.is_open() => format!("{state}, expires {}", relative(approval.expires)),
        (_, Some(status), _) => format!("ran; the upstream answered {status}"),
        (_, _, Some(code)) => format!("used, but ended in {code}"),
        (state, ..) => state.to_string(),
    }
}
