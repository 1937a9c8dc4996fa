//! A TLS server on loopback for `api.test`, which counts its connections and requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::outbound::{Dialler, Route, Upstream};

#[derive(Default)]
pub struct Counts {
    pub opened: AtomicUsize,
    pub closed: AtomicUsize,
    pub requests: AtomicUsize,
}

pub struct Server {
    pub route: Route,
    pub counts: Arc<Counts>,
}

impl Server {
    pub async fn start(protocol: &str) -> Self {
        let made = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let mut config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![made.cert.der().clone()], key)
                .unwrap();
        config.alpn_protocols = vec![protocol.into(), "http/1.1".into()];
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect_to =
            Some(keyleash_policy::Authority::parse(&listener.local_addr().unwrap().to_string(), 0).unwrap());
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, counts) = (acceptor.clone(), shared.clone());
                tokio::spawn(async move {
                    let Ok(stream) = acceptor.accept(stream).await else { return };
                    counts.opened.fetch_add(1, SeqCst);
                    let service = hyper::service::service_fn(|request| {
                        answer(request, counts.requests.fetch_add(1, SeqCst))
                    });
                    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    builder.http2().max_concurrent_streams(3);
                    let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
                    counts.closed.fetch_add(1, SeqCst);
                });
            }
        });
        Self {
            route: Route { connect_to, private: false, extra_ca_pem: Some(made.cert.pem().into()) },
            counts,
        }
    }

    pub fn client(&self) -> Upstream {
        Upstream::new(Dialler::new(Vec::new()), self.route.clone()).unwrap()
    }
}

async fn answer(request: Request<Incoming>, earlier: usize) -> Result<Response<Body>, axum::BoxError> {
    let response = Response::builder();
    let response = match request.uri().path() {
        "/die" => return Err("died".into()),
        "/refuse-once" if earlier < 2 => return Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into()),
        "/forever" => response.body(Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())),
        "/huge" => response.body(vec![0; 9 << 20].into()),
        "/close" => response.header("connection", "close").body(Body::empty()),
        "/echo" => response.header("trailer", "x-sum").body(Body::new(request.into_body())),
        "/upgrade" => {
            tokio::spawn(async {
                let mut stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                stream.write_all(b"first frame").await.unwrap();
                stream.shutdown().await.unwrap();
            });
            response.status(101).header("upgrade", "websocket").body(Body::empty())
        }
        _ => {
            let (host, cookie) = (request.headers().get("host"), request.headers().get("cookie"));
            response.body(format!("{} {host:?} {cookie:?}", request.uri()).into())
        }
    };
    Ok(response.unwrap())
}
