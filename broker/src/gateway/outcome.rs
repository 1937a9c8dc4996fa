//! How an allowed call ended. It goes on record when it is dropped, so no path can leave it out.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use http::{HeaderMap, StatusCode};
use keyleash_sdk::Code;
use serde::Serialize;

use crate::audit::Subject;
use crate::broker::Broker;
use crate::containment::{ModelTokens, Tally};
use crate::telemetry::Probe;
use crate::tokens::Node;

const REQUEST_ID_HEADERS: [&str; 5] =
    ["x-request-id", "request-id", "x-github-request-id", "x-amz-request-id", "x-slack-req-id"];
const LONGEST_REQUEST_ID: usize = 128;

pub struct Outcome {
    broker: Arc<Broker>,
    node: Arc<Node>,
    pub seq: u64,
    started: Instant,
    probe: Probe,
    /// The approval whose card waits for the upstream's answer.
    approval_id: Option<String>,
    /// What the agent got in place of a reply.
    code: Option<Code>,
    pub uploaded: Option<Arc<AtomicU64>>,
    pub is_complete: bool,
    pub tally: Tally,
    pub facts: Facts,
}

#[derive(Default, Serialize)]
pub struct Facts {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    #[serde(flatten)]
    tokens: Option<ModelTokens>,
    ms: u64,
    /// Whether the reply held a secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    /// Why the reply did not reach its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cow<'static, str>>,
}

impl Outcome {
    pub fn new(
        broker: Arc<Broker>,
        node: Arc<Node>,
        seq: u64,
        tally: Tally,
        approval_id: Option<String>,
        probe: Probe,
    ) -> Self {
        Self {
            broker,
            node,
            seq,
            started: Instant::now(),
            probe,
            approval_id,
            code: None,
            uploaded: None,
            is_complete: false,
            tally,
            facts: Facts::default(),
        }
    }

    /// `headers` have been scrubbed.
    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.probe.answered(status, self.started);
        self.facts.status = Some(status.as_u16());
        let id = headers.iter().find(|(name, _)| REQUEST_ID_HEADERS.contains(&name.as_str()));
        self.facts.request_id =
            id.and_then(|(_, id)| id.to_str().ok()).map(|id| id.chars().take(LONGEST_REQUEST_ID).collect());
        self.report(Ok(status.as_u16()));
    }

    pub fn fail(mut self, code: Code, detail: String) {
        (self.code, self.facts.detail, self.is_complete) = (Some(code), Some(detail), true);
        self.report(Err(code));
    }

    pub fn bytes_uploaded(&self) -> u64 {
        self.uploaded.as_ref().map_or(0, |count| count.load(Ordering::Relaxed))
    }

    fn report(&mut self, answer: Result<u16, Code>) {
        if let Some(id) = self.approval_id.take() {
            self.broker.approvals.report(&id, answer);
        }
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        self.facts.tokens = self.tally.close(self.bytes_uploaded(), self.is_complete, self.code);
        if self.facts.masked {
            self.broker.detect_echo(&self.node, self.tally.service());
        }
        if let Some(cause) = self.tally.cause().filter(|_| self.code.is_none()) {
            self.facts.cut = Some(cause.code().to_string().into());
        }
        if !self.is_complete && self.facts.cut.is_none() {
            self.facts.cut = Some(
                self.node
                    .check_alive()
                    .map_or_else(|dead| dead.code().to_string().into(), |()| "caller_left".into()),
            );
        }
        self.facts.bytes_sent += self.bytes_uploaded();
        self.facts.ms = self.started.elapsed().as_millis() as u64;
        self.probe.ended(self.seq, self.code, self.facts.cut.as_deref(), self.facts.masked);
        self.broker.audit.conclude(
            self.seq,
            &Subject { code: self.code, ..Subject::new("result").token(&self.node) },
            &self.facts,
        );
    }
}
