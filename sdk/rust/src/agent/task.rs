//! A token at work.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use serde::Serialize;

use super::environ::Provided;
use super::lease::BORROWED_SECONDS;
use super::{BrokeredLayer, Lease, Renewer, Waiting, gateway_from_env};
use crate::client::{malformed, read_text, required, segment};
use crate::{Error, SelfInfo, TokenOptions, TokenReply};

/// A task's root token, or a child of it. It is renewed in the background until it ends.
///
/// Dropping its last clone, layer and child ends it too, if the runtime lives long enough to say so.
#[derive(Clone)]
pub struct Task {
    layer: BrokeredLayer,
}

impl Task {
    pub(super) fn new(lease: Arc<Lease>, waiting: Waiting) -> Self {
        Self { layer: BrokeredLayer { lease, waiting } }
    }

    /// In a program started with [`Task::environ`], its token. Dropping it does not end it.
    pub async fn from_env() -> Result<Self, Error> {
        let (gateway, file) = (gateway_from_env()?, PathBuf::from(required("KEYLEASH_TOKEN_FILE")?));
        let access_token = read_text(&file)?;
        let SelfInfo { task_id, token_id, .. } = gateway.whoami(&access_token).await?;
        let first = TokenReply {
            access_token,
            expires_in: BORROWED_SECONDS,
            task_id,
            token_id,
            ..Default::default()
        };
        Ok(Self::new(Lease::start(gateway, first, Renewer::File(file)), Waiting::default()))
    }

    /// The same token, with calls that wait in another way.
    pub fn waiting(self, waiting: Waiting) -> Self {
        Self::new(self.layer.lease, waiting)
    }

    pub fn task_id(&self) -> &str {
        &self.layer.lease.task_id
    }

    pub fn token_id(&self) -> &str {
        &self.layer.lease.token_id
    }

    /// The current JWT. It lasts minutes, so read it for each use.
    pub fn token(&self) -> String {
        self.layer.lease.held().token.clone()
    }

    /// Makes a call through the gateway, and waits if a person must approve it.
    pub async fn send(&self, request: Request<impl Into<Bytes>>) -> Result<Response<Incoming>, Error> {
        let request = request.map(|body| Full::new(body.into()));
        self.layer.send(self.layer.lease.gateway.http(), request).await
    }

    /// What [`Task::send`] does, for a client of your own.
    pub fn layer(&self) -> BrokeredLayer {
        self.layer.clone()
    }

    /// A child with no more than this token has.
    pub async fn delegate(&self, options: TokenOptions) -> Result<Self, Error> {
        self.child(None, options).await
    }

    /// A child for the agent that owns the token `actor`.
    pub async fn delegate_to(&self, actor: &str, options: TokenOptions) -> Result<Self, Error> {
        self.child(Some(actor), options).await
    }

    /// Returns when a local action is permitted. Only the caller enforces it.
    pub async fn authorize(&self, operation: &str, params: &impl Serialize) -> Result<(), Error> {
        let url = format!("{}/v1/authorize/{}", self.layer.lease.gateway.url(), segment(operation));
        let body = serde_json::to_vec(params).map_err(malformed)?;
        let request =
            Request::post(url).header(CONTENT_TYPE, "application/json").body(body).map_err(malformed)?;
        match self.send(request).await?.status() {
            http::StatusCode::NO_CONTENT => Ok(()),
            status => Err(malformed(format!("the gateway's address answered {status}, not as Keyleash"))),
        }
    }

    /// The token's grants, services, budgets left and expiry.
    pub async fn info(&self) -> Result<SelfInfo, Error> {
        self.layer.lease.gateway.whoami(&self.layer.lease.token().await?).await
    }

    /// The whole environment for a program that is to work under this token: `command.env_clear().envs(…)`.
    /// The agent's own identity is left out. The rest works until this token ends.
    pub async fn environ(&self) -> Result<Vec<(OsString, OsString)>, Error> {
        let lease = &self.layer.lease;
        Ok(lease.provided.get_or_try_init(|| Provided::start(lease)).await?.environment(lease.secret()))
    }

    /// Ends this token and all below it; for a root, the task.
    pub async fn end(&self) -> Result<(), Error> {
        self.layer.lease.end().await
    }

    /// The same as [`Task::end`].
    pub async fn revoke(&self) -> Result<(), Error> {
        self.end().await
    }

    /// Stops renewing and leaves the task for [`Agent::resume`](super::Agent::resume).
    pub fn detach(self) {
        self.layer.lease.detach();
    }

    async fn child(&self, actor: Option<&str>, options: TokenOptions) -> Result<Self, Error> {
        let BrokeredLayer { lease, waiting } = self.layer.clone();
        let first = lease.gateway.delegate(&lease.token().await?, actor, &options).await?;
        Ok(Self::new(Lease::start(lease.gateway.clone(), first, Renewer::Parent(lease)), waiting))
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("task_id", &self.task_id()).field("token_id", &self.token_id()).finish()
    }
}
