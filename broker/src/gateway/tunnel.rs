//! `CONNECT`. A tunnel leads to the gateway, never to the host: each request in it is a call like any other.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use keyleash_policy::{Host, Origin, Scheme};
use rustls::server::Acceptor;
use serde_json::json;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::authenticate::as_proxy;
use super::outgoing::authority;
use super::trail::Trail;
use super::{Way, pipeline};
use crate::audit::Subject;
use crate::broker::Broker;
use crate::listen::{HANDSHAKE_TIME, Seat, serve_http, spawn_stoppable};
use crate::refusal::{Refusal, Refused};
use crate::tokens::{Node, Work};

/// After a kill, long enough for the calls inside to be told why they ended.
const LAST_WORDS: Duration = Duration::from_millis(20);

pub struct Tunnel {
    /// The node, not the JWT, so that a renewal keeps the tunnel open.
    pub node: Arc<Node>,
    pub origin: Origin,
    closing: CancellationToken,
}

pub async fn open(broker: Arc<Broker>, seat: Arc<Seat>, request: Request<Incoming>) -> Response {
    let mut trail = Trail::new(&broker, &seat, &Method::CONNECT);
    start(request, &mut trail).await.map_or_else(
        |refusal| {
            trail.refuse(&refusal);
            refusal.into_proxy_response()
        },
        |()| Response::default(),
    )
}

async fn start(request: Request<Incoming>, trail: &mut Trail<'_>) -> Refused<()> {
    let (broker, seat) = (trail.broker.clone(), trail.seat.clone());
    let authority = authority(request.uri(), Scheme::Https.default_port());
    trail.aim_at(authority.as_ref().ok());
    let node = trail.identify(as_proxy(&broker.tokens, request.headers()))?;
    seat.claim(&node.usage)?;
    broker.screen_head(&node, request.method(), request.uri(), request.headers())?;
    let authority = authority?;
    let (policy, chain) = (&trail.config.policy, node.chain());
    let scheme = policy.reaches(&authority, &chain).or_else(|denial| {
        let held = policy.token_endpoints(&authority).find(|(service, _)| policy.holds_any(&chain, service));
        held.map(|(_, endpoint)| endpoint.origin.scheme).ok_or(denial)
    })?;
    if trail.config.policy.is_uninspected(&authority) {
        return Box::pin(super::uninspected::open(&node, Origin { scheme, authority }, request, trail)).await;
    }
    let (stop, stopped) = AbortHandle::new_pair();
    let flight = node.enter(Work::Tunnel, stop)?;
    let details = json!({ "detail": authority.to_string(), "peer": seat.peer });
    broker.audit.try_record(&Subject::new("tunnel").token(&node), &details)?;

    let closing = broker.shutdown.begun.child_token();
    let tunnel = Arc::new(Tunnel { node, origin: Origin { scheme, authority }, closing });
    spawn_stoppable(broker.shutdown.connections.clone().track_future(async move {
        let killed = async {
            Abortable::new(std::future::pending::<()>(), stopped).await.ok();
            tunnel.closing.cancel();
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            biased;
            () = tunnel.serve(&broker, &seat, request) => {}
            () = killed => {}
        }
        drop(flight);
    }));
    Ok(())
}

impl Tunnel {
    /// A dead token closes the tunnel, so that the client comes back with its current one.
    pub fn refuse(&self, refusal: Refusal) -> Response {
        let is_last = refusal.code().is_about_token();
        let mut response = refusal.into_proxy_response();
        if is_last {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            self.closing.cancel();
        }
        response
    }

    async fn serve(self: &Arc<Self>, broker: &Arc<Broker>, seat: &Arc<Seat>, request: Request<Incoming>) {
        let Ok(io) = hyper::upgrade::on(request).await.map(TokioIo::new) else { return };
        let handle = |request| {
            pipeline::handle(broker.clone(), seat.clone(), Way::Tunnel(self.clone()), request).boxed()
        };
        if self.origin.scheme == Scheme::Http {
            return Box::pin(serve_http(io, handle, self.closing.cancelled())).await;
        }
        match tokio::time::timeout(HANDSHAKE_TIME, Box::pin(self.accept_tls(broker, io))).await {
            Ok(Ok(io)) => Box::pin(serve_http(io, handle, self.closing.cancelled())).await,
            Ok(Err(refusal)) => {
                let mut trail = Trail::new(broker, seat, &Method::CONNECT);
                trail.aim_at(Some(&self.origin.authority));
                trail.identify(Ok(self.node.clone())).ok();
                trail.refuse(&refusal);
            }
            Err(_) => {}
        }
    }

    async fn accept_tls(
        &self,
        broker: &Broker,
        io: TokioIo<Upgraded>,
    ) -> Refused<TlsStream<TokioIo<Upgraded>>> {
        let failed = |error| {
            Refusal::ambiguous(format!(
                "the client did not complete TLS; does it trust Keyleash's CA? ({error})"
            ))
        };
        let hello = LazyConfigAcceptor::new(Acceptor::default(), io).await.map_err(failed)?;
        let host = &self.origin.authority.host;
        if hello
            .client_hello()
            .server_name()
            .is_some_and(|name| name.parse::<Host>().ok().as_ref() != Some(host))
        {
            return Err(Refusal::ambiguous("the TLS server name is not the host of the CONNECT"));
        }
        let config = broker.ca().serve_as(host.to_string().trim_matches(['[', ']']));
        let config = config.map_err(|error| {
            Refusal::ambiguous(format!("no certificate can be made for this host: {error}"))
        })?;
        hello.into_stream(config).await.map_err(failed)
    }
}
