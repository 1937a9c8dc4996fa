//! Tasks for an orchestrator: tokens that renew themselves, and calls that wait for approvals.

mod environ;
mod layer;
mod lease;
mod relay;
mod task;

use std::fmt;

pub use self::layer::{Brokered, BrokeredLayer, Waiting};
use self::lease::{Lease, Renewer};
pub use self::task::Task;
use crate::client::variable;
use crate::{Error, GatewayClient, Identity, TokenOptions, TokenReply};

const DEFAULT_GATEWAY: &str = "http://127.0.0.1:7700";

/// An identity of the gateway's policy, which can start tasks.
#[derive(Clone)]
pub struct Agent {
    identity: Identity,
    gateway: GatewayClient,
}

impl Agent {
    pub fn new(identity: Identity, gateway: &str) -> Result<Self, Error> {
        Ok(Self { identity, gateway: GatewayClient::new(gateway)? })
    }

    /// Reads `KEYLEASH_GATEWAY`, `KEYLEASH_AGENT` and the agent's secret, JWT or key.
    pub fn from_env() -> Result<Self, Error> {
        Ok(Self { identity: Identity::from_env()?, gateway: gateway_from_env()? })
    }

    pub async fn task(&self, options: TokenOptions) -> Result<Task, Error> {
        Ok(self.keep(self.gateway.start_task(&self.identity, &options).await?))
    }

    /// Takes up a task that an earlier process started, with its scope and what it has spent.
    pub async fn resume(&self, task_id: &str) -> Result<Task, Error> {
        if task_id.is_empty() {
            return Err(Error::Malformed("the task's id is empty".to_owned()));
        }
        Ok(self.keep(self.gateway.renew_task(&self.identity, task_id, None).await?))
    }

    fn keep(&self, first: TokenReply) -> Task {
        let lease = Lease::start(self.gateway.clone(), first, Renewer::Agent(self.identity.clone()));
        Task::new(lease, Waiting::default())
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("name", &self.identity.agent)
            .field("gateway", &self.gateway.url())
            .finish()
    }
}

fn gateway_from_env() -> Result<GatewayClient, Error> {
    GatewayClient::new(variable("KEYLEASH_GATEWAY").as_deref().unwrap_or(DEFAULT_GATEWAY))
}
