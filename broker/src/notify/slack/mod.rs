//! Slack: messages go out over the Web API, and clicks come back over Socket Mode.

mod card;
mod click;
mod socket;

use keyleash_policy::{ChannelKind, Slack};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::card::outcome;
pub(super) use self::socket::listen;
use super::link::{Failure, Link, authorized};
use super::{Message, alert, card_url, headline};
use crate::broker::Broker;

/// Of Slack's error codes, those that waiting cannot cure.
const LASTING: [&str; 6] = [
    "invalid_blocks",
    "invalid_arguments",
    "msg_too_long",
    "msg_blocks_too_long",
    "message_not_found",
    "cant_update_message",
];

/// Where a message stands.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    channel: String,
    ts: String,
}

pub(super) async fn send(
    broker: &Broker,
    link: &Link,
    slack: &Slack,
    message: &Message,
    place: Option<&Place>,
) -> Result<Place, Failure> {
    let (text, blocks) = match message {
        Message::Notice { text, .. } => (escape(text), card::notice(text)),
        Message::Alert(found) => {
            (escape(&alert::headline(found)), card::notice(&alert::in_full(broker, found)))
        }
        Message::Approval(approval) => {
            (headline(approval), card::blocks(approval, &card_url(broker, approval), !slack.users.is_empty()))
        }
    };
    let (method, body) = match place {
        Some(Place { channel, ts }) => {
            ("chat.update", json!({ "channel": channel, "ts": ts, "text": text, "blocks": blocks }))
        }
        None => (
            "chat.postMessage",
            json!({ "channel": slack.channel, "text": text, "blocks": blocks, "unfurl_links": false, "unfurl_media": false }),
        ),
    };
    call(broker, link, &slack.bot_secret, method, &body).await
}

/// Tries the app token. It does not connect, as Slack would then send clicks to that connection.
pub(super) async fn check_buttons(broker: &Broker, link: &Link) -> Result<(), Failure> {
    match &link.settings.kind {
        ChannelKind::Slack(Slack { app_secret: Some(secret), .. }) => {
            socket::address(broker, link, secret).await.map(drop)
        }
        _ => Ok(()),
    }
}

async fn call<T: DeserializeOwned>(
    broker: &Broker,
    link: &Link,
    secret: &str,
    method: &str,
    body: &Value,
) -> Result<T, Failure> {
    let url = format!("{}/{method}", link.settings.url.trim_end_matches('/'));
    let reply = link.post(authorized(broker, &url, secret).await?, body.to_string()).await?;
    let reply: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let is_code =
        |text: &&str| text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    // Slack reports most failures with status 200.
    match reply.get("error").and_then(Value::as_str).filter(is_code) {
        Some(code) if LASTING.contains(&code) => {
            Err(Failure::lasting(format!("Slack refused {method}: {code}")))
        }
        Some(code) => Err(Failure::passing(format!("Slack refused {method}: {code}"))),
        None => (reply.get("ok") == Some(&Value::Bool(true)))
            .then(|| serde_json::from_value(reply).ok())
            .flatten()
            .ok_or_else(|| Failure::passing(format!("the reply to {method} is not Slack's"))),
    }
}

/// For Slack's own markup, in which only these three can make a link or a mention.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
