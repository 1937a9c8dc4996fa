//! Shows an MCP client only the tools that it may use, and words refusals for its model.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use axum::{BoxError, Json};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use keyleash_policy::mcp::Message;
use keyleash_policy::{Call, Protocol};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Events, explain, pins};
use crate::broker::Broker;
use crate::refusal::Refusal;
use crate::scrub::decode_body;
use crate::tokens::Node;

const LARGEST_MESSAGE: usize = 32 << 20;
/// Outside the range that JSON-RPC and MCP reserve.
const REFUSED: i32 = 403;

/// A tool's refusal is a result, which reaches the model; any other is an error.
pub fn refuse(request: &Message, refusal: &Refusal) -> Response {
    let text = explain(refusal).join("\n");
    let problem = refusal.clone().into_problem(refusal.code().status());
    let (key, answer) = if request.is("tools/call") {
        let content = json!([{ "type": "text", "text": text }]);
        (
            "result",
            json!({ "resultType": "complete", "isError": true, "content": content, "_meta": { "keyleash/problem": problem } }),
        )
    } else {
        ("error", json!({ "code": REFUSED, "message": text, "data": problem }))
    };
    Json(json!({ "jsonrpc": "2.0", "id": request.id, key: answer })).into_response()
}

pub struct ToolFilter {
    broker: Arc<Broker>,
    node: Arc<Node>,
    service: String,
}

/// Values keep their exact text.
type Raw<'a> = BTreeMap<String, &'a RawValue>;

impl ToolFilter {
    /// A session's stream can replay a list. A server that has been pinned is not trusted, so it could send
    /// one in any reply.
    pub fn new(call: &Call<'_>, broker: &Arc<Broker>, node: &Arc<Node>) -> Option<Self> {
        let service = &call.service().name;
        let may_list = call.protocol() == Protocol::McpSession
            || call.message().is_some_and(|message| message.is("tools/list"))
            || broker.pins.covers(service);
        (may_list && !pins::is_review(node, service, broker)).then(|| Self {
            broker: broker.clone(),
            node: node.clone(),
            service: service.clone(),
        })
    }

    /// What cannot be read is not passed on: the reply breaks off.
    pub fn apply(self, response: Response) -> Response {
        let (mut head, body) = response.into_parts();
        let headers = head.headers.clone();
        head.headers.remove(CONTENT_LENGTH);
        let is_encoded = head.headers.remove(CONTENT_ENCODING).is_some();
        let label = headers.get(CONTENT_TYPE).and_then(|label| label.to_str().ok()).unwrap_or_default();
        let is_events = label.to_ascii_lowercase().starts_with("text/event-stream");
        let mut events = Events::default();
        let body = if is_events && !is_encoded {
            Body::from_stream(body.into_data_stream().map(move |chunk| self.events(&mut events, &chunk?)))
        } else {
            Body::from_stream(stream::once(async move {
                let whole =
                    decode_body(&headers, to_bytes(body, LARGEST_MESSAGE).await?, LARGEST_MESSAGE).await?;
                if is_events { self.events(&mut events, &whole) } else { self.message(whole.into()) }
            }))
        };
        Response::from_parts(head, body)
    }

    fn events(&self, events: &mut Events, chunk: &[u8]) -> Result<Vec<u8>, BoxError> {
        let mut out = Vec::new();
        for mut event in events.feed(chunk) {
            event.data = event.data.map(|data| self.message(data)).transpose()?;
            event.write_to(&mut out);
        }
        if events.held() > LARGEST_MESSAGE {
            return Err("an MCP message is too large to read".into());
        }
        Ok(out)
    }

    fn message(&self, bytes: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        // An acknowledgement, or a keep-alive, is no message to a client either.
        if !matches!(
            bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start().first(),
            Some(b'{' | b'[')
        ) {
            return Ok(bytes);
        }
        let mut message: Raw<'_> = serde_json::from_slice(&bytes)?;
        let Some(result) = message.get("result").filter(|result| result.get().starts_with('{')) else {
            return Ok(bytes);
        };
        let mut result: Raw<'_> = serde_json::from_str(result.get())?;
        let Some(tools) = result.get("tools") else { return Ok(bytes) };
        let tools = to_raw_value(&self.offered(serde_json::from_str(tools.get())?))?;
        let private = to_raw_value("private")?;
        result.insert("tools".into(), &tools);
        // The list now depends on the token, so no cache may share it.
        result.entry("cacheScope".into()).and_modify(|scope| *scope = &private);
        let result = to_raw_value(&result)?;
        message.insert("result".into(), &result);
        Ok(serde_json::to_vec(&message)?)
    }

    fn offered<'t>(&self, mut tools: Vec<&'t RawValue>) -> Vec<&'t RawValue> {
        let (policy, chain) = (self.broker.config().policy.clone(), self.node.chain());
        tools.retain(|tool| {
            let definition: Value = serde_json::from_str(tool.get()).unwrap_or_default();
            definition.get("name").and_then(Value::as_str).zip(policy.service(&self.service)).is_some_and(
                |(name, service)| {
                    self.broker.pins.admit(&self.broker.audit, &self.service, name, &definition)
                        && policy.offers_tool(service, name, &chain)
                },
            )
        });
        tools
    }
}
