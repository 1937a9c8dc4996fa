//! A request's body: streamed through, unless a rule or a person must see it first.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use keyleash_policy::git::Push;
use keyleash_policy::{Call, FormWatch, Protocol};
use keyleash_sdk::Code;
use tokio::time::error::Elapsed;

use super::Outgoing;
use super::trail::Trail;
use crate::containment::{Inbound, Lookout};
use crate::credentials::unframe;
use crate::limits::{BODY_READ_TIME, Share, Usage};
use crate::refusal::{Refusal, Refused};
use crate::scrub::{DecodeError, decode_body};
use crate::tokens::Node;

/// Most clients read no reply until they have sent all, so a refused body is read and dropped, within reason.
const DISCARD_BYTES: usize = 256 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(10);
/// A caller that leaves is noticed only once its body has been read, so a held push is read this far.
const HELD_PUSH_BYTES: usize = 16 << 20;

pub struct RequestBody {
    unread: Option<Inbound>,
    whole: Option<Whole>,
    /// The client sends nothing until it is asked to.
    awaits_continue: bool,
    /// Whether `whole` is the start of a push that has been read only as far as its commands.
    is_glimpse: bool,
    watch: Option<FormWatch>,
}

/// All that a rule or a person reads. Of a git push that is its start, and the rest streams.
pub struct Whole {
    pub sent: Bytes,
    pub decoded: Bytes,
    counted: Share,
}

impl RequestBody {
    pub fn new(body: Incoming, headers: &HeaderMap) -> Self {
        Self {
            unread: (!body.is_end_stream()).then(|| Inbound::new(body)),
            whole: None,
            awaits_continue: headers.contains_key(EXPECT),
            is_glimpse: false,
            watch: None,
        }
    }

    /// Puts a lookout on all that the agent sends after the head.
    pub async fn screen(
        &mut self,
        request: &Outgoing,
        node: &Arc<Node>,
        trail: &mut Trail<'_>,
    ) -> Refused<()> {
        if self.unread.is_none() && request.upgrade.is_none() {
            return Ok(());
        }
        let length = self
            .unread
            .as_ref()
            .and_then(|body| body.size_hint().exact())
            .filter(|_| request.upgrade.is_none());
        let lookout = trail.lookout.insert(Lookout::new(trail.broker, node, length));
        if let Some(body) = &mut self.unread
            && body.watch(lookout, &request.headers)
        {
            self.awaits_continue = false;
            Box::pin(body.read_ahead(&request.headers, &node.usage)).await?;
            // The agent chose how long that took.
            trail.refresh(node);
        }
        Ok(())
    }

    pub fn whole(&self) -> Option<&Whole> {
        self.whole.as_ref()
    }

    pub fn for_approver(&self) -> Option<&Whole> {
        self.whole().filter(|_| !self.is_glimpse)
    }

    pub fn take_unread(&mut self) -> Option<Incoming> {
        self.unread.take().map(Inbound::into_unwatched)
    }

    pub fn watch(&mut self, watch: Option<FormWatch>) {
        self.watch = watch;
    }

    /// The service's limit holds before and after decompression.
    pub async fn read(&mut self, call: &Call<'_>, headers: &HeaderMap, usage: &Usage) -> Refused<()> {
        let limit = call.service().max_body;
        let (start, mut counted) = match self.whole.take() {
            Some(whole) => (BytesMut::from(whole.sent), whole.counted),
            None => (BytesMut::new(), usage.buffered_bytes.take(0)?),
        };
        if call.protocol() == Protocol::GitPush && !headers.contains_key(CONTENT_ENCODING) {
            let sent = self.read_push(start, limit, &mut counted).await?;
            self.whole = Some(Whole { decoded: sent.clone(), sent, counted });
            return Ok(());
        }
        let sent =
            tokio::time::timeout(BODY_READ_TIME, self.collect(limit, &mut counted)).await.map_err(slow)??;
        let decoded = match unframe(call.service(), headers, &sent) {
            Some(object) => object?,
            None => decode_body(headers, sent.clone(), limit).await.map_err(|error| match error {
                DecodeError::TooLarge { limit } => too_large(limit),
                DecodeError::Unreadable(_) => Refusal::ambiguous(error.to_string()),
            })?,
        };
        if decoded.as_ptr() != sent.as_ptr() {
            counted.grow(decoded.len())?;
        }
        self.whole = Some(Whole { sent, decoded, counted });
        Ok(())
    }

    /// The body to send, with `headers` framed for it, and a count of its bytes as they go.
    pub fn into_upload(
        mut self,
        headers: &mut HeaderMap,
        node: &Arc<Node>,
    ) -> (Body, Option<Arc<AtomicU64>>) {
        let start = self.whole.take().map(|whole| whole.sent).filter(|sent| !sent.is_empty());
        if let Some(sent) = start.as_ref().filter(|_| self.unread.is_none()) {
            headers.insert(CONTENT_LENGTH, sent.len().into());
            return (sent.clone().into(), Some(Arc::new(AtomicU64::new(sent.len() as u64))));
        }
        let Some(body) = self.unread.take() else { return (Body::empty(), None) };
        if body.size_hint().exact().is_none() {
            headers.remove(CONTENT_LENGTH);
            // Said outright, or the body of a GET would be left behind.
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let count = Arc::new(AtomicU64::new(0));
        (
            Body::new(Upload {
                start,
                body,
                watch: self.watch.take(),
                node: node.clone(),
                count: count.clone(),
            }),
            Some(count),
        )
    }

    async fn collect(&mut self, limit: usize, counted: &mut Share) -> Refused<Bytes> {
        if self.unread.as_ref().is_some_and(|body| body.size_hint().lower() > limit as u64) {
            return Err(too_large(limit));
        }
        let mut bytes = BytesMut::new();
        while self.read_more(&mut bytes, counted).await? {
            if bytes.len() > limit {
                return Err(too_large(limit));
            }
        }
        Ok(bytes.freeze())
    }

    /// The first time, as far as the commands; the second, as far as a held push needs.
    async fn read_push(&mut self, mut bytes: BytesMut, limit: usize, counted: &mut Share) -> Refused<Bytes> {
        let is_held = self.is_glimpse;
        let reading = async {
            let mut parsed = 0;
            while self.read_more(&mut bytes, counted).await? {
                if is_held {
                    if bytes.len() >= HELD_PUSH_BYTES {
                        break;
                    }
                // Trying again only when the length has doubled keeps the work linear.
                } else if bytes.len() >= limit.min(2 * parsed) {
                    parsed = bytes.len();
                    if Push::parse(&bytes)?.is_some() {
                        break;
                    } else if parsed > limit {
                        return Err(too_large(limit));
                    }
                }
            }
            Ok(())
        };
        match tokio::time::timeout(BODY_READ_TIME, reading).await {
            Ok(read) => read?,
            Err(_) if is_held => {}
            Err(elapsed) => return Err(slow(elapsed)),
        }
        self.is_glimpse = !is_held && self.unread.is_some();
        Ok(bytes.freeze())
    }

    /// Returns whether there was more.
    async fn read_more(&mut self, bytes: &mut BytesMut, counted: &mut Share) -> Refused<bool> {
        self.awaits_continue = false;
        let Some(body) = &mut self.unread else { return Ok(false) };
        let Some(frame) = body.frame().await else {
            self.unread = None;
            return Ok(false);
        };
        let frame = frame
            .map_err(|error| Refusal::ambiguous(format!("the body is malformed or incomplete: {error}")))?;
        let data = frame
            .into_data()
            .map_err(|_| Refusal::ambiguous("a body that a rule or a person reads cannot have trailers"))?;
        counted.grow(data.len())?;
        bytes.extend_from_slice(&data);
        Ok(true)
    }
}

fn slow(_: Elapsed) -> Refusal {
    Refusal::new(Code::RequestTimeout, format!("the body took over {} s to arrive", BODY_READ_TIME.as_secs()))
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(body) = self.unread.take().filter(|_| !self.awaits_continue)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(discard(body.into_unwatched(), DISCARD_BYTES, DISCARD_TIME));
        }
    }
}

/// Returns whether it reached the end.
pub async fn discard(body: Incoming, most_bytes: usize, longest: Duration) -> bool {
    let mut body = Limited::new(body, most_bytes);
    let reading = async {
        while let Some(frame) = body.frame().await {
            frame.ok()?;
        }
        Some(())
    };
    tokio::time::timeout(longest, reading).await == Ok(Some(()))
}

pub fn too_large(limit: usize) -> Refusal {
    Refusal::new(
        Code::BodyTooLarge,
        format!("a rule or a person must read this body, and it is over {limit} bytes"),
    )
    .rule("limit: inspected body")
}

/// An upload can outlast its reply, so it checks the token itself.
struct Upload {
    /// What was read before the call was sent.
    start: Option<Bytes>,
    body: Inbound,
    watch: Option<FormWatch>,
    node: Arc<Node>,
    count: Arc<AtomicU64>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        self.node.check_alive()?;
        let frame = match self.start.take() {
            Some(start) => Some(Frame::data(start)),
            None => ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?,
        };
        if let (Some(watch), Some(data)) = (&mut self.watch, frame.as_ref().and_then(Frame::data_ref)) {
            watch.feed(data)?;
        }
        let bytes = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.count.fetch_add(bytes as u64, Ordering::Relaxed);
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let start = self.start.as_ref().map_or(0, Bytes::len) as u64;
        self.body
            .size_hint()
            .exact()
            .map_or_else(SizeHint::default, |rest| SizeHint::with_exact(start + rest))
    }
}
