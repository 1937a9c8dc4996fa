//! `kill` and `revive`.

use clap::{ArgGroup, Args};
use keyleash_sdk::{Kill, KillReceipt, KillTarget, NodeReceipt, Revive};

use super::Context;
use super::output::{count, joined};

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true)))]
pub struct KillCommand {
    /// All its tokens and its client secret; it starts no task until it is revived
    #[arg(long, group = "target")]
    agent: Option<String>,
    #[arg(long, group = "target", value_name = "ID")]
    task: Option<String>,
    #[arg(long, group = "target", value_name = "ID")]
    token: Option<String>,
    /// Every agent
    #[arg(long, group = "target")]
    all: bool,
    /// For the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ReviveCommand {
    #[arg(long)]
    agent: Option<String>,
    /// Every agent
    #[arg(long)]
    all: bool,
}

impl KillCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let named = self
            .agent
            .map(KillTarget::Agent)
            .or(self.task.map(KillTarget::Task))
            .or(self.token.map(KillTarget::Token));
        let kill = Kill { target: named.unwrap_or(KillTarget::All), reason: self.reason };
        context.show(&context.console().await?.kill(&kill).await?, |killed| receipt("Killed", killed))
    }
}

impl ReviveCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let revived = context.console().await?.revive(&self.agent.map_or(Revive::All, Revive::Agent)).await?;
        context.show(&revived, |revived| match revived.agents.as_slice() {
            [] => "Nothing to revive.".to_owned(),
            agents => format!(
                "Revived {}. Killed tokens stay dead; `keyleash agent key NAME` issues a new client secret.",
                joined(agents)
            ),
        })
    }
}

pub fn receipt(verb: &str, receipt: &KillReceipt) -> String {
    let KillReceipt { target, tasks, tokens, cut, approvals, keys_cancelled, elapsed_ms, .. } = receipt;
    let mut lines = vec![
        format!("{verb} {target} in {elapsed_ms:.1} ms; it is on disk."),
        format!(
            "  ended  {}",
            joined([
                count(tasks.len(), "task"),
                count(tokens.len(), "token"),
                count(approvals.len(), "open approval")
            ])
        ),
        format!(
            "  cut    {}",
            joined([
                count(cut.streams, "stream"),
                count(cut.tunnels, "tunnel"),
                count(cut.holds, "held call"),
                count(cut.calls, "other call")
            ])
        ),
    ];
    if !keys_cancelled.is_empty() {
        lines.push(format!("  cancelled the client secret of {}", joined(keys_cancelled)));
    }
    for token in &receipt.upstream_tokens {
        let state = if token.refused {
            "revoked, and seen to be refused"
        } else {
            "not yet seen to be refused; Keyleash keeps trying"
        };
        lines.push(format!("  upstream token of {} for {}: {state}", token.task_id, token.service));
    }
    let state = |node: &NodeReceipt| {
        if node.applied { "applied it" } else { "has lost its lease, and serves no call" }
    };
    lines.extend(receipt.nodes.iter().map(|node| format!("  node   {} {}", node.name, state(node))));
    lines.join("\n")
}
