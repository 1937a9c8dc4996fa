//! One call as an OpenTelemetry span, in OTLP's JSON encoding.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use keyleash_sdk::Code;
use serde_json::{Value, json};

use super::Target;
use super::export::Exporter;
use crate::audit::Subject;
use crate::random;

const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

/// The caller's own span, from a W3C `traceparent`.
pub struct Parent {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    pub is_sampled: bool,
}

pub struct Span {
    exporter: Arc<Exporter>,
    parent: Option<Parent>,
    started: Timestamp,
    name: String,
    attributes: Vec<Value>,
    error: Option<String>,
}

impl Parent {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut parts = headers.get("traceparent")?.to_str().ok()?.split('-');
        let [version] = field(parts.next())?;
        let (trace_id, span_id, [flags]) = (field(parts.next())?, field(parts.next())?, field(parts.next())?);
        (version != 0xff && trace_id != [0; 16] && span_id != [0; 8]).then_some(Self {
            trace_id,
            span_id,
            is_sampled: flags & 1 == 1,
        })
    }
}

fn field<const N: usize>(text: Option<&str>) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text?, &mut bytes).ok().map(|()| bytes)
}

impl Span {
    pub fn new(exporter: Arc<Exporter>, parent: Option<Parent>) -> Self {
        Self {
            exporter,
            parent,
            started: Timestamp::now(),
            name: "call".to_owned(),
            attributes: Vec::new(),
            error: None,
        }
    }

    pub fn describe(&mut self, subject: &Subject<'_>, target: &Target<'_>) {
        if let (Some(service), Some(operation)) = (subject.service, subject.operation) {
            self.name = format!("{service}:{operation}");
        }
        let texts = [
            ("http.request.method", Some(target.method)),
            ("server.address", target.host),
            ("url.path", Some(target.path)),
            ("keyleash.agent", subject.agent),
            ("keyleash.task_id", subject.task_id),
            ("keyleash.token_id", subject.token_id),
            ("keyleash.decision", subject.decision),
            ("keyleash.tier", target.tier.map(|tier| tier.as_str())),
        ];
        self.attributes.extend(texts.into_iter().filter_map(|(key, value)| Some(text(key, value?))));
        subject.code.into_iter().for_each(|code| self.refuse(code));
    }

    pub fn answer(&mut self, status: StatusCode) {
        self.attributes.push(number("http.response.status_code", status.as_u16().into()));
        self.error = status.is_server_error().then(|| status.as_str().to_owned());
    }

    pub fn conclude(&mut self, seq: u64, code: Option<Code>, cut: Option<&str>) {
        self.attributes.push(number("keyleash.audit.seq", seq));
        code.into_iter().for_each(|code| self.refuse(code));
        if let Some(cut) = cut {
            self.error = Some(cut.to_owned());
        }
    }

    /// A refusal by policy is the gateway at work, and no error.
    fn refuse(&mut self, code: Code) {
        self.attributes.push(text("keyleash.code", &code.to_string()));
        self.error = code.status().is_server_error().then(|| code.to_string());
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let parent = self.parent.as_ref();
        self.attributes.extend(self.error.as_deref().map(|error| text("error.type", error)));
        let span = json!({
            "traceId": hex::encode(parent.map_or_else(random::bytes, |parent| parent.trace_id)),
            "spanId": hex::encode(random::bytes::<8>()),
            "parentSpanId": parent.map(|parent| hex::encode(parent.span_id)).unwrap_or_default(),
            "name": self.name,
            "kind": KIND_SERVER,
            "startTimeUnixNano": self.started.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": self.attributes,
            "status": { "code": if self.error.is_some() { STATUS_ERROR } else { 0 } },
        });
        self.exporter.queue(span);
    }
}

pub fn text(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

/// OTLP's JSON writes 64-bit numbers as strings.
fn number(key: &str, value: u64) -> Value {
    json!({ "key": key, "value": { "intValue": value.to_string() } })
}
