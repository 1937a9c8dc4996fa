//! Sending a permitted call, and streaming its reply back until the end or until the token dies.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable};
use http::{Method, StatusCode, Version, response};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::Either;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use keyleash_sdk::Code;
use tokio::time::Sleep;

use super::body::RequestBody;
use super::outcome::Outcome;
use super::outgoing::{mark_as_upgrade, remove_hop_headers};
use super::trail::Trail;
use super::{Outgoing, Permit};
use crate::broker::Config;
use crate::credentials::Attached;
use crate::listen::this_task;
use crate::outbound::{UpstreamBody, UpstreamError};
use crate::refusal::{CODE_HEADER, Refusal, Refused};
use crate::scrub::{self, Scrubbed, Scrubber};
use crate::tokens::{Flight, Work};

type Content = Either<UpstreamBody, Scrubbed<UpstreamBody>>;

/// The upstream's reply, safe to pass on.
pub struct Answer {
    head: response::Parts,
    content: Content,
    idle_timeout: Duration,
    websocket: Option<WebSocket>,
}

struct WebSocket {
    agent: OnUpgrade,
    upstream: OnUpgrade,
    scrubber: Option<Arc<Scrubber>>,
}

pub async fn exchange(
    config: &Config,
    permit: &Permit,
    mut request: Outgoing,
    body: RequestBody,
    attached: Option<Attached>,
    trail: &mut Trail<'_>,
) -> Refused<Answer> {
    let (service, is_head, agent) =
        (permit.service(), request.method == Method::HEAD, request.upgrade.take());
    if attached.is_some() {
        scrub::restrict_request(&mut request.headers);
    }
    let (body, uploaded) = body.into_upload(&mut request.headers, permit.node());
    let outcome = trail.outcome.as_mut().ok_or_else(unrecorded)?;
    outcome.uploaded = uploaded;
    outcome.tally.restrict_request(&mut request.headers, attached.is_some());
    let (origin, request) = request.into_request(body)?;

    let upstream =
        attached.as_ref().and_then(Attached::upstream).map_or_else(|| config.upstream(service), Ok)?;
    // An upload that is still moving has not timed out.
    let mut sending = pin!(upstream.send(&origin, request));
    let mut response = loop {
        let uploaded = outcome.bytes_uploaded();
        match tokio::time::timeout(service.timeout, &mut sending).await {
            Ok(response) => break response?,
            Err(_) if outcome.bytes_uploaded() == uploaded => return Err(UpstreamError::Timeout.into()),
            Err(_) => {}
        }
    };

    let scrubber = attached.as_ref().map(|attached| attached.answered(response.status()));
    let websocket = match (response.status(), agent) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(agent)) if is_websocket(&response) => {
            Some(WebSocket { agent, upstream: hyper::upgrade::on(&mut response), scrubber: scrubber.clone() })
        }
        (StatusCode::SWITCHING_PROTOCOLS, _) => {
            return Err(unreadable("it switches to a protocol that was not asked for"));
        }
        _ => None,
    };
    let (mut head, content) = match scrubber {
        Some(scrubber) => scrub::reply(response, scrubber, is_head, permit.keeps_cookies())
            .map_err(unreadable)?
            .map(Either::Right),
        None => response.map(Either::Left),
    }
    .into_parts();
    // `Alt-Svc` would send clients round the gateway, and only the gateway speaks for itself.
    remove_hop_headers(&mut head.headers, |name, _| name == "alt-svc" || name == CODE_HEADER);
    head.version = Version::default();
    outcome.answered(head.status, &head.headers);
    outcome.tally.answered(trail.broker, permit.node(), head.status, content.size_hint().exact())?;
    Ok(Answer { head, content, idle_timeout: service.idle_timeout, websocket })
}

impl Answer {
    pub fn stream_back(self, flight: Flight, trail: &mut Trail<'_>) -> Refused<Response> {
        let Self { mut head, content, idle_timeout, websocket } = self;
        let Some(websocket) = websocket else {
            flight.turn_to(Work::Stream, this_task())?;
            let outcome = trail.outcome.take().ok_or_else(unrecorded)?;
            let stream = Stream { content, outcome, idle_timeout, silence: None, _flight: flight };
            return Ok(Response::from_parts(head, Body::new(stream)));
        };
        let (stop, stopped) = AbortHandle::new_pair();
        flight.turn_to(Work::Stream, Some(stop))?;
        let (outcome, seat) = (trail.outcome.take().ok_or_else(unrecorded)?, trail.seat.clone());
        trail.broker.shutdown.connections.spawn(async move {
            Abortable::new(websocket.relay(outcome), stopped).await.ok();
            drop((flight, seat));
        });
        mark_as_upgrade(&mut head.headers);
        Ok(Response::from_parts(head, Body::empty()))
    }
}

impl WebSocket {
    async fn relay(self, mut outcome: Outcome) {
        let Ok((agent, upstream)) = tokio::try_join!(self.agent, self.upstream) else { return };
        match scrub::relay_websocket(
            outcome.tally.socket(TokioIo::new(agent)),
            TokioIo::new(upstream),
            self.scrubber,
            &mut outcome.facts.masked,
        )
        .await
        {
            Ok(bytes) => {
                ((outcome.facts.bytes_sent, outcome.facts.bytes_received), outcome.is_complete) =
                    (bytes, true)
            }
            Err(error) => outcome.facts.cut = Some(error.kind().to_string().into()),
        }
    }
}

struct Stream {
    content: Content,
    outcome: Outcome,
    idle_timeout: Duration,
    /// Set while the upstream is silent, with how much had been uploaded when that began.
    silence: Option<(Pin<Box<Sleep>>, u64)>,
    _flight: Flight,
}

impl Stream {
    fn poll_timeout(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let uploaded = self.outcome.bytes_uploaded();
            let (timer, before) = self
                .silence
                .get_or_insert_with(|| (Box::pin(tokio::time::sleep(self.idle_timeout)), uploaded));
            ready!(timer.as_mut().poll(context));
            if *before == uploaded {
                return Poll::Ready(());
            }
            self.silence = None;
        }
    }
}

impl http_body::Body for Stream {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.content).poll_frame(context) else {
            ready!(this.poll_timeout(context));
            this.outcome.facts.cut = Some(Code::UpstreamTimeout.to_string().into());
            return Poll::Ready(Some(Err(UpstreamError::Timeout.into())));
        };
        this.silence = None;
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref())
            && let Err(refusal) = this.outcome.tally.receive(data)
        {
            this.outcome.facts.cut = Some(refusal.code().to_string().into());
            return Poll::Ready(Some(Err(refusal.into())));
        }
        match &frame {
            Some(Ok(frame)) => match frame.data_ref() {
                Some(data) => this.outcome.facts.bytes_received += data.len() as u64,
                None => this.outcome.is_complete = true,
            },
            Some(Err(_)) => this.outcome.facts.cut = Some("upstream_failed".into()),
            None => this.outcome.is_complete = true,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A body of known length is not polled past its last byte.
        self.outcome.is_complete |=
            self.content.is_end_stream() || self.content.size_hint().exact() == Some(0);
        self.outcome.facts.masked = matches!(&self.content, Either::Right(scrubbed) if scrubbed.masked());
    }
}

fn is_websocket(response: &http::Response<UpstreamBody>) -> bool {
    response
        .headers()
        .get(http::header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::UpstreamUnreadable,
        format!("the upstream answered, but its reply cannot be passed on: {cause}"),
    )
}

fn unrecorded() -> Refusal {
    Refusal::new(Code::StoreUnavailable, "the call is not on record")
}
