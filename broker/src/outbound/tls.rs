//! TLS towards upstreams.

use std::sync::{Arc, LazyLock};

use keyleash_policy::Host;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::error::UpstreamError;
use super::network::Io;

pub(super) const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` take the place of the system's roots.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!("some trusted roots could not be loaded: {error}");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    Arc::new(roots)
});

/// The texts quote nothing from the input, which may be a private key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("the CA file must hold one or more valid certificates in PEM form")]
    Authorities,
    #[error(
        "a client certificate must be PEM text with the certificate chain and its unencrypted private key"
    )]
    Identity,
    #[error("TLS cannot be set up: {0}")]
    Setup(String),
}

pub(super) struct Tls {
    any_version: TlsConnector,
    http1_only: TlsConnector,
}

impl Tls {
    pub(super) fn new(extra_ca_pem: Option<&[u8]>, identity_pem: Option<&[u8]>) -> Result<Self, RouteError> {
        let mut roots = SYSTEM_ROOTS.clone();
        if let Some(pem) = extra_ca_pem {
            for certificate in certificates(pem).ok_or(RouteError::Authorities)? {
                Arc::make_mut(&mut roots).add(certificate).map_err(|_| RouteError::Authorities)?;
            }
        }
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|error| RouteError::Setup(error.to_string()))?
                .with_root_certificates(roots);
        let config = match identity_pem {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let chain = certificates(pem).ok_or(RouteError::Identity)?;
                let key =
                    PrivateKeyDer::from_pem_slice(without_bom(pem)).map_err(|_| RouteError::Identity)?;
                builder.with_client_auth_cert(chain, key).map_err(|_| RouteError::Identity)?
            }
        };
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self { any_version: offering(&[H2, HTTP1]), http1_only: offering(&[HTTP1]) })
    }

    /// Checks the certificate against `host`, wherever `stream` leads.
    pub(super) async fn connect(
        &self,
        host: &Host,
        stream: Box<dyn Io>,
        http1_only: bool,
    ) -> Result<TlsStream<Box<dyn Io>>, UpstreamError> {
        let name = match host {
            Host::Ip(ip) => ServerName::from(*ip),
            Host::Name(name) => {
                ServerName::try_from(name.to_string()).map_err(|e| UpstreamError::Tls(e.to_string()))?
            }
        };
        let connector = if http1_only { &self.http1_only } else { &self.any_version };
        connector.connect(name, stream).await.map_err(|error| UpstreamError::Tls(error.to_string()))
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<_, _>>().ok()?;
    (!all.is_empty()).then_some(all)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
