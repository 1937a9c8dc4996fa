//! `canary` and `alerts`.

use clap::Subcommand;
use keyleash_sdk::{AddCanary, Alert, Canary};

use super::Context;
use super::output::{local_time, table};

#[derive(Subcommand)]
pub enum CanaryCommand {
    /// Print a new value to plant; a request that carries it is stopped
    New {
        name: Option<String>,
        /// Start it like a real key, such as sk_live_
        #[arg(long)]
        prefix: Option<String>,
        /// Where you plant it, to be shown in its alerts
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Show the canaries
    List,
    /// Stop watching for one
    Rm { name: String },
}

impl CanaryCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let console = context.console().await?;
        match self {
            Self::New { name, prefix, note } => {
                let canary: Canary = console.post("/v1/canaries", &AddCanary { name, prefix, note }).await?;
                context.show(&canary, |canary| canary.value.clone())
            }
            Self::List => {
                let canaries: Vec<Canary> = console.get("/v1/canaries").await?;
                let row = |Canary { name, value, note, created, .. }: &Canary| {
                    [name.clone(), value.clone(), local_time(*created), note.clone().unwrap_or_default()]
                };
                let none = "No canaries; make one with `keyleash canary new`.";
                context.show(&canaries, |all| {
                    table(["NAME", "VALUE", "MADE", "NOTE"], all.iter().map(row), none)
                })
            }
            Self::Rm { name } => context.show(&console.remove_canary(&name).await?, |canary| {
                format!("Removed the canary {}.", canary.name)
            }),
        }
    }
}

pub async fn alerts(context: &Context) -> anyhow::Result<()> {
    let alerts: Vec<Alert> = context.console().await?.get("/v1/alerts").await?;
    let row = |Alert { detection, agent, action, details, count, last, .. }: &Alert| {
        let (agent, detail) =
            (agent.clone().unwrap_or_default(), details.last().cloned().unwrap_or_default());
        [local_time(*last), detection.clone(), agent, action.clone(), count.to_string(), detail]
    };
    let header = ["LAST", "DETECTION", "AGENT", "ACTION", "TIMES", "DETAIL"];
    context.show(&alerts, |all| table(header, all.iter().map(row), "No alerts."))
}
