//! Where the gateway is, and how to reach it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::HeaderValue;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use keyleash_sdk::GatewayClient;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::Body;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayAddress {
    pub url: String,
    /// The name on the listener's certificate, where that is not the URL's host.
    pub certificate_name: Option<String>,
}

pub struct Connector {
    /// As `host:port`.
    target: String,
    pub host_header: HeaderValue,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl GatewayAddress {
    pub fn client(&self) -> Result<GatewayClient, keyleash_sdk::Error> {
        GatewayClient::with_certificate_name(&self.url, self.certificate_name.as_deref())
    }

    pub fn connector(&self) -> Result<Connector> {
        let url = Url::parse(&self.url)?;
        let (host, port) = url.host_str().zip(url.port_or_known_default()).context("the URL has no host")?;
        let name = self.certificate_name.as_deref().unwrap_or(host.trim_matches(['[', ']']));
        Ok(Connector {
            target: format!("{host}:{port}"),
            host_header: url[Position::BeforeHost..Position::AfterPort].parse()?,
            tls: match url.scheme() {
                "https" => Some((system_trust()?, name.to_owned().try_into()?)),
                _ => None,
            },
        })
    }
}

impl Connector {
    pub async fn connect(&self) -> Result<SendRequest<Body>> {
        let connect = async {
            let stream = TcpStream::connect(&self.target).await?;
            stream.set_nodelay(true)?;
            match &self.tls {
                Some((tls, name)) => speak_http(tls.connect(name.clone(), stream).await?).await,
                None => speak_http(stream).await,
            }
        };
        tokio::time::timeout(PATIENCE, connect).await?
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn system_trust() -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
