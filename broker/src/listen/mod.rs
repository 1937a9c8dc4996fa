//! Accepting connections and speaking HTTP on them, for both listeners and inside tunnels.

mod authorization;
mod problems;
mod seat;
mod task;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

pub use self::authorization::{basic, bearer};
pub use self::problems::as_problem;
pub use self::seat::Seat;
use self::seat::Strangers;
pub use self::task::{spawn_stoppable, this_task};
use crate::limits;
use crate::refusal::{Refusal, Refused};
use keyleash_sdk::Code;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const BACKLOG: u32 = 4096;

static HTTP: LazyLock<auto::Builder<task::Executor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(task::Executor);
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::IDLE_CONNECTION)
        .max_buf_size(limits::HEADER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits::IDLE_CONNECTION)
        .max_header_list_size(limits::HEADER_BYTES as u32)
        .max_concurrent_streams(limits::STREAMS_ON_A_CONNECTION);
    builder
});

/// Tells connections to finish, and knows when they have.
#[derive(Clone, Default)]
pub struct Shutdown {
    pub begun: CancellationToken,
    pub connections: TaskTracker,
}

impl Shutdown {
    /// Ends a wait that would hold up a shutdown.
    pub async fn unless_begun<T>(&self, wait: impl Future<Output = T>) -> Refused<T> {
        let stopping = || Refusal::new(Code::StoreUnavailable, "the gateway is shutting down").retry_after(1);
        self.begun.run_until_cancelled(wait).await.ok_or_else(stopping)
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<Arc<ServerConfig>>) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = bind().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket, tls: tls.map(TlsAcceptor::from) })
    }

    /// How this machine reaches it.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Serves until shutdown begins. No error ends it.
    pub async fn serve<H, F>(self, shutdown: Shutdown, handle: H)
    where
        H: Fn(Arc<Seat>, Request<Incoming>) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let (strangers, handle) = (Arc::new(Strangers::default()), Arc::new(handle));
        while let Some(accepted) = shutdown.begun.run_until_cancelled(self.socket.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    // Most likely the descriptors have run out.
                    strangers.close_oldest();
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            stream.set_nodelay(true).ok();
            let (tls, handle, strangers) = (self.tls.clone(), handle.clone(), strangers.clone());
            let closing = shutdown.begun.clone().cancelled_owned();
            spawn_stoppable(shutdown.connections.track_future(async move {
                let seat = strangers.admit(peer);
                let handle = move |request| handle(seat.clone(), request);
                let Some(tls) = tls else { return Box::pin(serve_http(stream, handle, closing)).await };
                if let Ok(Ok(stream)) =
                    tokio::time::timeout(HANDSHAKE_TIME, Box::pin(tls.accept(stream))).await
                {
                    Box::pin(serve_http(stream, handle, closing)).await;
                }
            }));
        }
    }
}

/// Hands a request to a router, whose handlers find the connection's [`Seat`] among its extensions.
pub async fn route(router: Router, seat: Arc<Seat>, mut request: Request<Incoming>) -> Response {
    request.extensions_mut().insert(seat);
    let has_body = !request.body().is_end_stream();
    let Ok(mut response) = router.oneshot(request).await;
    // A refusal may leave the body unread, which ends the connection. Unless told, a client would use it again.
    if has_body && response.status().is_client_error() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Speaks HTTP/1.1 or HTTP/2. Once `closing` is ready it finishes the requests under way and takes no more.
pub async fn serve_http<F>(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handle: impl Fn(Request<Incoming>) -> F + Send,
    closing: impl Future<Output = ()>,
) where
    F: Future<Output = Response> + Send + 'static,
{
    let service = service_fn(move |request| {
        // The limit on the read buffer alone lets a head of up to twice its size through.
        let response = if head_bytes(&request) > limits::HEADER_BYTES {
            std::future::ready(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response()).left_future()
        } else {
            handle(request).right_future()
        };
        response.map(Ok::<_, Infallible>)
    });
    let mut connection = pin!(HTTP.serve_connection_with_upgrades(TokioIo::new(io), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = closing => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

fn head_bytes(request: &Request<Incoming>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

pub fn tls_from_files(certificates: &Path, key: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read the certificate {}", certificates.display()))?;
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read the key {}", key.display()))?;
    tls_config(chain, private).with_context(|| format!("cannot serve TLS with {}", certificates.display()))
}

pub fn tls_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
