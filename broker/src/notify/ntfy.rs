//! ntfy: a link, and nothing that an agent wrote, since on an open server anyone who knows the topic can read it.

use http::Request;
use serde_json::json;

use super::link::{Failure, Link, authorized};
use super::{Message, alert, card_url, headline};
use crate::broker::Broker;

/// High, on ntfy's scale of 1 to 5: a held call is waiting.
const PRIORITY: u8 = 4;

pub(super) async fn send(
    broker: &Broker,
    link: &Link,
    topic: &str,
    token_secret: Option<&str>,
    message: &Message,
) -> Result<(), Failure> {
    let body = match message {
        Message::Notice { text, .. } => json!({ "topic": topic, "title": "Keyleash", "message": text }),
        Message::Alert(found) => {
            json!({ "topic": topic, "title": "Keyleash alert", "message": alert::headline(found), "click": alert::url(broker) })
        }
        Message::Approval(approval) => {
            let url = card_url(broker, approval);
            json!({
                "topic": topic, "title": "Approval needed", "message": headline(approval), "priority": PRIORITY,
                "click": url, "actions": [{ "action": "view", "label": "Review", "url": url }],
            })
        }
    };
    let url = &link.settings.url;
    let head = match token_secret {
        Some(secret) => authorized(broker, url, secret).await?,
        None => Request::post(url),
    };
    let reply = link.post(head, body.to_string()).await?;
    // Sent to a topic's URL, the JSON itself would be published there as text.
    let published: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    if published.get("message") != body.get("message") {
        return Err(Failure::lasting(
            "the message was not published; `url` must be the root of an ntfy server",
        ));
    }
    Ok(())
}
