//! A call's bill before it is sent, and the count of what comes back.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderMap, Method, StatusCode};
use keyleash_policy::{Call, Measure, Policy, Request, Service, Tier};
use keyleash_sdk::Code;
use serde::Serialize;

use super::Lookout;
use super::lookout::Permitted;
use super::usage::Usage;
use crate::broker::Broker;
use crate::refusal::{Refusal, Refused};
use crate::tokens::{Cost, Node, Spent, Tab};

/// A call that the policy would let through, and that no freeze covers, with its price.
pub struct Bill {
    tab: Arc<Tab>,
    cost: Cost,
    asks_a_model: bool,
    /// An uploaded file's size says nothing about tokens.
    is_upload: bool,
    exposed: Vec<String>,
    lookout: Option<Arc<Lookout>>,
}

pub struct Tally {
    service: Arc<Service>,
    tier: Tier,
    is_upload: bool,
    pub(super) tab: Arc<Tab>,
    pub(super) lookout: Option<Arc<Lookout>>,
    pub(super) usage: Option<Box<Usage>>,
    /// The tokens that a WebSocket's messages have reported, which are paid for.
    pub(super) reported: Option<u64>,
}

#[derive(Serialize)]
pub struct ModelTokens {
    model_tokens: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

impl Bill {
    pub fn new(
        broker: &Broker,
        policy: &Arc<Policy>,
        node: &Node,
        call: &Call<'_>,
        exposed: Vec<String>,
        lookout: Option<Arc<Lookout>>,
    ) -> Refused<Self> {
        broker.check_thawed(policy, node, call.service(), call.tier())?;
        let (tab, request) = (broker.tokens.budgets.tab(node, policy), call.request());
        // Fetching an earlier answer repeats its usage, and costs nothing.
        let asks_a_model = call.service().model_api && (request.method == Method::POST || request.websocket);
        let is_upload = asks_a_model
            && request
                .headers
                .get(CONTENT_TYPE)
                .is_some_and(|label| label.as_bytes().starts_with(b"multipart/"));
        let bytes_out = || {
            head_bytes(request).saturating_add(lookout.as_ref().map_or(0, |lookout| lookout.known_bytes()))
        };
        let cost = tab.cost(call, asks_a_model, bytes_out)?;
        Ok(Self { tab, cost, asks_a_model, is_upload, exposed, lookout })
    }

    /// So that nobody is asked about a call that could not run.
    pub async fn check(&self) -> Refused<()> {
        self.tab.check(&self.cost).await
    }

    /// Spends the budgets. What the task is about to read is on disk before this returns.
    pub async fn pay(
        self,
        broker: &Broker,
        policy: &Policy,
        node: &Node,
        call: &Call<'_>,
    ) -> Refused<(Spent, Tally)> {
        let Self { tab, cost, asks_a_model, is_upload, exposed, lookout } = self;
        let (spent, service) = (tab.spend(&cost).await?, call.service().clone());
        if broker.containment.data_read.mark(&node.task, &service) {
            broker.store.flush().durable().await?;
        }
        broker.check_thawed(policy, node, &service, call.tier())?;
        if let Some(lookout) = &lookout {
            lookout.permit(Permitted {
                service: service.clone(),
                tier: call.tier(),
                exposed,
                tab: tab.clone(),
            });
        }
        Ok((
            spent,
            Tally {
                service,
                tier: call.tier(),
                is_upload,
                tab,
                lookout,
                usage: asks_a_model.then(Box::default),
                reported: None,
            },
        ))
    }
}

/// A URL or a header can carry data out as well as a body can.
fn head_bytes(Request { path, query, headers, .. }: &Request<'_>) -> u64 {
    let headers: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    (path.len() + query.map_or(0, str::len) + headers) as u64
}

impl Tally {
    /// Asks for no compression that would hide usage or a canary. The scrubber undoes that of a reply itself.
    pub fn restrict_request(&self, headers: &mut HeaderMap, is_scrubbed: bool) {
        if self.usage.is_some() && !is_scrubbed {
            headers.insert(ACCEPT_ENCODING, http::HeaderValue::from_static("identity"));
        }
        if self.usage.is_some() || self.lookout.as_ref().is_some_and(|lookout| lookout.has_canaries()) {
            headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
    }

    /// Fails if the reply says at once that it is longer than the budget allows.
    pub fn answered(
        &mut self,
        broker: &Broker,
        node: &Node,
        status: StatusCode,
        length: Option<u64>,
    ) -> Refused<()> {
        if status == StatusCode::UNAUTHORIZED && self.service.credential.is_some() {
            broker.detect_unauthorized(node, &self.service);
        }
        if status.as_u16() >= 300 {
            self.usage = None;
        }
        self.check_room(length.unwrap_or(0)).map_err(|refusal| {
            let detail = format!("the upstream answered {status}, but its reply is withheld: {refusal}");
            Refusal::new(refusal.code(), detail).rule(refusal.reasons().rule.clone().unwrap_or_default())
        })
    }

    /// Fails if this piece of the reply must not be passed on.
    pub fn receive(&mut self, piece: &[u8]) -> Refused<()> {
        if let Some(usage) = &mut self.usage {
            usage.read(piece);
        }
        self.count(piece.len() as u64)
    }

    /// Why the call was cut on the way, if it was.
    pub fn cause(&self) -> Option<&Refusal> {
        self.lookout.as_ref()?.cause()
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Charges the model's tokens, given the bytes of the request's body.
    pub fn close(&mut self, uploaded: u64, is_complete: bool, failure: Option<Code>) -> Option<ModelTokens> {
        use Code::{AddressNotAllowed, CredentialUnavailable, UpstreamTls, UpstreamUnreachable};
        let was_sent = !matches!(
            failure,
            Some(AddressNotAllowed | CredentialUnavailable | UpstreamTls | UpstreamUnreachable)
        );
        let (mut usage, is_complete) =
            (self.usage.take().filter(|_| was_sent)?, is_complete && failure.is_none());
        usage.sent += if self.is_upload { 0 } else { uploaded };
        let exact = if is_complete { usage.take_report().or(self.reported.map(|_| 0)) } else { None };
        let unpaid = exact.unwrap_or_else(|| usage.estimate());
        self.tab.add(Measure::ModelTokens, unpaid).ok();
        Some(ModelTokens {
            model_tokens: unpaid.saturating_add(self.reported.unwrap_or(0)),
            estimated: exact.is_none(),
        })
    }

    /// A write whose reply does not fit spends the budget all the same, so that it is not sent again and again.
    pub(super) fn check_room(&self, bytes: u64) -> Refused<()> {
        let room = self.tab.check_room(Measure::BytesIn, bytes);
        if room.is_err() && self.tier > Tier::Read {
            self.tab.use_up(Measure::BytesIn);
        }
        self.note(room)
    }

    pub(super) fn count(&self, bytes: u64) -> Refused<()> {
        self.note(self.tab.add(Measure::BytesIn, bytes))
    }

    fn note(&self, outcome: Refused<()>) -> Refused<()> {
        match &self.lookout {
            Some(lookout) => lookout.note(outcome),
            None => outcome,
        }
    }
}
