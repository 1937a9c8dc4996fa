//! A reply's body on its way to the agent.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::coding::{Coding, Decoded, Unreadable};
use super::framing::Framing;
use super::negotiate::drop_cookies;
use super::stream::Masker;

/// A body with its secrets masked. If the upstream fails, so does this, and what was held back is dropped.
pub struct Scrubbed<B> {
    source: Source<B>,
    masker: Masker,
    framing: Option<Framing>,
    keep_cookies: bool,
    masked_headers: bool,
    /// Released and not yet taken, in order. Empty ones are skipped.
    released: [Bytes; 4],
    trailers: Option<HeaderMap>,
    ended: bool,
}

enum Source<B> {
    Plain(B),
    Decoded(Box<Decoded<B>>),
}

/// How one reply is to be read, as its head says.
pub(super) struct Reading {
    pub(super) coding: Option<Coding>,
    pub(super) masker: Masker,
    pub(super) framing: Option<Framing>,
    pub(super) keep_cookies: bool,
    pub(super) masked_headers: bool,
}

impl<B> Scrubbed<B> {
    /// Whether a secret has been masked so far, in the headers, body or trailers.
    pub fn masked(&self) -> bool {
        self.masked_headers || self.masker.masked()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Scrubbed<B> {
    pub(super) fn new(body: B, reading: Reading) -> Self {
        let Reading { coding, masker, framing, keep_cookies, masked_headers } = reading;
        let ended = body.is_end_stream();
        let source = match coding {
            Some(coding) if !ended => Source::Decoded(Box::new(Decoded::new(body, coding))),
            _ => Source::Plain(body),
        };
        let released = Default::default();
        Self { source, masker, framing, keep_cookies, masked_headers, released, trailers: None, ended }
    }

    fn take_data(&mut self, mut data: Bytes) -> Result<(), Unreadable> {
        self.ended = matches!(&self.source, Source::Plain(body) if body.is_end_stream());
        let message_end = self.framing.as_mut().map_or(Ok(0), |framing| framing.advance(&data))?;
        if self.ended {
            self.finish(data);
            return Ok(());
        }
        if message_end > 0 {
            self.finish(data.split_to(message_end));
        }
        let [_, _, held, rest] = &mut self.released;
        [*held, *rest] = self.masker.push(data);
        Ok(())
    }

    fn take_end(&mut self, mut trailers: Option<HeaderMap>) {
        if let Some(trailers) = &mut trailers {
            if !self.keep_cookies {
                drop_cookies(trailers);
            }
            self.masked_headers |= self.masker.scrubber().mask_headers(trailers);
        }
        self.finish(Bytes::new());
        (self.trailers, self.ended) = (trailers, true);
    }

    fn finish(&mut self, data: Bytes) {
        let [held, rest, ..] = &mut self.released;
        [*held, *rest] = self.masker.finish(data);
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Scrubbed<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        loop {
            if let Some(data) = this.released.iter_mut().find(|data| !data.is_empty()) {
                return Poll::Ready(Some(Ok(Frame::data(mem::take(data)))));
            }
            if this.ended {
                return Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let frame = match &mut this.source {
                Source::Plain(body) => {
                    ready!(Pin::new(body).poll_frame(cx)).transpose().map_err(Into::into)?
                }
                Source::Decoded(body) => ready!(Pin::new(&mut **body).poll_frame(cx)).transpose()?,
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => this.take_data(data)?,
                Some(Err(frame)) => this.take_end(frame.into_trailers().ok()),
                None => this.take_end(None),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.trailers.is_none() && self.released.iter().all(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        let coming = match &self.source {
            _ if self.ended => Some(0),
            Source::Plain(body) => body.size_hint().exact(),
            Source::Decoded(_) => None,
        };
        let waiting = self.masker.held() + self.released.iter().map(Bytes::len).sum::<usize>();
        coming
            .map_or_else(SizeHint::new, |coming| SizeHint::with_exact(coming.saturating_add(waiting as u64)))
    }
}
