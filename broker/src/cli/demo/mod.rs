//! `demo`: the real gateway, stand-in APIs and a scripted agent, in a throwaway home.

mod agent;
mod stand_in;
mod story;
mod traffic;

use clap::Args;
use keyleash_sdk::{ConsoleClient, GatewayClient};

use self::stand_in::StandIn;
use crate::home::Home;
use crate::server::Server;

#[derive(Args)]
pub struct Demo {
    /// Keep the agents working, and open the console to answer and stop them
    #[arg(long)]
    console: bool,
}

/// All that the story plays on.
pub struct Stage {
    pub server: Server,
    pub console: ConsoleClient,
    pub gateway: GatewayClient,
    pub billing: StandIn,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        let folder = tempfile::Builder::new().prefix("keyleash-demo-").tempdir()?;
        let more_policy = if self.console { traffic::MORE_POLICY } else { "" };
        let stage = Stage::build(Home::at(folder.path().to_owned()), more_policy).await?;
        tokio::select! {
            told = story::tell(&stage), if !self.console => told?,
            busy = traffic::keep_busy(&stage), if self.console => busy?,
            // So that the home is removed then too.
            _ = tokio::signal::ctrl_c() => {}
        }
        stage.server.stop(std::future::ready(())).await
    }
}

impl Stage {
    async fn build(home: Home, more_policy: &str) -> anyhow::Result<Self> {
        let billing = StandIn::start()?;
        home.create()?;
        std::fs::write(home.beside_policy("billing-ca.pem"), &billing.ca_pem)?;
        std::fs::write(
            &home.policy_file,
            include_str!("policy.toml").replace("127.0.0.1:8443", &billing.address.to_string()) + more_policy,
        )?;
        crate::process::forbid_core_dumps()?;

        let server = Server::start(home.clone()).await?;
        let console = ConsoleClient::new(&server.running.console, home.admin_key()?)?;
        console.set_secret("billing-key", billing.key.clone().into_bytes()).await?;
        Ok(Self { gateway: GatewayClient::new(&server.running.gateway)?, server, console, billing })
    }
}
