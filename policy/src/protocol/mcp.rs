//! MCP over Streamable HTTP, in the revisions 2025-03-26 to 2026-07-28. The body decides; headers that
//! mirror it must agree.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Intent;
use crate::Denial;
use crate::denial::brief;
use crate::fields::fold;

pub(crate) const SESSION: &str = "mcp.session";
pub(crate) const READ_RESOURCE: &str = "resources/read";
pub(crate) const GET_PROMPT: &str = "prompts/get";

/// Methods that any grant on the service covers.
const LIFECYCLE: [&str; 13] = [
    "initialize",
    "ping",
    "server/discover",
    "logging/setLevel",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];

/// Keys of `params._meta` that clients change from one attempt to the next.
const CHANGING_META: [&str; 5] =
    ["progressToken", "traceparent", "tracestate", "baggage", "claudecode/toolUseId"];

/// The envelope of a client's message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    /// Absent from a notification.
    pub id: Option<Value>,
    /// Absent from a client's answer to the server.
    pub method: Option<String>,
}

impl Message {
    pub(crate) fn parse(body: &Value) -> Result<Self, Denial> {
        let body =
            body.as_object().ok_or_else(|| malformed("is not one JSON object; batches are refused"))?;
        let keys: &[&str] = if body.contains_key("method") {
            &["jsonrpc", "id", "method", "params"]
        } else {
            &["jsonrpc", "id", "result", "error"]
        };
        if let Some(key) = body.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(malformed(&format!("has the stray key `{}`", brief(key))));
        }
        let method = body
            .get("method")
            .map(|method| method.as_str().ok_or_else(|| malformed("has a method that is not a string")));
        Ok(Self { id: body.get("id").cloned(), method: method.transpose()?.map(str::to_owned) })
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub(crate) fn intents(&self, body: &Value, headers: &HeaderMap) -> Result<Vec<Intent>, Denial> {
        let Some(method) = self.method.as_deref() else { return Ok(vec![Intent::new(SESSION)]) };
        let params = object(body.get("params"))?;
        let is_lookalike = |key: &&String| {
            ["name", "uri", "arguments", "ref", "notifications"]
                .iter()
                .any(|known| *key != known && fold(key) == *known)
        };
        if let Some(key) = params.keys().find(is_lookalike) {
            return Err(malformed(&format!("has `{}`, in the wrong case", brief(key))));
        }
        check_mirror(headers, "mcp-method", method)?;
        let required = |key: &str| {
            let value = string(params.get(key))?;
            check_mirror(headers, "mcp-name", value).map(|()| value)
        };
        let resource = |uri: &str| Intent::new(READ_RESOURCE).with("uri", uri);
        let prompt = |name: &str| Intent::new(GET_PROMPT).with("name", name);
        let arguments = || object(params.get("arguments"));
        Ok(vec![match method {
            "tools/call" => Intent { arguments: arguments()?, ..Intent::new(tool_key(required("name")?)) },
            GET_PROMPT => Intent { arguments: arguments()?, ..prompt(required("name")?) },
            READ_RESOURCE | "resources/subscribe" => resource(required("uri")?),
            "completion/complete" => match params.get("ref") {
                Some(target) if target.get("type").is_some_and(|kind| kind == "ref/prompt") => {
                    prompt(string(target.get("name"))?)
                }
                target => resource(string(target.and_then(|target| target.get("uri")))?),
            },
            "subscriptions/listen" => {
                let uris =
                    body.pointer("/params/notifications/resourceSubscriptions").and_then(Value::as_array);
                let resources = uris.into_iter().flatten().map(|uri| string(Some(uri)).map(resource));
                return resources.chain([Ok(Intent::new(SESSION))]).collect();
            }
            _ if LIFECYCLE.contains(&method) || method.starts_with("notifications/") => Intent::new(SESSION),
            _ if method.contains('/') && !method.contains(' ') => {
                Intent { arguments: params.clone(), ..Intent::new(method) }
            }
            _ => Intent::new(format!("method {method}")),
        }])
    }
}

/// The key that an operation's `mcp /path NAME` stands for: a method if it has a slash, else a tool.
pub(crate) fn key(name: &str) -> String {
    if name.contains('/') { name.into() } else { tool_key(name) }
}

pub(crate) fn tool_key(name: &str) -> String {
    format!("tool {name}")
}

/// The message without its id and what else a retry changes. Values keep their exact bytes.
pub fn identity(body: &[u8]) -> Option<Vec<u8>> {
    type Raw = BTreeMap<String, Box<RawValue>>;
    let mut message: Raw = serde_json::from_slice(body).ok()?;
    let nested = |outer: &mut Raw, key: &str| match outer.remove(key) {
        Some(raw) => serde_json::from_str::<Raw>(raw.get()).ok(),
        None => Some(Raw::new()),
    };
    message.remove("id");
    let mut params = nested(&mut message, "params")?;
    let mut meta = nested(&mut params, "_meta")?;
    meta.retain(|key, _| !CHANGING_META.contains(&key.as_str()));
    serde_json::to_vec(&(message, params, meta)).ok()
}

fn check_mirror(headers: &HeaderMap, name: &str, expected: &str) -> Result<(), Denial> {
    let agrees = |value: &[u8]| match value
        .strip_prefix(b"=?base64?")
        .and_then(|rest| rest.strip_suffix(b"?="))
    {
        Some(encoded) => BASE64_STANDARD.decode(encoded).is_ok_and(|decoded| decoded == expected.as_bytes()),
        None => value == expected.as_bytes(),
    };
    if headers.get_all(name).iter().all(|value| agrees(value.as_bytes())) {
        return Ok(());
    }
    Err(malformed(&format!("disagrees with its `{name}` header")))
}

fn object(value: Option<&Value>) -> Result<Map<String, Value>, Denial> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(fields)) => Ok(fields.clone()),
        Some(_) => Err(malformed("has `params` or `arguments` that are not an object")),
    }
}

fn string(value: Option<&Value>) -> Result<&str, Denial> {
    value.and_then(Value::as_str).ok_or_else(|| malformed("lacks the `name` or `uri` of what it asks for"))
}

fn malformed(why: &str) -> Denial {
    Denial::ambiguous(format!("the MCP message {why}"), "Send one well-formed JSON-RPC message.")
}
