//! The heads of a call: asks only for what can be read, and works out how to read the reply.

use std::sync::Arc;

use axum::BoxError;
use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS,
    SET_COOKIE, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Body;
use hyper::ext::ReasonPhrase;

use super::body::{Reading, Scrubbed};
use super::coding::{Coding, Unreadable, list};
use super::framing::{Format, Framing};
use super::scrubber::Scrubber;
use super::stream::{Masker, Unit};

const IDENTITY: HeaderValue = HeaderValue::from_static("identity");
static MESSAGE_ENCODINGS: [HeaderName; 2] =
    [HeaderName::from_static("grpc-accept-encoding"), HeaderName::from_static("connect-accept-encoding")];

/// How the names of headers that hold a checksum of the encoded bytes begin.
const CHECKSUMS: [&str; 6] =
    ["content-md5", "content-digest", "repr-digest", "digest", "x-amz-checksum-", "x-goog-hash"];

/// Apache and Azure Storage each have a second name for `Range`.
pub fn asks_for_range(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| matches!(name.as_str(), "range" | "request-range" | "x-ms-range"))
}

/// Narrows what a request accepts to what the scrubber can read.
pub fn restrict_request(headers: &mut HeaderMap) {
    if !list(headers, &ACCEPT_ENCODING).all(is_readable) {
        let readable: Vec<_> = list(headers, &ACCEPT_ENCODING).filter(|item| is_readable(item)).collect();
        let narrowed = HeaderValue::from_bytes(&readable.join(&b", "[..])).ok();
        headers.insert(ACCEPT_ENCODING, narrowed.filter(|value| !value.is_empty()).unwrap_or(IDENTITY));
    }
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    if let (_, Some(Format::Grpc)) = shape(headers, false) {
        for name in &MESSAGE_ENCODINGS {
            headers.insert(name, IDENTITY);
        }
    }
}

/// Masks a reply's headers, body and trailers, decoding the body if need be.
///
/// Give it the reply as it arrived, before hop-by-hop headers are removed.
pub fn reply<B>(
    response: Response<B>,
    scrubber: Arc<Scrubber>,
    is_head: bool,
    keep_cookies: bool,
) -> Result<Response<Scrubbed<B>>, Unreadable>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let (mut head, body) = response.into_parts();
    let headers = &mut head.headers;
    if head.status == StatusCode::SWITCHING_PROTOCOLS
        && list(headers, &SEC_WEBSOCKET_EXTENSIONS).next().is_some()
    {
        return Err(Unreadable::CompressedMessage);
    }
    let mut transfer = list(headers, &TRANSFER_ENCODING);
    if transfer.next().is_some_and(|name| !name.eq_ignore_ascii_case(b"chunked")) || transfer.next().is_some()
    {
        return Err(Unreadable::TransferEncoding);
    }
    drop(transfer);

    let has_body = !is_head && !matches!(head.status.as_u16(), 100..200 | 204 | 304);
    let coding = if has_body { Coding::of(headers)? } else { Coding::of(headers).unwrap_or(None) };
    if coding.is_some() {
        if has_body && head.status == StatusCode::PARTIAL_CONTENT {
            return Err(Unreadable::CompressedRange);
        }
        label_as_decoded(headers);
    }
    if !keep_cookies {
        drop_cookies(headers);
    }
    head.extensions.remove::<ReasonPhrase>();

    let (unit, format) = shape(headers, body.size_hint().exact().is_some());
    let reading = Reading {
        coding: coding.filter(|_| has_body),
        masked_headers: scrubber.mask_headers(headers),
        masker: Masker::new(scrubber, unit),
        framing: format.map(Framing::new),
        keep_cookies,
    };
    Ok(Response::from_parts(head, Scrubbed::new(body, reading)))
}

pub(super) fn drop_cookies(headers: &mut HeaderMap) {
    headers.remove(SET_COOKIE);
}

fn is_readable(item: &[u8]) -> bool {
    let name = item.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    Coding::named(name).is_some() || name.eq_ignore_ascii_case(b"identity")
}

fn label_as_decoded(headers: &mut HeaderMap) {
    let checksums =
        headers.keys().filter(|name| CHECKSUMS.iter().any(|start| name.as_str().starts_with(start)));
    let stale: Vec<_> = checksums.cloned().chain([CONTENT_ENCODING, CONTENT_LENGTH, ACCEPT_RANGES]).collect();
    for name in stale {
        headers.remove(name);
    }
}

/// How the reader of a body takes it, going by its media type.
fn shape(headers: &HeaderMap, length_is_known: bool) -> (Unit, Option<Format>) {
    let media_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    let is =
        |start: &str| media_type.get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()));
    if (is("application/grpc") && !is("application/grpc-web-text")) || is("application/connect+") {
        (Unit::Message, Some(Format::Grpc))
    } else if is("application/vnd.amazon.eventstream") {
        (Unit::Message, Some(Format::AwsEvents))
    } else if length_is_known || is("text/event-stream") || is("application/x-ndjson") {
        (Unit::Line, None)
    } else if is("application/json") {
        (Unit::JsonValue, None)
    } else {
        (Unit::Word, None)
    }
}
