//! Tunnels that lead to the host itself, for services with `uninspected = true`.
//!
//! The tunnel is one call: decided, paid for and recorded like any other. It carries no credential, and no
//! byte of it leaves before the client's TLS greeting has named the host that was judged.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable};
use http::{HeaderMap, Method, Request};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use keyleash_policy::{Decision, Host, Origin};
use keyleash_sdk::Code;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::InspectReader;

use super::Permit;
use super::outcome::Outcome;
use super::permit::Clearance;
use super::trail::Trail;
use crate::containment::Lookout;
use crate::outbound::{Io, UpstreamError};
use crate::refusal::{Refusal, Refused};
use crate::sandbox::client_hello::ClientHello;
use crate::tokens::{Node, Work};

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub async fn open(
    node: &Arc<Node>,
    origin: Origin,
    request: Request<Incoming>,
    trail: &mut Trail<'_>,
) -> Refused<()> {
    let (stop, stopped) = AbortHandle::new_pair();
    // Unlike an inspected tunnel, this one is never checked again, so it ends when its token expires.
    let flight = node.enter(Work::Stream, stop)?;
    let upstream = node.while_alive(connect(node, &origin, trail)).await??;
    let mut outcome = trail.outcome.take().ok_or_else(|| Refusal::invalid("the tunnel is not on record"))?;
    let client = hyper::upgrade::on(request);
    tokio::spawn(trail.broker.shutdown.connections.track_future(async move {
        let carried =
            Abortable::new(carry(client, upstream, &origin.authority.host, &mut outcome), stopped).await;
        if let Ok(Err(refusal)) = carried {
            outcome.fail(refusal.code(), refusal.to_string());
        }
        drop(flight);
    }));
    Ok(())
}

async fn connect(node: &Arc<Node>, origin: &Origin, trail: &mut Trail<'_>) -> Refused<Box<dyn Io>> {
    let (config, headers) = (trail.config.clone(), HeaderMap::new());
    config.check_rate(node)?;
    let request = keyleash_policy::Request {
        method: &Method::CONNECT,
        origin,
        path: "/",
        query: None,
        headers: &headers,
        websocket: false,
    };
    let mut call = config.policy.describe(request)?;
    call.read_body(&[])?;
    trail.describe(&call);
    let allowed = match trail.decide(&call, node, &node.chain()) {
        Decision::Allow(allowed) => allowed,
        Decision::Deny(denial) => return Err(denial.into()),
        Decision::Ask(asked) => {
            let detail = "nobody can approve an uninspected tunnel, since there is no request to show";
            return Err(Refusal::new(Code::NotGranted, detail).rule(asked.rule()));
        }
    };
    trail.lookout = Some(Lookout::new(trail.broker, node, None));
    let permit = Permit::issue(Clearance::Allowed(allowed), &call, node, trail).await?;

    let service = permit.service();
    let target = service.connect_to.as_ref().unwrap_or(&origin.authority);
    let dial = trail.broker.dialler.dial(target, service.private || service.connect_to.is_some());
    Ok(tokio::time::timeout(CONNECT_TIME, dial).await.unwrap_or(Err(UpstreamError::Timeout))?)
}

async fn carry(
    client: OnUpgrade,
    mut upstream: Box<dyn Io>,
    host: &Host,
    outcome: &mut Outcome,
) -> Refused<()> {
    let Ok(client) = client.await.map(TokioIo::new) else { return Ok(()) };
    let mut client = outcome.tally.socket(client);
    let hello = ClientHello::read(&mut client).await;
    let hello = hello.map_err(|_| Refusal::ambiguous("an uninspected tunnel carries only TLS"))?;
    // A client sends no name when it dials an address.
    let is_named = match &hello.server_name {
        Some(name) => name.parse::<Host>().is_ok_and(|named| named == *host),
        None => matches!(host, Host::Ip(_)),
    };
    if !is_named {
        return Err(Refusal::ambiguous("the TLS server name is not the host of the CONNECT"));
    }

    let (from_client, mut to_client) = tokio::io::split(client);
    let (from_upstream, mut to_upstream) = tokio::io::split(&mut upstream);
    let (sent, received) = (&mut outcome.facts.bytes_sent, &mut outcome.facts.bytes_received);
    let greeted = hello.bytes.as_slice().chain(from_client);
    let mut upload = InspectReader::new(greeted, |bytes| *sent += bytes.len() as u64);
    let mut download = InspectReader::new(from_upstream, |bytes| *received += bytes.len() as u64);
    let both = tokio::try_join!(pass(&mut upload, &mut to_upstream), pass(&mut download, &mut to_client));
    outcome.is_complete = both.is_ok();
    Ok(())
}

async fn pass(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> std::io::Result<()> {
    tokio::io::copy(from, to).await?;
    to.shutdown().await
}
