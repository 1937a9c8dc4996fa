//! One request and its reply, with refusals turned into errors.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Uri, request};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::crypto::aws_lc_rs::default_provider;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;

/// On top of any time that the caller asked the server to wait.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Transport {
    pub url: String,
    pub uri: Uri,
    pub client: HttpClient,
    pub connector: HttpsConnector<HttpConnector>,
}

pub type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Call<'a> {
    transport: &'a Transport,
    head: request::Builder,
    body: Result<Bytes, Error>,
    wait: Duration,
}

impl Transport {
    /// The certificate is checked against `certificate_name`, or else against the URL's host.
    pub fn new(url: &str, certificate_name: Option<&str>) -> Result<Self, Error> {
        let not_a_url = || Error::Malformed(format!("`{url}` is not an http:// or https:// URL"));
        let uri: Uri = url.parse().map_err(|_| not_a_url())?;
        let builder = HttpsConnectorBuilder::new();
        let builder = match uri.scheme_str() {
            Some("https") => builder.with_provider_and_native_roots(default_provider()).map_err(malformed)?,
            // Reading the system's roots takes longer than a whole local command.
            Some("http") => builder.with_tls_config(
                rustls::ClientConfig::builder_with_provider(default_provider().into())
                    .with_safe_default_protocol_versions()
                    .map_err(malformed)?
                    .with_root_certificates(rustls::RootCertStore::empty())
                    .with_no_client_auth(),
            ),
            _ => return Err(not_a_url()),
        };
        let mut builder = builder.https_or_http();
        if let Some(name) = certificate_name {
            let name = name.to_owned().try_into().map_err(malformed)?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = builder.enable_http1().wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new()).build(connector.clone());
        Ok(Self { url: url.trim_end_matches('/').to_owned(), uri, client, connector })
    }

    pub fn call(&self, method: Method, path: &str) -> Call<'_> {
        let head = Request::builder().method(method).uri(format!("{}{path}", self.url));
        Call { transport: self, head, body: Ok(Bytes::new()), wait: Duration::ZERO }
    }
}

impl Call<'_> {
    pub fn bearer(self, token: &str) -> Self {
        Self { head: self.head.header(AUTHORIZATION, format!("Bearer {token}")), ..self }
    }

    pub fn headers(mut self, headers: http::HeaderMap) -> Self {
        self.head.headers_mut().into_iter().for_each(|own| own.extend(headers.clone()));
        self
    }

    pub fn waiting(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.body("application/json", serde_json::to_vec(body).map_err(malformed))
    }

    pub fn form(self, body: &impl Serialize) -> Self {
        self.body("application/x-www-form-urlencoded", serde_urlencoded::to_string(body).map_err(malformed))
    }

    pub fn body(self, content_type: &str, body: Result<impl Into<Bytes>, Error>) -> Self {
        Self { head: self.head.header(CONTENT_TYPE, content_type), body: body.map(Into::into), ..self }
    }

    pub async fn reply<T: DeserializeOwned>(self) -> Result<T, Error> {
        serde_json::from_slice(&self.bytes().await?)
            .map_err(|error| malformed(format!("unexpected reply: {error}")))
    }

    pub async fn bytes(self) -> Result<Bytes, Error> {
        self.response().await.map(http::Response::into_body)
    }

    pub async fn response(self) -> Result<http::Response<Bytes>, Error> {
        let url = &self.transport.url;
        let request = self.head.body(Full::new(self.body?)).map_err(malformed)?;
        let exchange = async {
            let (head, body) = self
                .transport
                .client
                .request(request)
                .await
                .map_err(|error| root_cause(&error))?
                .into_parts();
            Ok((head, body.collect().await.map_err(|error| root_cause(&error))?.to_bytes()))
        };
        let (head, body) = tokio::time::timeout(self.wait.saturating_add(PATIENCE), exchange)
            .await
            .unwrap_or_else(|_| Err("no reply in time".to_owned()))
            .map_err(|cause| Error::Unreachable { url: url.clone(), cause })?;
        let status = head.status;
        if status.is_success() {
            return Ok(http::Response::from_parts(head, body));
        }
        Err(serde_json::from_slice(&body)
            .map(Error::Refused)
            .or_else(|_| serde_json::from_slice(&body).map(Error::OAuth))
            .unwrap_or_else(|_| malformed(format!("{url} answered {status}; is it the right listener?"))))
    }
}

/// A name or id as one segment of a path.
pub fn segment(text: &str) -> impl Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

pub fn malformed(cause: impl Display) -> Error {
    Error::Malformed(cause.to_string())
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
