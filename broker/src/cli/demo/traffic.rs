//! `demo --console`: two scripted agents that keep working, so that the pages have something to show.

use std::time::Duration;

use anyhow::ensure;
use axum::body::Body;
use http::Request;
use http_body_util::BodyExt;
use keyleash_sdk::{StartTask, TokenOptions, TokenReply};
use serde_json::json;
use tokio::time::sleep;

use super::agent::Agent;
use super::{Stage, stand_in};
use crate::broker::FIRST_USER;
use crate::cli::console::open_in_browser;
use crate::cli::output::say;

pub const MORE_POLICY: &str = include_str!("console.toml");

const PAUSE: Duration = Duration::from_secs(2);
const TOKEN_SECONDS: u64 = 3600;

/// Runs until it is interrupted.
pub async fn keep_busy(stage: &Stage) -> anyhow::Result<()> {
    let link = stage.console.sign_in_link().await?.url;
    let enroll = stage.console.enroll_link(FIRST_USER).await?.url;
    say(format!(
        "Two agents are at work against a stand-in billing API. Approve, reject and kill as you like.\n\n\
         Sign in, once and within 5 minutes:\n  {link}\nOr create a passkey:\n  {enroll}\n\n\
         Ctrl-C ends the demo and removes all of it."
    ))?;
    open_in_browser(&link);
    tokio::join!(
        repeat(async |round| refund(stage, round).await),
        repeat(async |round| remind(stage, round).await),
        repeat(async |_| research(stage).await),
    );
    Ok(())
}

/// A job fails when its agent is killed, and works again once that is revived.
async fn repeat(job: impl AsyncFn(u64) -> anyhow::Result<()>) {
    for round in 0.. {
        job(round).await.ok();
        sleep(4 * PAUSE).await;
    }
}

async fn refund(stage: &Stage, round: u64) -> anyhow::Result<()> {
    let task =
        start(stage, "support", format!("Ticket {}: the customer was charged twice", 812 + round)).await?;
    let (agent, invoice) = (Agent::new(stage, &task.access_token).await?, format!("in_{}", 42 + round));
    agent.get(&format!("/v1/invoices/{invoice}")).await?;
    agent.open("paste.example.test", Request::get("/").body(Body::empty())?).await?;
    let helper = delegate(stage, &task, "billing:refunds.create", "Refund the second charge").await?;
    let body = json!({ "invoice": invoice, "amount": 4000 + 250 * round, "reason": "duplicate" });
    helper.post("/v1/refunds", &body).await?;
    Ok(stage.console.end_task(&task.task_id).await.map(drop)?)
}

async fn remind(stage: &Stage, round: u64) -> anyhow::Result<()> {
    sleep(PAUSE / 4).await;
    let task = start(stage, "support", "Follow up on an overdue invoice".to_owned()).await?;
    let (agent, invoice) =
        (Agent::new(stage, &task.access_token).await?, format!("/v1/invoices/in_{}", 700 + round));
    agent.get(&invoice).await?;
    for text in ["Sent a first reminder.", "The customer promises to pay on Friday.", "Paid in full."] {
        agent.post(&format!("{invoice}/notes"), &json!({ "text": text })).await?;
        sleep(PAUSE).await;
    }
    Ok(stage.console.end_task(&task.task_id).await.map(drop)?)
}

async fn research(stage: &Stage) -> anyhow::Result<()> {
    let task = start(stage, "researcher", "Summarise this quarter's revenue".to_owned()).await?;
    let reader = delegate(stage, &task, "billing:invoices.get", "Read the invoices").await?;
    let watcher = delegate(stage, &task, "billing:events.watch", "Watch for new payments").await?;
    let read = async {
        for number in 1..30 {
            let id = if number % 9 == 0 { format!("internal-{number}") } else { format!("in_{number}") };
            ensure!(reader.get(&format!("/v1/invoices/{id}")).await?.status != 407, "killed");
            sleep(PAUSE).await;
        }
        Ok(())
    };
    let watch = async {
        let events = watcher.open(stand_in::HOST, Request::get("/v1/events").body(Body::empty())?).await?;
        anyhow::Ok(events.into_body().collect().await?)
    };
    // Killing one sub-agent leaves the other at work.
    let _outcomes = tokio::join!(read, watch);
    Ok(stage.console.end_task(&task.task_id).await.map(drop)?)
}

async fn start(stage: &Stage, agent: &str, purpose: String) -> anyhow::Result<TokenReply> {
    let options =
        TokenOptions { purpose: Some(purpose), ttl: Some(TOKEN_SECONDS), ..TokenOptions::default() };
    Ok(stage.console.start_task(&StartTask { agent: agent.to_owned(), options }).await?)
}

async fn delegate(stage: &Stage, task: &TokenReply, grant: &str, purpose: &str) -> anyhow::Result<Agent> {
    let options = TokenOptions {
        scope: vec![grant.to_owned()],
        purpose: Some(purpose.to_owned()),
        ttl: Some(TOKEN_SECONDS),
        ..TokenOptions::default()
    };
    Agent::new(stage, &stage.gateway.delegate(&task.access_token, None, &options).await?.access_token).await
}
