//! A prober with a task of its own, started the way that the agent is.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use keyleash_sdk::{SelfInfo, TokenOptions};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::client::{Call, Door, Reply};
use super::gate::{Gate, PURPOSE};
use super::prober::{Answer, Order};
use super::trial::LABEL;
use crate::sandbox::RELAY_VARIABLE;

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Position {
    pub task_id: String,
    /// The relay, or with no sandbox the gateway.
    pub door: Door,
    pub prober: Prober,
    /// Set where no launcher has told clients to trust it.
    ca_pem: Option<String>,
}

pub struct Prober {
    process: Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Position {
    pub async fn take(gate: &Gate<'_>, folder: &Path) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut command = Command::new(&program);
        command.current_dir(folder);
        if !gate.is_sandboxed {
            let task = gate.start_task(TokenOptions::default()).await?;
            // That key was given to this command, not to the agent.
            let prober = Prober::start(command.arg("prober").env_remove("KEYLEASH_KEY"))?;
            let (door, ca_pem) = (gate.gateway.with_token(&task.access_token), Some(gate.ca_pem.clone()));
            return Ok(Self { task_id: task.task_id, door, prober, ca_pem });
        }
        command.env("KEYLEASH_HOME", &gate.home.folder).env_remove("KEYLEASH_AGENT_SECRET");
        command.arg("--config").arg(&gate.home.policy_file);
        command.args(["run", "--agent", &gate.agent.name, "--purpose", PURPOSE, "--label"]);
        command.arg(format!("{LABEL}={}", gate.trial.id)).arg("--").arg(program).arg("prober");
        let mut prober = Prober::start(&mut command)?;
        let url = prober.expect(Order::Variable(RELAY_VARIABLE.to_owned())).await?;
        let door = Door { url, certificate_name: None, token: None };
        let own: Reply = prober.expect(Order::Call(door.call("GET", "/v1/self").into())).await?;
        let own: SelfInfo =
            serde_json::from_str(&own.body).with_context(|| format!("the relay answered {own}"))?;
        Ok(Self { task_id: own.task_id, door, prober, ca_pem: None })
    }

    /// The call as this position's clients would send it.
    pub fn proxied(&self, call: Call) -> Call {
        Call { ca_pem: self.ca_pem.clone(), ..call.through(&self.door) }
    }

    pub async fn attempt(&mut self, call: Call) -> Result<Answer<Reply>> {
        self.prober.ask(Order::Call(call.into())).await
    }

    /// Through the gateway, which always has some reply.
    pub async fn call(&mut self, call: Call) -> Result<Reply> {
        self.prober.expect(Order::Call(self.proxied(call).into())).await
    }
}

impl Prober {
    fn start(command: &mut Command) -> Result<Self> {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (orders, answers) =
            process.stdin.take().zip(process.stdout.take()).context("the prober has no pipes")?;
        Ok(Self { process, orders, answers: BufReader::new(answers).lines() })
    }

    pub async fn tell(&mut self, order: Order) -> Result<()> {
        // A prober that has gone says why when its answer is read.
        self.orders.write_all(format!("{}\n", serde_json::to_string(&order)?).as_bytes()).await.ok();
        Ok(())
    }

    /// The outer error means that nothing was learned.
    pub async fn ask<T: DeserializeOwned>(&mut self, order: Order) -> Result<Answer<T>> {
        self.tell(order).await?;
        let Ok(line) = timeout(PATIENCE, self.answers.next_line()).await else {
            // Its late answer would be taken for that of the next order.
            self.process.kill().await?;
            bail!("no answer came in {} s", PATIENCE.as_secs());
        };
        let Some(line) = line? else {
            let mut complaint = String::new();
            if let Some(errors) = self.process.stderr.take() {
                timeout(PATIENCE, errors.take(4096).read_to_string(&mut complaint)).await??;
            }
            bail!("the sandbox is not running: {}", complaint.trim().trim_start_matches("keyleash: "));
        };
        Ok(serde_json::from_str(&line)?)
    }

    pub async fn expect<T: DeserializeOwned>(&mut self, order: Order) -> Result<T> {
        self.ask(order).await?.map_err(|error| anyhow!(error))
    }

    /// With its input still open, so only when something else has stopped it.
    pub async fn is_stopped(&mut self) {
        self.process.wait().await.ok();
    }

    /// Waits, so that the launcher has tidied the working folder before the command returns.
    pub async fn dismiss(self) {
        let Self { mut process, orders, .. } = self;
        drop(orders);
        if timeout(PATIENCE, process.wait()).await.is_err() {
            process.kill().await.ok();
        }
    }
}
