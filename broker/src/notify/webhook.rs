//! Signed events, as the Standard Webhooks specification has them.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Request;
use jiff::Timestamp;
use keyleash_sdk::Approval;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::link::{Failure, Link};
use super::{Message, card_url};
use crate::broker::Broker;
use crate::random;

/// The least that the specification allows.
const SHORTEST_KEY: usize = 24;

pub(super) async fn send(
    broker: &Broker,
    link: &Link,
    key_secret: &str,
    message: &Message,
) -> Result<(), Failure> {
    let (id, kind, data) = match message {
        Message::Notice { kind, text } => (random::id("msg"), (*kind).to_owned(), json!({ "text": text })),
        Message::Alert(alert) => {
            (format!("msg_{}_{}", alert.id, alert.count), format!("alert.{}", alert.detection), json!(alert))
        }
        Message::Approval(approval) => {
            (event_id(approval), format!("approval.{}", approval.state), data(broker, approval))
        }
    };
    let now = Timestamp::now();
    let body = json!({ "type": kind, "timestamp": now, "data": data }).to_string();
    let signature =
        hmac::sign(&key(broker, key_secret).await?, format!("{id}.{}.{body}", now.as_second()).as_bytes());
    let head = Request::post(&link.settings.url)
        .header("webhook-id", id)
        .header("webhook-timestamp", now.as_second())
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    link.post(head, body).await.map(drop)
}

/// The same on every attempt, even after a restart, so that a receiver can drop repeats.
fn event_id(approval: &Approval) -> String {
    let last_vote = approval.votes.last().map(|vote| vote.time);
    let event = json!([approval.id, approval.state, last_vote]).to_string();
    format!("msg_{}", hex::encode(digest(&SHA256, event.as_bytes())))
}

/// The request itself stays in the console.
fn data(broker: &Broker, approval: &Approval) -> Value {
    let Approval { id, state, created, expires, digest, agent, owner, task_id, token_id, votes, .. } =
        approval;
    json!({
        "id": id, "state": state, "created": created, "expires": expires, "digest": digest, "votes": votes,
        "agent": agent, "owner": owner, "task_id": task_id, "token_id": token_id,
        "service": approval.service, "operation": approval.operation, "tier": approval.tier,
        "summary": approval.summary, "url": card_url(broker, approval),
    })
}

async fn key(broker: &Broker, name: &str) -> Result<hmac::Key, Failure> {
    let secret = broker.config().keyring.reveal(name).await?;
    let encoded = secret.strip_prefix(b"whsec_").unwrap_or(&secret);
    match BASE64_STANDARD.decode(encoded).map(Zeroizing::new) {
        Ok(key) if key.len() >= SHORTEST_KEY => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        _ => Err(Failure::passing(format!(
            "the secret `{name}` must be `whsec_` and at least {SHORTEST_KEY} bytes in base64"
        ))),
    }
}
