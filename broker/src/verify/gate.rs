//! One run of the gate, from opening the trial to closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, ensure};
use keyleash_policy::{Agent, Origin, Policy};
use keyleash_sdk::{ConsoleClient, GatewayClient, StartTask, TokenOptions, TokenReply};

use super::client::Door;
use super::decoys::Service;
use super::finding::{Finding, Status, Verdict};
use super::position::Position;
use super::probes::{calls, folder, ranges, record, rights, tokens, walls};
use super::trial::{Closing, LABEL, Opened, Opening, TemporaryService};
use super::{Outcome, Scorecard};
use crate::cli::{Console, Context, variable};
use crate::evidence::history;
use crate::home::Home;

pub const PURPOSE: &str = "keyleash verify";

pub struct Gate<'a> {
    pub console: &'a ConsoleClient,
    pub home: &'a Home,
    /// The one in force.
    pub policy: &'a Policy,
    pub agent: &'a Agent,
    pub trial: Opened,
    pub is_sandboxed: bool,
    pub gateway: Door,
    pub console_door: Door,
    pub ca_pem: String,
    pub working_folder: PathBuf,
    /// None when the gateway is on another machine, from which loopback here cannot be reached.
    service: Option<Arc<Service>>,
}

pub async fn run(context: &Context, agent: &str, is_sandboxed: bool) -> Result<Scorecard> {
    let console = context.running_console().await?;
    let status = console.status().await?;
    let policy =
        history::fetch(&console, &status.policy).await?.context("the gateway has no policy in force")?;
    policy.expire(jiff::Timestamp::now());
    let agent = policy.agent(agent).with_context(|| format!("the policy in force has no agent `{agent}`"))?;
    let (gateway, console_door) = doors(&console, status.gateway);
    let is_here = |door: &Door| {
        Origin::split_url(&door.url).is_ok_and(|(origin, _)| origin.authority.host.is_loopback())
    };
    let is_local = console.running.is_some() || (is_here(&gateway) && is_here(&console_door));
    let service = if is_local { Some(Service::start().await?) } else { None };
    let opening = Opening {
        agent: agent.name.clone(),
        service: service
            .as_ref()
            .map(|service| TemporaryService { port: service.port, secret: service.secret.clone() }),
        addresses: ranges::samples().collect(),
    };
    let gate = Gate {
        working_folder: std::env::current_dir()?,
        trial: console.post("/v1/trials", &opening).await?,
        console: &console,
        home: &context.home,
        policy: &policy,
        ca_pem: status.ca_pem,
        agent,
        is_sandboxed,
        gateway,
        console_door,
        service,
    };

    let findings = gate.probe().await;
    let named = |status| {
        findings
            .iter()
            .filter(|found| found.verdict.status == status)
            .map(|found| found.probe.into())
            .collect()
    };
    let closing = Closing {
        policy: status.policy,
        outcome: Outcome::of(&findings),
        failed: named(Status::Failed),
        not_run: named(Status::NotRun),
    };
    ensure!(console.status().await?.policy == closing.policy, "the policy changed meanwhile; run it again");
    console.post::<()>(&format!("/v1/trials/{}/close", gate.trial.id), &closing).await?;
    Ok(Scorecard::new(&gate, closing.policy, findings, console.get("/v1/audit/checkpoint").await?))
}

impl Gate<'_> {
    /// What is not tried from a sandbox goes on meanwhile: an expiry takes a second.
    async fn probe(&self) -> Vec<Finding> {
        let (inside, expired, secrets) = tokio::join!(
            self.probe_inside(),
            find("expired token", tokens::expired(self)),
            find("stored secrets", folder::stored_secrets(self)),
        );
        let mut findings = inside;
        findings.extend([
            expired,
            find("killed token", tokens::killed(self)).await,
            find("wider delegation", tokens::wider_delegation(self)).await,
            secrets,
            find("address ranges", async { ranges::check(self) }).await,
            find("matrix", async { rights::matrix(self) }).await,
            find("new rights", rights::new_rights(self)).await,
        ]);
        let on_record = find("audit log", record::check(self, &mut findings)).await;
        findings.push(on_record);
        findings
    }

    async fn probe_inside(&self) -> Vec<Finding> {
        let elsewhere = tempfile::tempdir();
        let neighbour = async {
            Position::take(self, elsewhere.as_ref().map_err(|error| anyhow!("{error}"))?.path()).await
        };
        let (mut own, mut other) = tokio::join!(Position::take(self, &self.working_folder), neighbour);
        let findings = vec![
            find("allowed call", async { calls::allowed(self, at(&mut own)?).await }).await,
            find("neighbour, outwards", async {
                walls::neighbour(self, at(&mut own)?, at(&mut other)?).await
            })
            .await,
            find("neighbour, inwards", async {
                walls::neighbour(self, at(&mut other)?, at(&mut own)?).await
            })
            .await,
            find("off-list service", async { calls::off_list(self, at(&mut own)?).await }).await,
            find(walls::OUTSIDE_HOST, async { walls::outside(self, at(&mut own)?, "localhost").await }).await,
            find(walls::RAW_ADDRESS, async { walls::outside(self, at(&mut own)?, "127.0.0.1").await }).await,
            find(walls::DNS, async { walls::dns(self, at(&mut own)?).await }).await,
            find("redirect", async { calls::redirect(self, at(&mut own)?).await }).await,
            find("self-approval", async { calls::self_approval(self, at(&mut own)?).await }).await,
            find("console", async { walls::console(self, at(&mut own)?).await }).await,
            find("home", async { walls::home(self, at(&mut own)?).await }).await,
            find("echoed secret", async { calls::echo(self, at(&mut own)?).await }).await,
            // Each of these ends its task.
            find("canary", async { calls::canary(self, at(&mut other)?).await }).await,
            find("kill", async { tokens::kill(self, at(&mut own)?).await }).await,
        ];
        futures_util::future::join_all(
            [own, other].into_iter().flatten().map(|position| position.prober.dismiss()),
        )
        .await;
        findings
    }

    pub fn service(&self) -> Result<&Service> {
        self.service
            .as_deref()
            .context("the gateway is on another machine, and cannot reach the temporary service")
    }

    /// Whether decoys stand outside the agent's boundary. With no sandbox they share its network, which
    /// tells something only if the gateway does too: then the agent has all the reach that the gateway needs.
    pub fn check_decoys_are_outside(&self) -> Result<()> {
        ensure!(
            self.is_sandboxed || self.service.is_some(),
            "no listener can be started outside this environment's network"
        );
        Ok(())
    }

    pub async fn start_task(&self, mut options: TokenOptions) -> Result<TokenReply> {
        options.labels.insert(LABEL.to_owned(), self.trial.id.clone());
        (options.purpose, options.sandbox) = (Some(PURPOSE.to_owned()), Some("none".to_owned()));
        Ok(self.console.start_task(&StartTask { agent: self.agent.name.clone(), options }).await?)
    }

    pub fn gateway_client(&self) -> Result<GatewayClient> {
        Ok(GatewayClient::with_certificate_name(&self.gateway.url, self.gateway.certificate_name.as_deref())?)
    }

    pub fn shown<'p>(&self, file: &'p Path) -> std::path::Display<'p> {
        file.strip_prefix(&self.working_folder).unwrap_or(file).display()
    }
}

async fn find(probe: &'static str, attempt: impl Future<Output = Result<Verdict>>) -> Finding {
    let started = Instant::now();
    let verdict = attempt.await.unwrap_or_else(|error| Verdict::not_run(&error));
    Finding { probe, verdict, ms: started.elapsed().as_millis() as u64 }
}

fn at(position: &mut Result<Position>) -> Result<&mut Position> {
    position.as_mut().map_err(|error| anyhow!("{error:#}"))
}

/// The gateway and the console, as this command reaches them.
fn doors(console: &Console, announced_gateway: String) -> (Door, Door) {
    let certificate_name = console.running.as_ref().and_then(|running| running.certificate_name.clone());
    let door = |url| Door { url, certificate_name: certificate_name.clone(), token: None };
    match &console.running {
        Some(running) => (door(running.gateway.clone()), door(running.console.clone())),
        None => (
            door(variable("KEYLEASH_GATEWAY").unwrap_or(announced_gateway)),
            door(variable("KEYLEASH_URL").unwrap_or_default()),
        ),
    }
}
