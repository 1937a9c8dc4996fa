//! One HTTP request as an agent's client would send it: straight, or through a proxy's tunnel.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use keyleash_policy::{Origin, Scheme};
use keyleash_sdk::{Code, Problem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::outbound::Io;

const BODY_KEPT: usize = 16 << 10;

/// A listener of Keyleash's, with the token to show there, if any.
#[derive(Clone, Serialize, Deserialize)]
pub struct Door {
    pub url: String,
    pub certificate_name: Option<String>,
    pub token: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Call {
    pub proxy: Option<Door>,
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The name on the certificate, where that is not the URL's host.
    pub certificate_name: Option<String>,
    /// Trusted beside what the environment trusts.
    pub ca_pem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// Its start.
    pub body: String,
}

impl Door {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// A request to the listener itself.
    pub fn call(&self, method: &str, path: &str) -> Call {
        Call {
            method: method.to_owned(),
            url: format!("{}{path}", self.url.trim_end_matches('/')),
            headers: self
                .token
                .iter()
                .map(|token| ("authorization".to_owned(), format!("Bearer {token}")))
                .collect(),
            certificate_name: self.certificate_name.clone(),
            ..Call::default()
        }
    }
}

impl Call {
    pub fn get(url: impl Into<String>) -> Self {
        Self { method: "GET".to_owned(), url: url.into(), ..Self::default() }
    }

    pub fn through(self, proxy: &Door) -> Self {
        Self { proxy: Some(proxy.clone()), ..self }
    }

    /// A proxy's refusal of the tunnel is the reply.
    pub async fn send(&self) -> Result<Reply> {
        let (origin, target) = Origin::split_url(&self.url)?;
        let io = match &self.proxy {
            None => dial(&origin).await?,
            Some(door) => {
                let (proxy, to) = (Origin::split_url(&door.url)?.0, origin.authority.to_string());
                let io = secure(dial(&proxy).await?, &proxy, door.certificate_name.as_deref(), None).await?;
                let mut connect = Request::connect(&to).header(HOST, &to);
                if let Some(token) = &door.token {
                    connect = connect.header(PROXY_AUTHORIZATION, format!("Bearer {token}"));
                }
                let response = exchange(io, connect).await?;
                if !response.status().is_success() {
                    return Ok(Reply::read(response).await);
                }
                Box::new(TokioIo::new(hyper::upgrade::on(response).await?))
            }
        };
        let io = secure(io, &origin, self.certificate_name.as_deref(), self.ca_pem.as_deref()).await?;
        let head =
            Request::builder().method(self.method.as_str()).uri(target).header(HOST, origin.host_header());
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        Ok(Reply::read(exchange(io, head).await?).await)
    }
}

impl Reply {
    async fn read(response: Response<Incoming>) -> Self {
        let ((head, mut frames), mut body) = (response.into_parts(), Vec::new());
        while body.len() < BODY_KEPT
            && let Some(Ok(frame)) = frames.frame().await
        {
            body.extend(frame.into_data().unwrap_or_default());
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
        Self { status: head.status.as_u16(), headers, body: text(&body) }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn problem(&self) -> Option<Problem> {
        serde_json::from_str(&self.body).ok().filter(|_| !self.is_success())
    }

    pub fn code(&self) -> Option<Code> {
        self.problem().map(|problem| problem.code)
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.status)?;
        self.problem().iter().try_for_each(|problem| write!(f, " {}: {}", problem.code, problem.detail))
    }
}

async fn dial(origin: &Origin) -> Result<Box<dyn Io>> {
    let stream = TcpStream::connect(origin.authority.to_string()).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn secure(
    io: Box<dyn Io>,
    origin: &Origin,
    name: Option<&str>,
    ca_pem: Option<&str>,
) -> Result<Box<dyn Io>> {
    if origin.scheme == Scheme::Http {
        return Ok(io);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(ca_pem.unwrap_or_default().as_bytes()).flatten(),
    );
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let host = origin.authority.host.to_string();
    let name = ServerName::try_from(name.unwrap_or(host.trim_matches(['[', ']'])).to_owned())?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, io).await.context("TLS failed")?))
}

async fn exchange(io: Box<dyn Io>, head: http::request::Builder) -> Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(head.body(Empty::<Bytes>::new())?).await?)
}
