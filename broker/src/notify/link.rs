//! The way to one channel's server, and how a call over it can fail.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode, request};
use keyleash_policy::{Channel, ChannelKind};
use zeroize::Zeroizing;

use super::slack::Place;
use super::{Message, ntfy, slack, webhook};
use crate::broker::Broker;
use crate::outbound::{Upstream, UpstreamError};
use crate::refusal::Refusal;

pub struct Link {
    pub settings: Channel,
    pub upstream: Upstream,
}

/// Every signed-in user may read `cause`, so it holds no URL, and of a reply no more than a short code.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub cause: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retry {
    Never,
    Later,
    /// The server wants no message at all for this long.
    After(Duration),
}

impl Link {
    /// Returns where the message stands, if it can be changed. Given that `place`, it changes it.
    pub(super) async fn send(
        &self,
        broker: &Broker,
        message: &Message,
        place: Option<&Place>,
    ) -> Result<Option<Place>, Failure> {
        match &self.settings.kind {
            ChannelKind::Slack(settings) => {
                slack::send(broker, self, settings, message, place).await.map(Some)
            }
            ChannelKind::Ntfy { topic, token_secret } => {
                ntfy::send(broker, self, topic, token_secret.as_deref(), message).await.map(|()| None)
            }
            ChannelKind::Webhook { key_secret } => {
                webhook::send(broker, self, key_secret, message).await.map(|()| None)
            }
        }
    }

    /// Only a 2xx is a success.
    pub(super) async fn post(
        &self,
        head: request::Builder,
        json: String,
    ) -> Result<Response<Bytes>, Failure> {
        let head = head.header(CONTENT_TYPE, "application/json; charset=utf-8");
        let reply = self.upstream.fetch(head.body(json.into()).map_err(Failure::lasting)?).await?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let seconds = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry = match (reply.status(), seconds) {
            (StatusCode::GONE, _) => Retry::Never,
            (_, Some(seconds)) => Retry::After(Duration::from_secs(seconds)),
            (_, None) => Retry::Later,
        };
        Err(Failure { cause: format!("the server answered {}", reply.status()), retry })
    }
}

/// A POST that carries the secret of this name as a bearer token.
pub(super) async fn authorized(
    broker: &Broker,
    url: &str,
    secret: &str,
) -> Result<request::Builder, Failure> {
    let value =
        Zeroizing::new([b"Bearer ", broker.config().keyring.reveal(secret).await?.as_slice()].concat());
    let mut value = HeaderValue::from_bytes(&value)
        .map_err(|_| Failure::passing(format!("the secret `{secret}` cannot stand in a header")))?;
    value.set_sensitive(true);
    Ok(Request::post(url).header(AUTHORIZATION, value))
}

impl Failure {
    pub fn lasting(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), retry: Retry::Never }
    }

    pub fn passing(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), retry: Retry::Later }
    }
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        Self::passing(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::passing(refusal)
    }
}
