//! An agent's side: tokens, and what they may know of themselves.

use std::io;
use std::time::Duration;

use http::{Method, Uri};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;

use super::transport::{HttpClient, Transport, malformed, segment};
use super::{Error, Identity};
use crate::oauth::{ACCESS_TOKEN_TYPE, CLIENT_CREDENTIALS, TOKEN_EXCHANGE};
use crate::{ApprovalStatus, Port, RefusedCall, SelfInfo, TokenOptions, TokenReply};

#[derive(Clone)]
pub struct GatewayClient {
    transport: Transport,
}

type Form = Vec<(&'static str, String)>;

impl GatewayClient {
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_certificate_name(url, None)
    }

    /// For a listener that is dialled by address, but whose certificate carries another name.
    pub fn with_certificate_name(url: &str, name: Option<&str>) -> Result<Self, Error> {
        Ok(Self { transport: Transport::new(url, name)? })
    }

    pub fn url(&self) -> &str {
        &self.transport.url
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.transport.uri
    }

    pub(crate) fn http(&self) -> &HttpClient {
        &self.transport.client
    }

    /// A bare connection, inside TLS where the gateway has it.
    pub(crate) async fn connect(&self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let connecting = self.transport.connector.clone().oneshot(self.uri().clone());
        connecting.await.map(TokioIo::new).map_err(io::Error::other)
    }

    pub async fn start_task(
        &self,
        agent: impl Into<Identity>,
        options: &TokenOptions,
    ) -> Result<TokenReply, Error> {
        self.token(self.as_agent(agent.into()).await?, options).await
    }

    /// `ttl` is in seconds; without it the token lives as long as it first did.
    pub async fn renew_task(
        &self,
        agent: impl Into<Identity>,
        task_id: &str,
        ttl: Option<u64>,
    ) -> Result<TokenReply, Error> {
        let mut form = self.as_agent(agent.into()).await?;
        form.push(("task_id", task_id.to_owned()));
        self.token(form, &TokenOptions { ttl, ..TokenOptions::default() }).await
    }

    /// Mints a child of `parent`, for the agent that owns the token `actor` or else for the parent's own.
    pub async fn delegate(
        &self,
        parent: &str,
        actor: Option<&str>,
        options: &TokenOptions,
    ) -> Result<TokenReply, Error> {
        let mut form = as_parent(parent);
        if let Some(actor) = actor {
            form.extend([
                ("actor_token", actor.to_owned()),
                ("actor_token_type", ACCESS_TOKEN_TYPE.to_owned()),
            ]);
        }
        self.token(form, options).await
    }

    pub async fn renew_child(
        &self,
        parent: &str,
        token_id: &str,
        ttl: Option<u64>,
    ) -> Result<TokenReply, Error> {
        let mut form = as_parent(parent);
        form.push(("token_id", token_id.to_owned()));
        self.token(form, &TokenOptions { ttl, ..TokenOptions::default() }).await
    }

    /// Ends the token and all below it; for a root, its task.
    pub async fn revoke(&self, token: &str) -> Result<(), Error> {
        self.transport.call(Method::POST, "/oauth/revoke").form(&[("token", token)]).bytes().await.map(drop)
    }

    pub async fn whoami(&self, token: &str) -> Result<SelfInfo, Error> {
        self.watch(token, Duration::ZERO).await
    }

    /// As [`Self::whoami`] after `wait`, or a refusal as soon as the token dies.
    pub async fn watch(&self, token: &str, wait: Duration) -> Result<SelfInfo, Error> {
        self.get_waiting("/v1/self", token, wait).await
    }

    /// Returns once the approval is no longer pending, or after `wait`.
    pub async fn approval(&self, token: &str, id: &str, wait: Duration) -> Result<ApprovalStatus, Error> {
        self.get_waiting(&format!("/v1/approvals/{}", segment(id)), token, wait).await
    }

    pub async fn ca_pem(&self) -> Result<String, Error> {
        String::from_utf8(self.transport.call(Method::GET, "/ca.pem").bytes().await?.into())
            .map_err(malformed)
    }

    /// Puts a port of the sandbox on record, or is refused it.
    pub async fn open_port(&self, token: &str, port: &Port) -> Result<(), Error> {
        self.post("/v1/self/ports", token, port).await
    }

    /// The last calls that were refused, oldest first.
    pub async fn refusals(&self, token: &str) -> Result<Vec<RefusedCall>, Error> {
        self.transport.call(Method::GET, "/v1/self/refusals").bearer(token).reply().await
    }

    /// Those of the SHA-256 digests, in hex, that are of stored secrets.
    pub async fn stored_secrets(&self, token: &str, digests: &[String]) -> Result<Vec<String>, Error> {
        self.post("/v1/self/stored", token, &digests).await
    }

    /// Any other JSON call under `/v1/`.
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        token: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.transport.call(Method::POST, path).bearer(token).json(body).reply().await
    }

    /// Posts JSON to a service, at `/s/{service}/...`.
    pub async fn post_through(
        &self,
        token: &str,
        path: &str,
        headers: http::HeaderMap,
        body: &impl Serialize,
    ) -> Result<http::Response<bytes::Bytes>, Error> {
        self.transport.call(Method::POST, path).headers(headers).bearer(token).json(body).response().await
    }

    async fn get_waiting<T: DeserializeOwned>(
        &self,
        path: &str,
        token: &str,
        wait: Duration,
    ) -> Result<T, Error> {
        let path = format!("{path}?wait={}", wait.as_secs());
        self.transport.call(Method::GET, &path).bearer(token).waiting(wait).reply().await
    }

    async fn as_agent(&self, agent: Identity) -> Result<Form, Error> {
        let mut form = agent.fields(self.url()).await?;
        form.push(("grant_type", CLIENT_CREDENTIALS.to_owned()));
        Ok(form)
    }

    async fn token(&self, mut form: Form, options: &TokenOptions) -> Result<TokenReply, Error> {
        form.extend((!options.scope.is_empty()).then(|| ("scope", options.scope.join(" "))));
        form.extend(options.ttl.map(|ttl| ("ttl", ttl.to_string())));
        let limits: Vec<_> = options.budget.iter().map(|(name, limit)| format!("{name}={limit}")).collect();
        form.extend((!limits.is_empty()).then(|| ("budget", limits.join(" "))));
        form.extend(options.purpose.clone().map(|purpose| ("purpose", purpose)));
        form.extend(options.sandbox.clone().map(|sandbox| ("sandbox", sandbox)));
        form.extend(options.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
        self.transport.call(Method::POST, "/oauth/token").form(&form).reply().await
    }
}

fn as_parent(token: &str) -> Form {
    vec![
        ("grant_type", TOKEN_EXCHANGE.to_owned()),
        ("subject_token", token.to_owned()),
        ("subject_token_type", ACCESS_TOKEN_TYPE.to_owned()),
    ]
}
