//! The life of a call. Each stage gives a value that the next demands.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use futures_util::future::{AbortHandle, Abortable};
use http::Request;
use hyper::body::Incoming;
use keyleash_policy::{Call, Decision};
use keyleash_sdk::Code;

use super::ask::Question;
use super::authenticate::authenticate;
use super::body::RequestBody;
use super::outgoing::remove_forwarding_headers;
use super::permit::Clearance;
use super::placeholder::answer_token_request;
use super::protocols::{self, Dialect};
use super::trail::Trail;
use super::{Outgoing, Permit, Way, reply};
use crate::broker::{Broker, Config};
use crate::credentials::Keyring;
use crate::evidence::trace_context;
use crate::listen::Seat;
use crate::refusal::{Refusal, Refused};
use crate::scrub::asks_for_range;
use crate::tokens::{Flight, Node, Work};

pub async fn handle(broker: Arc<Broker>, seat: Arc<Seat>, way: Way, request: Request<Incoming>) -> Response {
    let mut trail = Trail::new(&broker, &seat, request.method());
    trail.probe = broker.telemetry.probe(request.headers());
    let mut dialect = Dialect::default();
    let refusal = match run(&way, request, &mut trail, &mut dialect).await {
        Ok(response) => return dialect.read(response),
        Err(refusal) => trail.true_cause(refusal),
    };
    trail.refuse(&refusal);
    if let Some(response) = dialect.refuse(&refusal).await {
        return response;
    }
    match way {
        Way::Tunnel(tunnel) => tunnel.refuse(refusal),
        Way::AbsoluteForm => refusal.into_proxy_response(),
        Way::BaseUrl => refusal.into_response(),
    }
}

async fn run(
    way: &Way,
    request: Request<Incoming>,
    trail: &mut Trail<'_>,
    dialect: &mut Dialect,
) -> Refused<Response> {
    let (broker, config) = (trail.broker, trail.config.clone());
    let (mut head, body) = request.into_parts();
    let mut body = RequestBody::new(body, &head.headers);
    let mut query = head.uri.query().map(str::to_owned);
    let destination = way.destination(&config.policy, &head);
    trail.aim(destination.as_ref().ok(), &head.uri);

    let node = trail.identify(authenticate(broker, &config.policy, way, &mut head, &mut query))?;
    trail.seat.claim(&node.usage)?;
    let (stop, stopped) = AbortHandle::new_pair();
    let flight = node.enter(Work::Call, stop)?;
    broker.screen_head(&node, &head.method, &head.uri, &head.headers)?;
    trail.config.check_rate(&node)?;
    if config.policy.server().external_tls && !matches!(way, Way::Tunnel(_)) {
        remove_forwarding_headers(&mut head.headers);
    }
    let mut request = Outgoing::new(destination?, head, query, &broker.tokens.signer)?;
    // In base-URL mode a client's key is its Keyleash token, which it must keep.
    if !matches!(way, Way::BaseUrl)
        && let Some(answer) = answer_token_request(broker, &config.policy, &node, &request)
    {
        return Ok(answer);
    }

    let call = async {
        body.screen(&request, &node, trail).await?;
        let permitted = permit(&request, &mut body, &flight, trail, dialect).await;
        let (config, permit) = permitted.inspect_err(|_| dialect.keep_pack(&mut body))?;
        if permit.service().is_local {
            return Ok(None);
        }
        dialect.prepare(&mut request.headers);
        let seq = trail.outcome.as_ref().map(|outcome| outcome.seq);
        trace_context::attach(&permit, seq, &mut request.headers);
        let sent = body.whole().map(|whole| &whole.sent[..]);
        let attached = config.keyring.attach(&permit, &mut request, sent).await?;
        reply::exchange(&config, &permit, request, body, attached, trail).await.map(Some)
    };
    let answer = Abortable::new(call, stopped).await.unwrap_or_else(|_| Err(node.cause_of_cut()))?;
    let Some(answer) = answer else { return Ok(super::local::permitted(trail)) };
    answer.stream_back(flight, trail)
}

/// Describes, decides, asks, spends and records. After any wait it starts over, under the policy then in force.
async fn permit(
    request: &Outgoing,
    body: &mut RequestBody,
    flight: &Flight,
    trail: &mut Trail<'_>,
    dialect: &mut Dialect,
) -> Refused<(Arc<Config>, Permit)> {
    let (broker, node) = (trail.broker, flight.node());
    let chain = node.chain();
    let mut hold_until = None;
    loop {
        let config = trail.config.clone();
        let mut call = config.policy.describe(request.as_judged())?;
        let read = body.whole().map_or(Ok(()), |whole| call.read_body(&whole.decoded));
        dialect.attend(&mut call, &request.headers, broker, node);
        trail.describe(&call);
        read?;

        let decision = (!call.needs_body(&chain)).then(|| trail.decide(&call, node, &chain));
        let clearance = match (decision, body.for_approver()) {
            (Some(Decision::Deny(denial)), _) => return Err(denial.into()),
            (Some(Decision::Allow(allowed)), whole)
                if whole.is_some() || !Keyring::needs_body(call.service(), request) =>
            {
                check_sendable(broker, &config, &call, node, request).await?;
                body.watch(call.form_watch());
                trail.is_current(node).then_some(Clearance::Allowed(allowed))
            }
            (Some(Decision::Ask(asked)), Some(whole)) => {
                check_sendable(broker, &config, &call, node, request).await?;
                Box::pin(trail.bill(&call, node)?.check()).await?;
                let question = Question { config: &config, call: &call, asked, request, body: whole };
                if trail.is_current(node) {
                    Box::pin(question.ask(broker, flight, &mut hold_until)).await?
                } else {
                    None
                }
            }
            (None | Some(Decision::Ask(_) | Decision::Allow(_)), _) => {
                Box::pin(body.read(&call, &request.headers, &node.usage)).await?;
                None
            }
        };
        match clearance {
            Some(clearance) => {
                return Ok((config.clone(), Permit::issue(clearance, &call, node, trail).await?));
            }
            None => trail.refresh(node),
        }
    }
}

/// Waits if the credential must be fetched.
async fn check_sendable(
    broker: &Broker,
    config: &Config,
    call: &Call<'_>,
    node: &Arc<Node>,
    request: &Outgoing,
) -> Refused<()> {
    protocols::check(call, broker)?;
    if call.service().has_credential() && asks_for_range(&request.headers) && !call.allows_range() {
        return Err(Refusal::new(
            Code::NotGranted,
            "a Range could split a secret in the reply, where it would escape masking",
        )
        .rule("no Range with a credential")
        .next_step("fetch the whole, or ask the agent's owner to set `range = true` on the operation"));
    }
    config.keyring.prepare(call.service(), node, request).await
}
