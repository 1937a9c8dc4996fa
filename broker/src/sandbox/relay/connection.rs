//! One client's HTTP connection, carried over one connection to the gateway.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use keyleash_sdk::{Code, Problem};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Body, Relay};

/// What a command may call at the gateway itself. Tokens are minted and ports opened by the launcher alone.
const OPEN_PATHS: [&str; 3] = ["/v1/self", "/ca.pem", "/healthz"];
const OPEN_PREFIXES: [&str; 2] = ["/s/", "/v1/approvals/"];
const TUNNEL_BUFFER: usize = 32 << 10;

struct Connection {
    relay: Arc<Relay>,
    local: SocketAddr,
    admitted: bool,
    by_name: bool,
    gateway: Mutex<Option<SendRequest<Body>>>,
    /// The two sides of an accepted CONNECT or upgrade.
    tunnel: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// With `by_name`, the `Host` header names the service.
pub async fn serve(relay: Arc<Relay>, stream: TcpStream, by_name: bool) -> Result<()> {
    let admitted = relay.gate.admits_peer(&stream).await;
    let local = stream.local_addr()?;
    let connection =
        Connection { relay, local, admitted, by_name, gateway: Mutex::default(), tunnel: Mutex::default() };
    let service = service_fn(|request| async { Ok::<_, Infallible>(connection.answer(request).await) });
    hyper::server::conn::http1::Builder::new()
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?;
    let tunnel = connection.tunnel.lock().take();
    match tunnel {
        Some((client, gateway)) => join(TokioIo::new(client.await?), gateway.await?).await,
        None => Ok(()),
    }
}

/// Copies bytes both ways until both sides have finished.
pub async fn join(mut client: impl AsyncRead + AsyncWrite + Unpin, gateway: Upgraded) -> Result<()> {
    let mut gateway = TokioIo::new(gateway);
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut gateway, TUNNEL_BUFFER, TUNNEL_BUFFER).await?;
    Ok(())
}

impl Connection {
    async fn answer(&self, mut request: Request<Incoming>) -> Response<Body> {
        if let Err(refusal) = self.address(&mut request) {
            return *refusal;
        }
        self.pass_on(request).await.unwrap_or_else(|error| {
            let detail = format!("the relay cannot reach the Keyleash gateway: {error:#}");
            problem(StatusCode::BAD_GATEWAY, Code::UpstreamUnreachable, &detail)
        })
    }

    /// Turns the client's request into the gateway's, token included.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), Box<Response<Body>>> {
        let invalid = |detail| Box::new(problem(StatusCode::BAD_REQUEST, Code::InvalidRequest, detail));
        let target = request.uri().path_and_query().map_or("/", PathAndQuery::as_str).to_owned();
        if self.by_name && request.uri().authority().is_none() {
            let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
            *request.uri_mut() = format!("http://{host}{target}")
                .parse()
                .map_err(|_| invalid("the Host header is not valid"))?;
        }
        let proxied = request.uri().authority().is_some_and(|host| host.as_str().parse() != Ok(self.local));
        let gate = &self.relay.gate;
        let slot = if proxied {
            if !self.admitted || !gate.admits_proxy_call(request.headers()) {
                return Err(stranger(StatusCode::PROXY_AUTHENTICATION_REQUIRED));
            }
            PROXY_AUTHORIZATION
        } else {
            let path = gate.admitted_path(&target).filter(|_| self.admitted && !is_from_web_page(request));
            let path = path.ok_or_else(|| stranger(StatusCode::UNAUTHORIZED))?;
            *request.uri_mut() = path.parse().map_err(|_| invalid("the path is not valid"))?;
            let path = request.uri().path();
            if !OPEN_PATHS.contains(&path) && !OPEN_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) {
                let detail = "the relay passes on /s/SERVICE/…, /v1/self, /v1/approvals/ID and proxy calls";
                return Err(Box::new(problem(StatusCode::NOT_FOUND, Code::NotFound, detail)));
            }
            request.headers_mut().remove(PROXY_AUTHORIZATION);
            request.headers_mut().insert(HOST, self.relay.gateway.host_header.clone());
            AUTHORIZATION
        };
        request
            .headers_mut()
            .insert(slot, self.relay.bearer().map_err(|_| invalid("the token is not valid"))?);
        Ok(())
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let is_connect = request.method() == Method::CONNECT;
        let client_side = request.extensions_mut().remove::<OnUpgrade>();
        let mut response = self.send(request.map(Body::Left)).await?;
        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success()) {
            *self.tunnel.lock() = client_side.zip(Some(hyper::upgrade::on(&mut response)));
        }
        Ok(response.map(Body::Left))
    }

    /// Uses the last connection again. A request is sent anew only if none of it has left.
    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let kept = self.gateway.lock().take();
        if let Some(mut gateway) = kept
            && gateway.ready().await.is_ok()
        {
            let sent = gateway.try_send_request(request).await;
            *self.gateway.lock() = Some(gateway);
            match sent {
                Ok(response) => return Ok(response),
                Err(mut failure) => request = failure.take_message().ok_or_else(|| failure.into_error())?,
            }
        }
        let mut gateway = self.relay.gateway.connect().await?;
        let response = gateway.send_request(request).await?;
        *self.gateway.lock() = Some(gateway);
        Ok(response)
    }
}

/// A page in a browser can reach loopback too, and only a browser sends these.
fn is_from_web_page(request: &Request<Incoming>) -> bool {
    request.headers().contains_key(ORIGIN) || request.headers().contains_key("sec-fetch-site")
}

fn stranger(status: StatusCode) -> Box<Response<Body>> {
    let mut response = problem(status, Code::TokenMissing, "this relay answers only its own command");
    response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"keyleash\""));
    Box::new(response)
}

fn problem(status: StatusCode, code: Code, detail: &str) -> Response<Body> {
    let problem = Problem {
        kind: "about:blank".to_owned(),
        title: status.canonical_reason().unwrap_or_default().to_owned(),
        status: status.as_u16(),
        code,
        detail: detail.to_owned(),
        rule: None,
        next_step: None,
        approval_id: None,
    };
    let mut response =
        Response::new(Body::Right(Full::from(serde_json::to_vec(&problem).unwrap_or_default())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}
