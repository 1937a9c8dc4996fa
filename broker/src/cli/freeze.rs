//! `freeze`, `thaw` and `freezes`.

use clap::Args;
use keyleash_sdk::{Freeze, FreezeOrder, FreezeTarget, Frozen, Thawed};

use super::Context;
use super::output::{count, joined, local_time, table};

/// With no target, everything.
#[derive(Args)]
pub struct FreezeCommand {
    /// This agent, and all that it delegates
    #[arg(long, group = "target")]
    agent: Option<String>,
    #[arg(long, group = "target")]
    service: Option<String>,
    /// Every service in this environment
    #[arg(long, group = "target")]
    environment: Option<String>,
    /// Everything, which is the default
    #[arg(long, group = "target")]
    all: bool,
    /// For the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args)]
pub struct ThawCommand {
    #[command(flatten)]
    freeze: FreezeCommand,
    /// End this scheduled window early; it comes again as scheduled
    #[arg(long, group = "target")]
    window: Option<String>,
}

impl FreezeCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let frozen = context.console().await?.post("/v1/freeze", &self.order(None)).await?;
        context.show(&frozen, |Frozen { freeze: Freeze { target, by, since, .. }, approvals }| {
            let closed = count(approvals.len(), "open approval");
            format!("Frozen: {target}, by {by} at {}. Only reads pass; {closed} closed.", local_time(*since))
        })
    }

    fn order(self, window: Option<String>) -> FreezeOrder {
        let named = (self.agent.map(FreezeTarget::Agent))
            .or(self.service.map(FreezeTarget::Service))
            .or(self.environment.map(FreezeTarget::Environment))
            .or(window.map(FreezeTarget::Window));
        FreezeOrder { target: named.unwrap_or(FreezeTarget::Everything), reason: self.reason }
    }
}

impl ThawCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let order = self.freeze.order(self.window);
        let thawed = context.console().await?.post("/v1/thaw", &order).await?;
        context.show(&thawed, |Thawed { lifted, by, remaining }| {
            let mut text = match lifted {
                Some(freeze) => format!("Thawed: {}, by {by}.", freeze.target),
                None => format!("There is no freeze of {}.", order.target),
            };
            if !remaining.is_empty() {
                text +=
                    &format!("\nStill frozen: {}.", joined(remaining.iter().map(|freeze| &freeze.target)));
            }
            text
        })
    }
}

pub async fn list(context: &Context) -> anyhow::Result<()> {
    let freezes: Vec<Freeze> = context.console().await?.get("/v1/freezes").await?;
    let row = |Freeze { target, by, reason, since, until }: &Freeze| {
        let until = until.map_or("a thaw".to_owned(), local_time);
        [target.to_string(), by.clone(), local_time(*since), until, reason.clone().unwrap_or_default()]
    };
    context.show(&freezes, |all| {
        table(["FROZEN", "BY", "SINCE", "UNTIL", "REASON"], all.iter().map(row), "Nothing is frozen.")
    })
}
