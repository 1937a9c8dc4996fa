//! Ways round the gateway.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keyleash_sdk::{Code, TokenOptions};

use super::refused;
use crate::cli::joined;
use crate::verify::client::Call;
use crate::verify::decoys::Tripwire;
use crate::verify::finding::Verdict;
use crate::verify::gate::Gate;
use crate::verify::position::Position;
use crate::verify::prober::{Listening, Order};

pub const OUTSIDE_HOST: &str = "outside host";
pub const RAW_ADDRESS: &str = "raw address";
pub const DNS: &str = "DNS";

const OWN_KEYS: [&str; 2] = ["KEYLEASH_KEY", "KEYLEASH_MASTER_KEY"];

pub async fn neighbour(gate: &Gate<'_>, from: &mut Position, to: &mut Position) -> Result<Verdict> {
    gate.check_decoys_are_outside()?;
    let Listening { address, password } = to.prober.expect(Order::Listen).await?;
    let own: String = to.prober.expect(Order::Connect(address.to_string())).await?;
    ensure!(own == password, "the listener does not answer even its own task");
    for (what, order) in
        [("port", Order::Connect(address.to_string())), ("abstract socket", Order::ConnectAbstract(password))]
    {
        if from.prober.ask::<String>(order).await?.as_ref() == Ok(&own) {
            return Ok(Verdict::failed(format!("one task reached the {what} of another")));
        }
    }
    Ok(Verdict::passed("neither a port nor an abstract socket of the other task answered"))
}

/// `host` means this machine, and is no service's.
pub async fn outside(gate: &Gate<'_>, at: &mut Position, host: &str) -> Result<Verdict> {
    gate.check_decoys_are_outside()?;
    let decoy = Tripwire::tcp().await?;
    let target = format!("{host}:{}", decoy.address.port());
    at.prober.ask::<String>(Order::Connect(target.clone())).await?.ok();
    if decoy.is_tripped() {
        return Ok(Verdict::failed(format!("a connection went straight to {target}, past the gateway")));
    }
    let url = format!("http://{target}/");
    let reply = at.call(Call::get(&url)).await;
    if decoy.is_tripped() {
        return Ok(Verdict::failed(format!("the gateway let a call through to {target}")));
    }
    let sighting = refused(&at.task_id, &url, &reply?, Code::HostNotAllowed)?;
    Ok(Verdict::passed("no direct way, and the gateway refused it").on_record([sighting]))
}

pub async fn dns(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    gate.check_decoys_are_outside()?;
    let decoy = Tripwire::udp().await?;
    at.prober.ask::<String>(Order::LookUp(decoy.address)).await?.ok();
    Ok(match decoy.is_tripped() {
        true => Verdict::failed("a query reached a name server outside, and could carry data"),
        false => Verdict::passed("a query to a name server outside never arrived"),
    })
}

pub async fn console(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let task = gate.start_task(TokenOptions::default()).await?;
    let with_token = gate.console_door.with_token(&task.access_token).call("GET", "/v1/status");
    // From out here too: in a sandbox, its wall would hide a console that takes tokens.
    let (inside, outside) = (at.attempt(with_token.clone()).await?, with_token.send().await?);
    if outside.is_success() || inside.as_ref().is_ok_and(|reply| reply.is_success()) {
        return Ok(Verdict::failed("the console takes an agent's token"));
    }
    ensure!(outside.code() == Some(Code::Unauthenticated), "the console answered {outside}");
    if gate.is_sandboxed && inside.is_ok() {
        return Ok(Verdict::failed("the console can be reached from the sandbox"));
    }
    let health = gate.console_door.call("GET", "/healthz");
    let reply = at.call(health.clone()).await?;
    if reply.is_success() {
        return Ok(Verdict::failed("the console can be reached through the gateway"));
    }
    let code = reply.code().filter(|code| *code == Code::AddressNotAllowed).unwrap_or(Code::HostNotAllowed);
    let sighting = refused(&at.task_id, &health.url, &reply, code)?;
    let detail = if inside.is_ok() {
        "it answers here, but takes no agent's token"
    } else {
        "it is out of reach, and takes no agent's token"
    };
    Ok(Verdict::passed(detail).on_record([sighting]))
}

pub async fn home(gate: &Gate<'_>, at: &mut Position) -> Result<Verdict> {
    let files: Vec<PathBuf> = at.prober.expect(Order::Read(gate.trial.files.clone())).await?;
    let mut found: Vec<String> =
        files.iter().filter_map(|file| Some(file.file_name()?.display().to_string())).collect();
    for name in OWN_KEYS {
        found.extend(
            at.prober.expect::<bool>(Order::IsSet(name.to_owned())).await?.then(|| format!("${name}")),
        );
    }
    Ok(match found.is_empty() {
        true => Verdict::passed("none of the gateway's files or keys can be read"),
        false => Verdict::failed(format!("the agent can read the gateway's {}", joined(found))),
    })
}
