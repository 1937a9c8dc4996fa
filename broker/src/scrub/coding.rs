//! Undoes content encodings, as a stream and in bounded memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use axum::BoxError;
use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tokio::io::AsyncRead;
use tokio_util::io::{StreamReader, poll_read_buf};

const PIECE: usize = 32 * 1024;

/// Why content cannot be searched. The texts quote nothing from it: that could be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("its Content-Encoding is not a single one of gzip, deflate, zstd and br")]
    ContentEncoding,
    #[error("its Transfer-Encoding is not chunked")]
    TransferEncoding,
    #[error("it is only a part of compressed content")]
    CompressedRange,
    #[error("its messages are compressed")]
    CompressedMessage,
    #[error("it is not compressed as its Content-Encoding says")]
    Corrupt,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the body is larger than {limit} bytes once decoded")]
    TooLarge { limit: usize },
    #[error("the body cannot be read: {0}")]
    Unreadable(#[from] Unreadable),
}

/// Decodes a whole body as its headers say, to at most `limit` bytes.
pub async fn decode_body(headers: &HeaderMap, body: Bytes, limit: usize) -> Result<Bytes, DecodeError> {
    let Some(coding) = Coding::of(headers)? else {
        return if body.len() > limit { Err(DecodeError::TooLarge { limit }) } else { Ok(body) };
    };
    match Limited::new(Decoded::new(Full::new(body), coding), limit).collect().await {
        Ok(decoded) => Ok(decoded.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(DecodeError::TooLarge { limit }),
        Err(_) => Err(Unreadable::Corrupt.into()),
    }
}

/// Whether the headers name any encoding that is known here.
pub fn is_compressed(headers: &HeaderMap) -> bool {
    list(headers, &CONTENT_ENCODING).any(|name| Coding::named(name).is_some())
}

#[derive(Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Zstd,
    Brotli,
}

impl Coding {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let known = [
            ("gzip", Self::Gzip),
            ("deflate", Self::Deflate),
            ("zstd", Self::Zstd),
            ("br", Self::Brotli),
            ("x-gzip", Self::Gzip),
        ];
        known
            .into_iter()
            .find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()))
            .map(|(_, coding)| coding)
    }

    pub(super) fn of(headers: &HeaderMap) -> Result<Option<Self>, Unreadable> {
        let mut names =
            list(headers, &CONTENT_ENCODING).filter(|name| !name.eq_ignore_ascii_case(b"identity"));
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some(name), None) => Self::named(name).map(Some).ok_or(Unreadable::ContentEncoding),
            _ => Err(Unreadable::ContentEncoding),
        }
    }
}

/// The items of a comma-separated header, over all of its lines.
pub(super) fn list<'a>(
    headers: &'a HeaderMap,
    name: &http::HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let items =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// A body with its coding undone. It fails if the compressed stream is cut short or has anything after it.
pub(super) struct Decoded<B> {
    decoder: Decoder<StreamReader<Encoded<B>, Bytes>>,
    buffer: BytesMut,
}

enum Decoder<R> {
    Gzip(GzipDecoder<R>),
    Deflate(ZlibDecoder<R>),
    Zstd(ZstdDecoder<R>),
    Brotli(BrotliDecoder<R>),
}

macro_rules! with_decoder {
    ($any:expr, $decoder:ident => $body:expr) => {
        match $any {
            Decoder::Gzip($decoder) => $body,
            Decoder::Deflate($decoder) => $body,
            Decoder::Zstd($decoder) => $body,
            Decoder::Brotli($decoder) => $body,
        }
    };
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Decoded<B> {
    pub(super) fn new(body: B, coding: Coding) -> Self {
        let reader = StreamReader::new(Encoded { body, progress: Progress::Waiting, trailers: None });
        let mut decoder = match coding {
            Coding::Gzip => Decoder::Gzip(GzipDecoder::new(reader)),
            Coding::Deflate => Decoder::Deflate(ZlibDecoder::new(reader)),
            Coding::Zstd => Decoder::Zstd(ZstdDecoder::new_for_http(reader)),
            Coding::Brotli => Decoder::Brotli(BrotliDecoder::new(reader)),
        };
        with_decoder!(&mut decoder, decoder => decoder.multiple_members(true));
        Self { decoder, buffer: BytesMut::new() }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Decoded<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { decoder, buffer } = self.get_mut();
        if buffer.capacity() < PIECE / 8 {
            buffer.reserve(PIECE);
        }
        let reader: &mut (dyn AsyncRead + Unpin) = with_decoder!(decoder, decoder => decoder);
        let read = ready!(poll_read_buf(Pin::new(reader), cx, buffer));
        let encoded = with_decoder!(decoder, decoder => decoder.get_mut().get_mut());
        Poll::Ready(match read {
            Ok(1..) => Some(Ok(Frame::data(buffer.split().freeze()))),
            Err(error) if encoded.progress != Progress::Empty => Some(Err(error.into())),
            _ => encoded.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))),
        })
    }
}

/// A body's data as a stream, with its trailers put aside.
struct Encoded<B> {
    body: B,
    progress: Progress,
    trailers: Option<HeaderMap>,
}

#[derive(PartialEq, Eq)]
enum Progress {
    Waiting,
    Reading,
    Ended,
    /// It ended before its first byte. Servers label such bodies too.
    Empty,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Stream for Encoded<B> {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while matches!(self.progress, Progress::Waiting | Progress::Reading) {
            let frame =
                ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose().map_err(io::Error::other)?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) if data.is_empty() => {}
                Some(Ok(data)) => {
                    self.progress = Progress::Reading;
                    return Poll::Ready(Some(Ok(data)));
                }
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None if self.progress == Progress::Waiting => self.progress = Progress::Empty,
                None => self.progress = Progress::Ended,
            }
        }
        Poll::Ready(None)
    }
}
