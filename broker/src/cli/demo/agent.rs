//! An agent's ordinary HTTPS client: all that it has is a proxy, a token and a CA to trust.

use std::sync::Arc;

use anyhow::Context;
use axum::body::Body;
use http::header::{CONTENT_TYPE, HOST, PROXY_AUTHORIZATION};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Stage, stand_in};

#[derive(Clone)]
pub struct Agent {
    proxy: String,
    pub token: String,
    tls: TlsConnector,
}

pub struct Reply {
    pub status: u16,
    pub text: String,
}

impl Agent {
    pub async fn new(stage: &Stage, token: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(stage.gateway.ca_pem().await?.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        let tls = Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into();
        Ok(Self {
            proxy: stage.gateway.url().trim_start_matches("http://").to_owned(),
            token: token.to_owned(),
            tls,
        })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Reply> {
        Reply::read(self.open(stand_in::HOST, Request::get(path).body(Body::empty())?).await?).await
    }

    /// Waits as long as a person takes.
    pub async fn post(&self, path: &str, json: &Value) -> anyhow::Result<Reply> {
        let request =
            Request::post(path).header(CONTENT_TYPE, "application/json").header("prefer", "wait=900");
        Reply::read(self.open(stand_in::HOST, request.body(json.to_string().into())?).await?).await
    }

    /// The host's reply, or the proxy's refusal to connect to it.
    pub async fn open(&self, host: &str, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        let connect = Request::connect(format!("{host}:443"))
            .header(PROXY_AUTHORIZATION, format!("Bearer {}", self.token));
        let reply = send(TcpStream::connect(&self.proxy).await?, connect.body(Body::empty())?).await?;
        if !reply.status().is_success() {
            return Ok(reply);
        }
        let tunnel = TokioIo::new(hyper::upgrade::on(reply).await?);
        request.headers_mut().insert(HOST, host.parse()?);
        send(self.tls.connect(host.to_owned().try_into()?, tunnel).await?, request).await
    }
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> anyhow::Result<Self> {
        let status = response.status().as_u16();
        Ok(Self { status, text: String::from_utf8(response.into_body().collect().await?.to_bytes().into())? })
    }

    /// The status, with the refusal's code or else the body.
    pub fn brief(&self) -> String {
        let problem = serde_json::from_str::<keyleash_sdk::Problem>(&self.text);
        format!(
            "{} {}",
            self.status,
            problem.map_or_else(|_| self.text.clone(), |problem| problem.code.to_string())
        )
    }
}

async fn send(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> anyhow::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.context("the call failed")
}
