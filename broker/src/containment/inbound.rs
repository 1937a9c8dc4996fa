//! A request's body as it comes from the agent. No piece gets past before the lookout has seen it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use keyleash_sdk::Code;

use super::lookout::{Lookout, Seam};
use crate::limits::{BODY_READ_TIME, Share, Usage};
use crate::refusal::{Refusal, Refused};
use crate::scrub::{DecodeError, decode_body, is_compressed};

/// A body of a stated length up to this is searched before the call is judged. Any other is searched as it goes.
const SEARCHED_AHEAD: usize = 1 << 20;
/// A compressed body can only be searched whole. This holds before and after decompression.
const LARGEST_COMPRESSED: usize = 32 << 20;

pub struct Inbound {
    incoming: Incoming,
    lookout: Option<Arc<Lookout>>,
    seam: Seam,
    /// Read and searched, but not yet taken.
    ahead: VecDeque<Frame<Bytes>>,
    bytes_ahead: usize,
    counted: Option<Share>,
}

impl Inbound {
    pub fn new(incoming: Incoming) -> Self {
        Self {
            incoming,
            lookout: None,
            seam: Seam::default(),
            ahead: VecDeque::new(),
            bytes_ahead: 0,
            counted: None,
        }
    }

    /// For reading it only to throw it away.
    pub fn into_unwatched(self) -> Incoming {
        self.incoming
    }

    /// Returns whether [`Inbound::read_ahead`] should follow.
    pub fn watch(&mut self, lookout: &Arc<Lookout>, headers: &HeaderMap) -> bool {
        self.lookout = Some(lookout.clone());
        let is_small =
            self.incoming.size_hint().exact().is_some_and(|length| length <= SEARCHED_AHEAD as u64);
        lookout.has_canaries() && (is_small || is_compressed(headers))
    }

    pub async fn read_ahead(&mut self, headers: &HeaderMap, usage: &Usage) -> Refused<()> {
        let Some(lookout) = self.lookout.clone() else { return Ok(()) };
        let counted = self.counted.insert(usage.buffered_bytes.take(0)?);
        let reading = async {
            while let Some(frame) = self.incoming.frame().await {
                let frame = frame.map_err(|error| {
                    Refusal::ambiguous(format!("the body is malformed or incomplete: {error}"))
                })?;
                search(&lookout, &frame, &mut self.seam)?;
                counted.grow(length(&frame))?;
                self.bytes_ahead += length(&frame);
                self.ahead.push_back(frame);
                if self.bytes_ahead > LARGEST_COMPRESSED {
                    return Err(too_large());
                }
            }
            Ok(())
        };
        let read = tokio::time::timeout(BODY_READ_TIME, reading).await;
        if !is_compressed(headers) {
            // What is slow to come is searched as it goes.
            return read.unwrap_or(Ok(()));
        }
        read.map_err(|_| Refusal::new(Code::RequestTimeout, "the compressed body took too long to arrive"))??;
        let pieces: Vec<&[u8]> = self.ahead.iter().filter_map(|frame| Some(&frame.data_ref()?[..])).collect();
        let decoded =
            decode_body(headers, pieces.concat().into(), LARGEST_COMPRESSED).await.map_err(|error| {
                match error {
                    DecodeError::TooLarge { .. } => too_large(),
                    DecodeError::Unreadable(_) => Refusal::ambiguous(error.to_string()),
                }
            })?;
        lookout.search(&decoded, &mut Seam::default())
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let frame = match this.ahead.pop_front() {
            Some(frame) => {
                this.bytes_ahead -= length(&frame);
                frame
            }
            None => {
                let Some(frame) = ready!(Pin::new(&mut this.incoming).poll_frame(context)).transpose()?
                else {
                    return Poll::Ready(None);
                };
                this.lookout.iter().try_for_each(|lookout| search(lookout, &frame, &mut this.seam))?;
                frame
            }
        };
        if this.ahead.is_empty() {
            this.counted = None;
        }
        this.lookout.iter().try_for_each(|lookout| lookout.admit(length(&frame)))?;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let with_ahead = |rest: u64| SizeHint::with_exact(rest.saturating_add(self.bytes_ahead as u64));
        self.incoming.size_hint().exact().map_or_else(SizeHint::new, with_ahead)
    }
}

fn search(lookout: &Lookout, frame: &Frame<Bytes>, seam: &mut Seam) -> Refused<()> {
    let trailers = frame
        .trailers_ref()
        .into_iter()
        .flatten()
        .flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    frame
        .data_ref()
        .map(|data| &data[..])
        .into_iter()
        .chain(trailers)
        .try_for_each(|text| lookout.search(text, seam))
}

fn length(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

fn too_large() -> Refusal {
    Refusal::new(
        Code::BodyTooLarge,
        format!("a compressed body is inspected whole, and this is over {LARGEST_COMPRESSED} bytes"),
    )
    .rule("limit: compressed body")
    .next_step("send it without a Content-Encoding")
}
