//! `notify`: the channels that announce approvals.

use anyhow::ensure;
use clap::Subcommand;
use keyleash_sdk::{ChannelStatus, ChannelTest, TestChannels};

use super::Context;
use super::output::{count, relative, table};

const NONE: &str = "the policy has no channels; add a [notify.NAME] table";

#[derive(Subcommand)]
pub enum Notify {
    /// Show how each channel of the running gateway is doing
    List,
    /// Send a test message over each channel
    Test {
        /// Only this one
        name: Option<String>,
    },
}

impl Notify {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::List => {
                let channels: Vec<ChannelStatus> =
                    context.running_console().await?.get("/v1/channels").await?;
                let header = ["CHANNEL", "TYPE", "DELIVERED", "WAITING", "GIVEN UP", "STATE"];
                context.show(&channels, |channels| table(header, channels.iter().map(status_row), NONE))
            }
            Self::Test { name } => {
                let console = context.console().await?;
                let tests: Vec<ChannelTest> =
                    console.post("/v1/channels/test", &TestChannels { name }).await?;
                ensure!(!tests.is_empty(), NONE);
                context.show(&tests, |tests| {
                    table(["CHANNEL", "TYPE", "RESULT"], tests.iter().map(test_row), NONE)
                })?;
                let failed = tests.iter().filter(|test| test.error.is_some()).count();
                ensure!(failed == 0, "{} failed", count(failed, "channel"));
                Ok(())
            }
        }
    }
}

fn status_row(channel: &ChannelStatus) -> [String; 6] {
    let ChannelStatus { name, kind, delivered, waiting, failed, .. } = channel;
    let state = match (&channel.problem, channel.last_delivery) {
        (Some(problem), _) => format!("failed {}: {}", relative(problem.time), problem.cause),
        (None, Some(time)) => format!("delivered {}", relative(time)),
        (None, None) => "nothing sent yet".to_owned(),
    };
    [name.clone(), kind.clone(), delivered.to_string(), waiting.to_string(), failed.to_string(), state]
}

fn test_row(test: &ChannelTest) -> [String; 3] {
    [test.name.clone(), test.kind.clone(), test.error.clone().unwrap_or_else(|| "delivered".to_owned())]
}
