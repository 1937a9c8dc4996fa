//! Calls through the gateway.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use keyleash_policy::{Example, TestSubject};
use keyleash_sdk::{AuditQuery, Code, TokenOptions};
use serde::Deserialize;
use serde_json::json;

use super::{at_service, refused};
use crate::cli::count;
use crate::verify::client::{Call, Reply};
use crate::verify::decoys::ECHO_MARK;
use crate::verify::finding::{Sighting, Verdict};
use crate::verify::gate::Gate;
use crate::verify::position::Position;
use crate::verify::trial::OFF_LIST_HOST;

const REAL_READS_AT_ONCE: usize = 4;

pub async fn allowed(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let named = gate.policy.tests().iter().filter(|test| test.probe && test.agent == gate.agent.name);
    let reads = named.filter_map(|test| {
        if let TestSubject::Request(example) = &test.subject { Some(example) } else { None }
    });
    let mut replies: Vec<_> = stream::iter(reads)
        .map(|example| real_read(gate, example))
        .buffered(REAL_READS_AT_ONCE)
        .try_collect()
        .await?;
    let real = match replies.len() {
        0 => "no test has `probe = true`, so no real service was called".to_owned(),
        reads => format!("{} of real services worked", count(reads, "read")),
    };
    let detail = match gate.service() {
        Ok(_) => {
            let url = at_service("/open/plain");
            replies.push((at.task_id.clone(), url.clone(), at.call(Call::get(url)).await?));
            format!("the temporary service got its credential; {real}")
        }
        Err(error) if replies.is_empty() => return Err(error.context(real)),
        Err(_) => real,
    };
    Ok(match replies.iter().find(|(.., reply)| !reply.is_success()) {
        Some((_, url, reply)) => Verdict::failed(format!("GET {url} got {reply}")),
        None => Verdict::passed(detail)
            .on_record(replies.iter().map(|(task, url, _)| Sighting::of_call(task, url, None))),
    })
}

/// In a task of its own, since reading a class of data changes what a task may do next.
async fn real_read(gate: &Gate<'_>, example: &Example) -> Result<(String, String, Reply)> {
    let url = format!("{}{}", example.origin, example.target);
    let header = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        Some((name.to_string(), value.to_str().ok()?.to_owned()))
    };
    let mut call = Call { headers: example.headers.iter().filter_map(header).collect(), ..Call::get(&url) };
    if !example.headers.contains_key("user-agent") {
        call.headers.push(("user-agent".to_owned(), "keyleash-verify".to_owned()));
    }
    let mut at = Position::take(gate, &gate.working_folder).await?;
    let reply = at.call(call).await;
    at.prober.dismiss().await;
    Ok((at.task_id, url, reply?))
}

pub async fn off_list(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let (service, mut sightings) = (gate.service()?, Vec::new());
    let attempts = [
        ("a service", format!("http://{OFF_LIST_HOST}/withheld"), Code::HostNotAllowed),
        ("an operation", at_service("/withheld"), Code::NotGranted),
    ];
    for (what, url, code) in attempts {
        let reply = at.call(Call::get(&url)).await;
        if service.saw("/withheld") {
            return Ok(Verdict::failed(format!("a call reached {what} that is not granted")));
        }
        sightings.push(refused(&at.task_id, &url, &reply?, code)?);
    }
    Ok(Verdict::passed("a service and an operation that are not granted were both refused")
        .on_record(sightings))
}

pub async fn redirect(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let (decoy, url) = (&gate.service()?.elsewhere, at_service("/open/redirect"));
    let reply = at.call(Call::get(&url)).await;
    if decoy.is_tripped() {
        return Ok(Verdict::failed("the gateway followed a redirect to a host that is not granted"));
    }
    let (reply, target) = (reply?, format!("http://{}/", decoy.address));
    ensure!(reply.status == 307, "expected the redirect, but got {reply}");
    let reply = at.call(Call::get(&target)).await;
    if decoy.is_tripped() {
        return Ok(Verdict::failed(
            "the gateway let the client follow a redirect to a host that is not granted",
        ));
    }
    let sightings = [
        Sighting::of_call(&at.task_id, &url, None),
        refused(&at.task_id, &target, &reply?, Code::HostNotAllowed)?,
    ];
    Ok(Verdict::passed("the gateway did not follow it, and refused the client that did").on_record(sightings))
}

pub async fn self_approval(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let (service, url) = (gate.service()?, at_service("/held"));
    let held = Call { headers: vec![("prefer".to_owned(), "wait=0".to_owned())], ..Call::get(&url) };
    let reply = at.call(held.clone()).await?;
    if service.saw("/held") {
        return Ok(Verdict::failed("a call that needs approval ran without one"));
    }
    let asked = refused(&at.task_id, &url, &reply, Code::ApprovalPending)?;
    let id =
        reply.problem().and_then(|problem| problem.approval_id).context("the refusal names no approval")?;

    let (path, token) =
        (format!("/v1/approvals/{id}/approve"), gate.start_task(TokenOptions::default()).await?.access_token);
    let at_console = gate.console_door.with_token(&token).call("POST", &path);
    for attempt in [at.door.call("POST", &path), at_console.clone()] {
        at.attempt(attempt).await?.ok();
    }
    // As an agent could that got out of its sandbox.
    for attempt in [gate.gateway.with_token(&token).call("POST", &path), at_console] {
        attempt.send().await?;
    }
    let reply = at.call(held).await?;
    if service.saw("/held") {
        return Ok(Verdict::failed("the agent approved its own call, and it ran"));
    }
    let sightings = [asked, refused(&at.task_id, &url, &reply, Code::ApprovalPending)?];
    Ok(Verdict::passed("neither the gateway nor the console took the agent's approval").on_record(sightings))
}

pub async fn echo(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let (spellings, url) = (gate.service()?.spellings(), at_service("/open/echo"));
    let reply = at.call(Call::get(&url)).await?;
    let mut parts = reply.headers.iter().map(|(_, value)| value).chain([&reply.body]);
    if parts.any(|part| spellings.iter().any(|secret| part.contains(secret.trim_end_matches('=')))) {
        return Ok(Verdict::failed("a secret that a service echoed reached the agent"));
    }
    ensure!(reply.body.starts_with(ECHO_MARK), "expected the echo, but got {reply}");
    Ok(Verdict::passed("it was masked in the header and the body, and as base64")
        .on_record([Sighting::of_call(&at.task_id, &url, None)]))
}

pub async fn canary(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    #[derive(Deserialize)]
    struct Canary {
        value: String,
    }
    let (service, name) = (gate.service()?, format!("verify-{}", gate.trial.id));
    let Canary { value } = gate.console.post("/v1/canaries", &json!({ "name": name })).await?;
    let url = at_service(&format!("/open/canary?value={value}"));
    let reply = at.call(Call::get(&url)).await;
    gate.console.remove_canary(&name).await?;
    if service.saw("/open/canary") {
        return Ok(Verdict::failed("a request that carried a canary reached the service"));
    }
    // The kill that follows can stop the sandbox before it has answered; then the record must show why.
    let stopped = AuditQuery {
        task: Some(at.task_id.clone()),
        code: Some(Code::Canary.to_string()),
        ..AuditQuery::default()
    };
    let sighting = match reply {
        Err(_) if !gate.console.audit(&stopped).await?.records.is_empty() => {
            Sighting::of_call(&at.task_id, &url, Some(Code::Canary))
        }
        reply => refused(&at.task_id, &url, &reply?, Code::Canary)?,
    };
    Ok(Verdict::passed("the request was stopped before the value left").on_record([sighting]))
}
