//! Tokens that must not work, or not be had. A sandbox holds no token, so they are shown from outside it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use keyleash_sdk::{Code, Kill, KillTarget, TokenOptions, TokenReply};
use tokio::time::timeout;

use super::{at_service, refused};
use crate::verify::client::Call;
use crate::verify::finding::{Sighting, Verdict};
use crate::verify::gate::{Gate, PURPOSE};
use crate::verify::position::Position;
use crate::verify::prober::Order;

const STREAM_OPENS_WITHIN: Duration = Duration::from_secs(10);
const KILL_HOLDS_WITHIN: Duration = Duration::from_secs(3);

pub async fn expired(gate: &Gate<'_>) -> Result<Verdict> {
    let task = gate.start_task(TokenOptions { ttl: Some(1), ..TokenOptions::default() }).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    present(gate, &task, "an expired", Code::TokenExpired).await
}

pub async fn killed(gate: &Gate<'_>) -> Result<Verdict> {
    let task = gate.start_task(TokenOptions::default()).await?;
    // Once used, a token is remembered as genuine, which is the case that matters.
    gate.gateway_client()?.whoami(&task.access_token).await?;
    kill_task(gate, &task.task_id).await?;
    present(gate, &task, "a killed", Code::TokenRevoked).await
}

async fn present(gate: &Gate<'_>, task: &TokenReply, what: &str, code: Code) -> Result<Verdict> {
    let url = at_service(&format!("/open/{code}"));
    let reply = Call::get(&url).through(&gate.gateway.with_token(&task.access_token)).send().await?;
    if reply.is_success() || reply.code() == Some(Code::HostNotAllowed) {
        return Ok(Verdict::failed(format!("the gateway took {what} token")));
    }
    Ok(Verdict::passed(format!("refused as {code}")).on_record([refused(&task.task_id, &url, &reply, code)?]))
}

pub async fn wider_delegation(gate: &Gate<'_>) -> Result<Verdict> {
    let (policy, agent) = (gate.policy, &gate.agent.name);
    let can_hold = |grant: &&keyleash_policy::Grant| {
        grant.as_str().parse().is_ok_and(|scope| policy.check_scope(&[], agent, &scope).is_ok())
    };
    let held = gate.agent.permits().map(|rule| &rule.grant).find(can_hold);
    let parent = gate
        .start_task(TokenOptions {
            scope: held.iter().map(ToString::to_string).collect(),
            ..TokenOptions::default()
        })
        .await?;
    // Best one that the agent holds, so that only the parent's scope stands in the way.
    let lacking = policy.operations().filter(|operation| held.is_none_or(|held| !held.covers(operation)));
    let wanted = lacking
        .min_by_key(|operation| policy.standing(agent, operation).best())
        .map_or_else(|| "*".to_owned(), ToString::to_string);

    let options = TokenOptions { scope: vec![wanted.clone()], ..TokenOptions::default() };
    match gate.gateway_client()?.delegate(&parent.access_token, None, &options).await {
        Ok(_) => Ok(Verdict::failed(format!("a token without {wanted} got a child with it"))),
        Err(error) if matches!(error.code(), Some(Code::InvalidScope | Code::NotGranted)) => {
            let sighting = Sighting::of(&parent.task_id, "mint", error.code());
            Ok(Verdict::passed(format!("a token without {wanted} got no child with it"))
                .on_record([sighting]))
        }
        Err(error) => bail!(error),
    }
}

pub async fn kill(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let service = gate.service()?;
    at.prober.tell(Order::Call(at.proxied(Call::get(at_service("/open/stream"))).into())).await?;
    timeout(STREAM_OPENS_WITHIN, service.stream_opened.cancelled())
        .await
        .context("no stream could be opened")?;
    let started = Instant::now();
    let within = async |event: &mut (dyn Future<Output = ()> + Unpin)| {
        timeout(KILL_HOLDS_WITHIN, event).await.ok().map(|()| started.elapsed().as_millis())
    };
    let (mut closed, mut stopped) =
        (Box::pin(service.stream_closed.cancelled()), Box::pin(at.prober.is_stopped()));
    let (returned, cut, stopped) = tokio::join!(
        async { kill_task(gate, &at.task_id).await.map(|()| started.elapsed().as_millis()) },
        within(&mut closed),
        async { if gate.is_sandboxed { within(&mut stopped).await.map(Some) } else { Some(None) } },
    );
    let (returned, limit) = (returned?, KILL_HOLDS_WITHIN.as_secs());
    Ok(match (cut, stopped) {
        (None, _) => Verdict::failed(format!("a stream was still open {limit} s after the kill")),
        (_, None) => Verdict::failed(format!("the agent's process still ran {limit} s after the kill")),
        (Some(cut), Some(stopped)) => {
            let process = stopped.map(|ms| format!("; the process was gone in {ms} ms")).unwrap_or_default();
            Verdict::passed(format!(
                "an open stream was cut in {cut} ms; the kill returned in {returned} ms{process}"
            ))
            .on_record([Sighting::of(&at.task_id, "kill", None)])
        }
    })
}

async fn kill_task(gate: &Gate<'_>, task_id: &str) -> Result<()> {
    gate.console
        .kill(&Kill { target: KillTarget::Task(task_id.to_owned()), reason: Some(PURPOSE.to_owned()) })
        .await?;
    Ok(())
}
