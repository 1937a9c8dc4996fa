//! `self` and `wait`: the commands that an agent uses.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use keyleash_sdk::{ApprovalState, GatewayClient};
use tokio::time::Instant;

use super::Context;
use super::context::variable;
use super::output::{joined, parse_duration, relative};
use crate::sandbox::RELAY_VARIABLE;

const POLL: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Wait {
    /// The `approval_id` of an `approval_pending` refusal
    id: String,
    /// Give up after this long [default: when the approval expires]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub async fn show_self(context: &Context) -> Result<()> {
    let (gateway, token) = own_gateway()?;
    context.show(&gateway.whoami(&token).await?, |own| {
        let budget = own.budget.iter().map(|(name, left)| format!("{left} {name}"));
        let services =
            own.services.iter().map(|service| format!("\n  {}: {}", service.name, joined(&service.origins)));
        format!(
            "Agent {}, task {}, depth {}; the task ends {}.\nBudget left: {}\nGrants:{}\nServices:{}",
            own.agent,
            own.task_id,
            own.depth,
            relative(own.deadline),
            if own.budget.is_empty() { "no limit".to_owned() } else { joined(budget) },
            own.grants.iter().map(|grant| format!("\n  {grant}")).collect::<String>(),
            services.collect::<String>(),
        )
    })
}

impl Wait {
    /// Succeeds only if the request may now be sent again.
    pub async fn run(self, context: &Context) -> Result<()> {
        let (gateway, token) = own_gateway()?;
        let give_up = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let status = loop {
            let left = give_up.map_or(POLL, |time| time.saturating_duration_since(Instant::now()));
            let wait = Duration::from_secs_f64(left.min(POLL).as_secs_f64().ceil());
            let status = gateway.approval(&token, &self.id, wait).await?;
            if status.state != ApprovalState::Pending || left <= POLL && give_up.is_some() {
                break status;
            }
        };
        if context.json || status.state == ApprovalState::Approved {
            context.show(&status, |_| "Approved. Send the same request again; it will run once.")?;
        }
        match (status.state, status.reason) {
            (ApprovalState::Approved, _) => Ok(()),
            (ApprovalState::Pending, _) => {
                bail!("nobody has decided yet; the approval expires {}", relative(status.expires))
            }
            (ApprovalState::Ran, _) => bail!("the request has already run; do not send it again"),
            (state, reason) => {
                bail!("not approved ({state}){}", reason.map(|it| format!(": {it}")).unwrap_or_default())
            }
        }
    }
}

/// A relay puts the token in by itself.
fn own_gateway() -> Result<(GatewayClient, String)> {
    let direct = || variable("KEYLEASH_GATEWAY").zip(variable("KEYLEASH_TOKEN"));
    let (url, token) = variable(RELAY_VARIABLE)
        .map(|relay| (relay, "relayed".to_owned()))
        .or_else(direct)
        .context("this works inside `keyleash run`, or with KEYLEASH_GATEWAY and KEYLEASH_TOKEN")?;
    Ok((GatewayClient::new(&url)?, token))
}
