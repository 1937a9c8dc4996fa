//! The HTTP client for one service. It follows no redirect, and sends no request that may have arrived again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{CONTENT_TYPE, COOKIE, HOST, UPGRADE};
use http::{HeaderValue, Request, Response, Uri, Version, uri};
use keyleash_policy::{Authority, Origin, Scheme};

use super::dialler::Dialler;
use super::error::UpstreamError;
use super::pool::{Connection, Pool, UpstreamBody};
use super::tls::{H2, RouteError, Tls};

/// For the look-up, the connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a service is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    /// Dialled in place of the request's authority. It may be an internal address.
    pub connect_to: Option<Authority>,
    /// Whether the request's authority may be, or resolve to, an internal address.
    pub private: bool,
    /// Trusted beside the system's roots.
    pub extra_ca_pem: Option<Vec<u8>>,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Upstream {
    dialler: Arc<Dialler>,
    route: Arc<Route>,
    tls: Arc<Tls>,
    pool: Arc<Pool>,
}

/// The versions of HTTP in which a request can go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    /// HTTP/1.1, on a connection of its own.
    Upgrade,
    Http2,
    Http1,
    Negotiated,
}

impl Upstream {
    pub fn new(dialler: Arc<Dialler>, route: Route) -> Result<Self, RouteError> {
        let tls = Tls::new(route.extra_ca_pem.as_deref(), None)?.into();
        Ok(Self { dialler, route: route.into(), tls, pool: Pool::new() })
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// A client on the same route that presents a certificate, on connections of its own.
    pub fn with_identity(&self, chain_and_key_pem: &[u8]) -> Result<Self, RouteError> {
        let tls = Tls::new(self.route.extra_ca_pem.as_deref(), Some(chain_and_key_pem))?.into();
        Ok(Self { tls, pool: Pool::new(), ..self.clone() })
    }

    /// Sends a request to `origin`. Its `Host` is kept as it is, and only the path and query of its URI count.
    ///
    /// The reply may take any time. Dropping the future, or the reply, abandons the call.
    pub async fn send(
        &self,
        origin: &Origin,
        mut request: Request<Body>,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        let wanted = Wanted::by(origin, &request);
        let mut refusals = 0;
        loop {
            let pooled = match wanted {
                _ if refusals > 1 => None,
                Wanted::Upgrade => None,
                _ => self.pool.take(origin, wanted != Wanted::Http2, wanted != Wanted::Http1),
            };
            let is_reused = pooled.is_some();
            let connection = match pooled {
                Some(connection) => connection,
                // Boxed, as a handshake's state is large and most calls need none.
                None => Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, self.connect(origin, wanted)))
                    .await
                    .map_err(|_| UpstreamError::Timeout)??,
            };
            let shaped = match connection {
                Connection::Http1(_) => shape_for_http1(&mut request, origin),
                Connection::Http2(..) => shape_for_http2(&mut request, origin),
            };
            shaped.map_err(|error| UpstreamError::from_cause(&error))?;
            match connection.send(request).await {
                Ok(response) => return Ok(response),
                Err(failure) => match failure.unreceived {
                    Some(unreceived) if is_reused => request = unreceived,
                    _ => return Err(UpstreamError::from_cause(&failure.error)),
                },
            }
            // Closed HTTP/1.1 connections run out. An HTTP/2 one stays in the pool, and may refuse for ever.
            refusals += usize::from(request.version() == Version::HTTP_2);
        }
    }

    #[cfg(test)]
    pub(super) fn sweep(&self) {
        self.pool.sweep();
    }

    async fn connect(&self, origin: &Origin, wanted: Wanted) -> Result<Connection, UpstreamError> {
        let Route { connect_to, private, .. } = &*self.route;
        let target = connect_to.as_ref().unwrap_or(&origin.authority);
        let mut stream = self.dialler.dial(target, *private || connect_to.is_some()).await?;
        let mut is_http2 = wanted == Wanted::Http2;
        if origin.scheme == Scheme::Https {
            let tls = self.tls.connect(&origin.authority.host, stream, wanted == Wanted::Upgrade).await?;
            is_http2 = tls.get_ref().1.alpn_protocol() == Some(H2);
            stream = Box::new(tls);
        }
        let opened = if is_http2 {
            self.pool.open_http2(origin, stream).await
        } else {
            self.pool.open_http1((wanted != Wanted::Upgrade).then(|| origin.clone()), stream).await
        };
        opened.map_err(|error| UpstreamError::from_cause(&error))
    }
}

impl Wanted {
    fn by(origin: &Origin, request: &Request<Body>) -> Self {
        let is_grpc = |kind: &HeaderValue| {
            kind == "application/grpc" || kind.as_bytes().starts_with(b"application/grpc+")
        };
        if request.headers().contains_key(UPGRADE) {
            Self::Upgrade
        } else if origin.scheme == Scheme::Https {
            Self::Negotiated
        } else if request.headers().get(CONTENT_TYPE).is_some_and(is_grpc) {
            // Without TLS nothing is negotiated, and gRPC has only HTTP/2.
            Self::Http2
        } else {
            Self::Http1
        }
    }
}

fn shape_for_http1(request: &mut Request<Body>, origin: &Origin) -> http::Result<()> {
    *request.version_mut() = Version::HTTP_11;
    if !request.headers().contains_key(HOST) {
        let host = host_of(request, origin)?.as_str().try_into()?;
        request.headers_mut().insert(HOST, host);
    }
    if request.uri().authority().is_some() {
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    // HTTP/2 clients may split their cookies over several headers. HTTP/1.1 has one.
    let cookies = request.headers().get_all(COOKIE);
    if cookies.iter().nth(1).is_some() {
        let joined = cookies.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
        request.headers_mut().insert(COOKIE, joined.try_into()?);
    }
    Ok(())
}

fn shape_for_http2(request: &mut Request<Body>, origin: &Origin) -> http::Result<()> {
    let mut parts = uri::Parts::default();
    parts.scheme = Some(if origin.scheme == Scheme::Https { uri::Scheme::HTTPS } else { uri::Scheme::HTTP });
    parts.authority = Some(match request.headers_mut().remove(HOST) {
        Some(host) => host.as_bytes().try_into()?,
        None => host_of(request, origin)?,
    });
    parts.path_and_query = request.uri().path_and_query().cloned();
    *request.uri_mut() = Uri::from_parts(parts)?;
    *request.version_mut() = Version::HTTP_2;
    Ok(())
}

/// For a request with no `Host`.
fn host_of(request: &Request<Body>, origin: &Origin) -> http::Result<uri::Authority> {
    match request.uri().authority() {
        Some(authority) => Ok(authority.clone()),
        None => Ok(origin.host_header().parse()?),
    }
}
