//! A request's body: streamed through, unless a rule or a person must see it first.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use keyleash_sdk::Code;

use crate::limits::{BODY_READ_TIME, Share, Usage};
use crate::refusal::{Refusal, Refused};
use crate::scrub::{DecodeError, decode_body};
use crate::tokens::Node;

/// Most clients read no reply until they have sent all, so a refused body is read and dropped, within reason.
const DISCARD_BYTES: usize = 256 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(10);

pub struct RequestBody {
    unread: Option<Incoming>,
    whole: Option<Whole>,
    /// The client sends nothing until it is asked to.
    awaits_continue: bool,
}

pub struct Whole {
    pub sent: Bytes,
    pub decoded: Bytes,
    _counted: Share,
}

impl RequestBody {
    pub fn new(body: Incoming, headers: &HeaderMap) -> Self {
        Self {
            unread: (!body.is_end_stream()).then_some(body),
            whole: None,
            awaits_continue: headers.contains_key(EXPECT),
        }
    }

    pub fn whole(&self) -> Option<&Whole> {
        self.whole.as_ref()
    }

    /// `limit` holds before and after decompression.
    pub async fn read(&mut self, headers: &HeaderMap, limit: usize, usage: &Usage) -> Refused<()> {
        let mut counted = usage.buffered_bytes.take(0)?;
        let slow = |_| {
            Refusal::new(
                Code::RequestTimeout,
                format!("the body took over {} s to arrive", BODY_READ_TIME.as_secs()),
            )
        };
        let sent =
            tokio::time::timeout(BODY_READ_TIME, self.collect(limit, &mut counted)).await.map_err(slow)??;
        let decoded = decode_body(headers, sent.clone(), limit).await.map_err(|error| match error {
            DecodeError::TooLarge { limit } => too_large(limit),
            DecodeError::Unreadable(_) => Refusal::ambiguous(error.to_string()),
        })?;
        if decoded.as_ptr() != sent.as_ptr() {
            counted.grow(decoded.len())?;
        }
        self.whole = Some(Whole { sent, decoded, _counted: counted });
        Ok(())
    }

    /// The body to send, with `headers` framed for it, and a count of its bytes as they go.
    pub fn into_upload(
        mut self,
        headers: &mut HeaderMap,
        node: &Arc<Node>,
    ) -> (Body, Option<Arc<AtomicU64>>) {
        if let Some(Whole { sent, .. }) = self.whole.take().filter(|whole| !whole.sent.is_empty()) {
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
        (Body::new(Upload { body, node: node.clone(), count: count.clone() }), Some(count))
    }

    async fn collect(&mut self, limit: usize, counted: &mut Share) -> Refused<Bytes> {
        let mut bytes = BytesMut::new();
        let Some(body) = &mut self.unread else { return Ok(Bytes::new()) };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        self.awaits_continue = false;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                Refusal::ambiguous(format!("the body is malformed or incomplete: {error}"))
            })?;
            let data = frame.into_data().map_err(|_| {
                Refusal::ambiguous("a body that a rule or a person reads cannot have trailers")
            })?;
            if bytes.len() + data.len() > limit {
                return Err(too_large(limit));
            }
            counted.grow(data.len())?;
            bytes.extend_from_slice(&data);
        }
        self.unread = None;
        Ok(bytes.freeze())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(body) = self.unread.take().filter(|_| !self.awaits_continue)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = Limited::new(body, DISCARD_BYTES);
            runtime.spawn(tokio::time::timeout(DISCARD_TIME, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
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
    body: Incoming,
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
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        let bytes = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.count.fetch_add(bytes as u64, Ordering::Relaxed);
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
