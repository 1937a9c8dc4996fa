//! The story. Each line prints what really happened, and the demo fails if that is not what should have.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::Body;
use http::Request;
use http_body_util::BodyExt;
use keyleash_sdk::{Answer, Approval, AuditQuery, Error, Kill, KillTarget, StartTask, TokenOptions};
use serde_json::json;

use super::agent::{Agent, Reply};
use super::{Stage, stand_in};
use crate::cli::audit::line;
use crate::cli::output::{count, say};

/// For anything that does not wait for a person.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn tell(stage: &Stage) -> anyhow::Result<()> {
    let options = TokenOptions { purpose: Some("ticket 812".to_owned()), ..TokenOptions::default() };
    let task = stage.console.start_task(&StartTask { agent: "support".to_owned(), options }).await?;
    let agent = Agent::new(stage, &task.access_token).await?;
    say(format!(
        "The agent `support` has a token for {} minutes. Only Keyleash has the billing API's key.",
        task.expires_in / 60
    ))?;

    read_without_the_key(stage, &agent).await?;
    step(3, "The agent tries a host that is not on its list")?;
    let reply =
        Reply::read(agent.open("paste.example.test", Request::get("/").body(Body::empty())?).await?).await?;
    outcome("GET paste.example.test/", &reply.brief(), reply.brief() == "403 host_not_allowed")?;
    refund(stage, &agent).await?;
    let helper = delegate(stage, &agent).await?;
    kill(stage, &helper).await?;
    trail(stage).await
}

async fn read_without_the_key(stage: &Stage, agent: &Agent) -> anyhow::Result<()> {
    step(1, "A read: Keyleash attaches the key on the way out")?;
    let reply = agent.get("/v1/invoices/in_42").await?;
    outcome("GET /v1/invoices/in_42", &reply.brief(), reply.status == 200 && reply.text.contains("in_42"))?;

    step(2, "The API echoes its key: it is masked on the way back")?;
    let reply = agent.get("/v1/echo").await?;
    let key = &stage.billing.key;
    outcome(
        "GET /v1/echo",
        &reply.brief(),
        !reply.text.contains(key) && reply.text.contains(&"*".repeat(key.len())),
    )
}

async fn refund(stage: &Stage, agent: &Agent) -> anyhow::Result<()> {
    step(4, "A refund cannot be undone: it is held for a person")?;
    let mut opened = stage.server.broker.approvals.subscribe();
    let person = async {
        let approval = tokio::time::timeout(PATIENCE, opened.recv()).await.context("nobody was asked")??;
        ensure!(stage.billing.refunds() == 0, "the refund ran before it was approved");
        let approved = ask_user(&approval).await?;
        let answer = Answer::default();
        if approved {
            stage.console.approve(&approval.id, &answer).await
        } else {
            stage.console.reject(&approval.id, &answer).await
        }?;
        Ok(approved)
    };
    let body = json!({ "invoice": "in_42", "amount": 4000 });
    let (reply, approved) = tokio::try_join!(agent.post("/v1/refunds", &body), person)?;
    let (status, refunds) = if approved { (201, 1) } else { (403, 0) };
    let result = format!("{}; the API saw {}", reply.brief(), count(stage.billing.refunds(), "refund"));
    outcome("POST /v1/refunds", &result, reply.status == status && stage.billing.refunds() == refunds)
}

async fn ask_user(approval: &Approval) -> anyhow::Result<bool> {
    let question = format!("   \"{}\". Approve?", approval.summary);
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        say(format!("{question} yes (a scripted approver, as there is no terminal)"))?;
        return Ok(true);
    }
    write!(io::stdout(), "{question} [Y/n] ")?;
    io::stdout().flush()?;
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes")))
}

async fn delegate(stage: &Stage, agent: &Agent) -> anyhow::Result<Agent> {
    step(5, "A sub-agent gets `billing:events.watch` alone, and cannot widen that")?;
    let scoped = |grant: &str| TokenOptions { scope: vec![grant.to_owned()], ..TokenOptions::default() };
    let child = stage.gateway.delegate(&agent.token, None, &scoped("billing:events.watch")).await?;
    let Err(Error::OAuth(failure)) =
        stage.gateway.delegate(&child.access_token, None, &scoped("billing:refunds.create")).await
    else {
        bail!("the sub-agent was not refused a wider token");
    };
    outcome("ask for refunds.create", &failure.error, failure.error == "invalid_scope")?;
    Agent::new(stage, &child.access_token).await
}

async fn kill(stage: &Stage, helper: &Agent) -> anyhow::Result<()> {
    step(6, "Security kills `support` while the sub-agent reads a stream")?;
    let mut stream =
        helper.open(stand_in::HOST, Request::get("/v1/events").body(Body::empty())?).await?.into_body();
    stream.frame().await.context("the stream is empty")??;
    let receipt =
        stage.console.kill(&Kill { target: KillTarget::Agent("support".to_owned()), reason: None }).await?;
    let was_cut = matches!(tokio::time::timeout(PATIENCE, stream.collect()).await, Ok(Err(_)));
    let (tokens, streams) = (receipt.tokens.len(), receipt.cut.streams);
    let result = format!(
        "{} ended and {} cut, in {:.0} ms",
        count(tokens, "token"),
        count(streams, "stream"),
        receipt.elapsed_ms
    );
    outcome("kill --agent support", &result, was_cut && (tokens, streams) == (2, 1))?;
    let reply = helper.get("/v1/events").await?;
    outcome("the sub-agent's next call", &reply.brief(), reply.brief() == "407 token_revoked")
}

async fn trail(stage: &Stage) -> anyhow::Result<()> {
    let chain = stage.console.verify_audit().await?;
    step(
        7,
        &format!(
            "The audit trail: {} in a signed chain. The decisions:",
            count(chain.records as usize, "record")
        ),
    )?;
    let page = stage.console.audit(&AuditQuery::default()).await?;
    ensure!(
        page.records.iter().all(|record| !record.get().contains(&stage.billing.key)),
        "the key is in the audit log"
    );
    let records = page.parsed()?;
    let is_decision = |kind: &str| matches!(kind, "call" | "approve" | "reject" | "kill");
    let decisions: Vec<_> =
        records.iter().filter(|record| is_decision(&record.kind) || record.code.is_some()).collect();
    decisions
        .iter()
        .try_for_each(|record| say(format!("   {}", line(record).chars().take(96).collect::<String>())))?;
    ensure!(decisions.len() == 9, "the log should hold 9 decisions");
    Ok(())
}

fn step(number: u8, title: &str) -> io::Result<()> {
    let is_styled = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (bold, plain) = if is_styled { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    writeln!(io::stdout(), "{bold}{number}. {title}{plain}")
}

fn outcome(action: &str, result: &str, is_right: bool) -> anyhow::Result<()> {
    say(format!("   {action:<26} -> {result}"))?;
    ensure!(is_right, "that is not what should have happened");
    Ok(())
}
