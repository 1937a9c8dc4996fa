//! Watches what an agent sends: for canaries from the start, and once the call is permitted, for a freeze,
//! newly read data or a spent budget that overtakes it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Uri};
use keyleash_policy::{Measure, Service, Tier};
use keyleash_sdk::Code;
use percent_encoding::percent_decode;

use super::canaries::{LONGEST_SIGN, Tripwire};
use crate::broker::Broker;
use crate::refusal::{Refusal, Refused};
use crate::tokens::{Node, Tab};

/// For one call with a body, or one WebSocket.
pub struct Lookout {
    broker: Arc<Broker>,
    node: Arc<Node>,
    tripwire: Option<Arc<Tripwire>>,
    /// The body's length, if it was stated.
    length: Option<u64>,
    /// What has passed before the call was permitted.
    early: AtomicU64,
    permitted: OnceLock<Permitted>,
    cause: OnceLock<Refusal>,
}

pub(super) struct Permitted {
    pub service: Arc<Service>,
    pub tier: Tier,
    /// The classes, read by the task, that a person agreed to risk.
    pub exposed: Vec<String>,
    pub tab: Arc<Tab>,
}

/// The end of the last piece of a stream, where a canary may have begun.
#[derive(Default)]
pub(super) struct Seam(Vec<u8>);

impl Broker {
    /// Looks for a canary in the request line and the headers.
    pub fn screen_head(&self, node: &Node, method: &Method, uri: &Uri, headers: &HeaderMap) -> Refused<()> {
        let Some(tripwire) = &*self.containment.canaries.tripwire() else { return Ok(()) };
        let search = |place, text: &[u8]| {
            self.search(tripwire, node, place, text)?;
            match memchr::memchr(b'%', text) {
                Some(_) => self.search(tripwire, node, place, &percent_decode(text).collect::<Vec<_>>()),
                None => Ok(()),
            }
        };
        search("the method", method.as_str().as_bytes())?;
        search("the host", uri.host().unwrap_or_default().as_bytes())?;
        search("the URL", uri.path_and_query().map_or("", PathAndQuery::as_str).as_bytes())?;
        headers.iter().try_for_each(|(name, value)| {
            self.search(tripwire, node, "a header", name.as_ref())?;
            search("a header", value.as_bytes())
        })
    }

    fn search(&self, tripwire: &Tripwire, node: &Node, place: &str, text: &[u8]) -> Refused<()> {
        let Some(canary) = tripwire.find(text) else { return Ok(()) };
        self.detect_canary(node, canary, place);
        Err(Refusal::new(Code::Canary, format!("{place} holds a value that must not leave"))
            .rule("detections.canary")
            .next_step("stop this work; the agent's owner decides what comes next"))
    }
}

impl Lookout {
    pub fn new(broker: &Arc<Broker>, node: &Arc<Node>, length: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            tripwire: broker.containment.canaries.tripwire().clone(),
            broker: broker.clone(),
            node: node.clone(),
            length,
            early: AtomicU64::new(0),
            permitted: OnceLock::new(),
            cause: OnceLock::new(),
        })
    }

    /// Why it cut the call. What the stages then see is only a broken body, or a dead token.
    pub fn cause(&self) -> Option<&Refusal> {
        self.cause.get()
    }

    pub(super) fn has_canaries(&self) -> bool {
        self.tripwire.is_some()
    }

    /// The bytes of the body that are paid for before it is sent.
    pub(super) fn known_bytes(&self) -> u64 {
        self.length.unwrap_or_else(|| self.early.load(Ordering::Relaxed))
    }

    pub(super) fn permit(&self, permitted: Permitted) {
        self.permitted.set(permitted).ok();
    }

    pub(super) fn search(&self, piece: &[u8], seam: &mut Seam) -> Refused<()> {
        let Some(tripwire) = &self.tripwire else { return Ok(()) };
        let search = |text: &[u8]| self.note(self.broker.search(tripwire, &self.node, "the body", text));
        let (start, rest) = piece.split_at(piece.len().min(LONGEST_SIGN));
        search(piece)?;
        seam.0.extend_from_slice(start);
        search(&seam.0)?;
        seam.0.extend_from_slice(rest.get(rest.len().saturating_sub(LONGEST_SIGN)..).unwrap_or_default());
        seam.0.drain(..seam.0.len().saturating_sub(LONGEST_SIGN));
        Ok(())
    }

    /// Whether `bytes` more may go out.
    pub(super) fn admit(&self, bytes: usize) -> Refused<()> {
        match self.permitted.get() {
            Some(permitted) => self.note(self.recheck(permitted, bytes as u64)),
            None => {
                self.early.fetch_add(bytes as u64, Ordering::Relaxed);
                Ok(())
            }
        }
    }

    pub(super) fn note(&self, outcome: Refused<()>) -> Refused<()> {
        outcome.map_err(|refusal| self.cause.get_or_init(|| refusal).clone())
    }

    fn recheck(&self, Permitted { service, tier, exposed, tab }: &Permitted, bytes: u64) -> Refused<()> {
        let Self { broker, node, .. } = self;
        let policy = &broker.config().policy;
        broker.check_thawed(policy, node, service, *tier)?;
        let now_exposed = broker.containment.data_read.exposed(policy, &node.task, service);
        if let Some(class) = now_exposed.iter().find(|class| !exposed.contains(class)) {
            return Err(Refusal::new(
                Code::NotGranted,
                format!("the task read {class} data while this call was still sending"),
            )
            .rule(format!("services.{}.cleared_for", service.name))
            .next_step("send the request again, and a person will be asked"));
        }
        if self.length.is_some() { Ok(()) } else { tab.add(Measure::BytesOut, bytes) }
    }
}
