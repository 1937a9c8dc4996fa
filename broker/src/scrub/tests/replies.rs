use std::io;

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::io::AsyncReadExt;

use super::*;
use crate::scrub::{DecodeError, Scrubbed, Unreadable, decode_body, reply, restrict_request};

const CODINGS: [&str; 4] = ["gzip", "deflate", "zstd", "br"];

type Piece = io::Result<Frame<Bytes>>;

async fn encode(coding: &str, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let fast = async_compression::Level::Fastest;
    match coding {
        "gzip" => GzipEncoder::with_quality(plain, fast).read_to_end(&mut out).await,
        "deflate" => ZlibEncoder::with_quality(plain, fast).read_to_end(&mut out).await,
        "zstd" => ZstdEncoder::with_quality(plain, fast).read_to_end(&mut out).await,
        _ => BrotliEncoder::with_quality(plain, fast).read_to_end(&mut out).await,
    }
    .unwrap();
    out
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn data(bytes: &[u8]) -> Piece {
    Ok(Frame::data(Bytes::copy_from_slice(bytes)))
}

fn response<B>(status: u16, pairs: &[(&str, &str)], body: B) -> Response<B> {
    let mut response = Response::builder().status(status).body(body).unwrap();
    *response.headers_mut() = headers(pairs);
    response
}

fn scrubbed<S: futures_util::Stream<Item = Piece> + Unpin>(
    pairs: &[(&str, &str)],
    pieces: S,
) -> Response<Scrubbed<StreamBody<S>>> {
    reply(response(200, pairs, StreamBody::new(pieces)), scrubber(KEY), false, false).unwrap()
}

/// What an agent has got while the upstream, having sent `pieces`, stays silent.
fn released(pairs: &[(&str, &str)], pieces: &[&[u8]]) -> Vec<u8> {
    let mut body =
        scrubbed(pairs, stream::iter(pieces.iter().map(|piece| data(piece))).chain(stream::pending()));
    let frames = std::iter::from_fn(|| body.frame().now_or_never()?);
    frames.flat_map(|frame| frame.unwrap().into_data().unwrap()).collect()
}

#[tokio::test]
async fn a_whole_clean_body_passes_in_one_frame_without_a_copy() {
    let sent = Bytes::from("nothing-to-hide");
    let response = response(200, &[("content-length", "15")], Full::new(sent.clone()));
    let (head, mut body) = reply(response, scrubber(KEY), false, false).unwrap().into_parts();
    assert_eq!((head.headers["content-length"].as_bytes(), body.size_hint().exact()), (&b"15"[..], Some(15)));
    let got = body.frame().await.unwrap().unwrap().into_data().unwrap();
    assert_eq!((got.as_ptr(), got.len()), (sent.as_ptr(), sent.len()));
    assert!(body.is_end_stream() && !body.masked());
}

#[tokio::test]
async fn every_coding_is_decoded_masked_and_relabelled() {
    let text = format!("{}{KEY}", "filler ".repeat(9000));
    for coding in CODINGS {
        let encoded = encode(coding, text.as_bytes()).await;
        let trailers = Ok(Frame::trailers(headers(&[("echo", KEY), ("set-cookie", "id=1")])));
        let pieces = stream::iter(cut(&encoded, &[1, 17]).into_iter().map(data).chain([trailers]));
        let pairs = [
            ("content-encoding", coding),
            ("content-length", "9"),
            ("content-md5", "x"),
            ("set-cookie", "a=b"),
        ];
        let (head, mut body) = scrubbed(&pairs, pieces).into_parts();
        assert_eq!(head.headers, HeaderMap::new());
        let whole = (&mut body).collect().await.unwrap();
        assert_eq!(whole.trailers(), Some(&headers(&[("echo", &stars(KEY))])));
        assert_eq!(whole.to_bytes(), text.replace(KEY, &stars(KEY)));
        assert!(body.masked());
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_is_an_error() {
    for coding in CODINGS {
        let encoded = encode(coding, KEY.as_bytes()).await;
        let died = || Err(io::ErrorKind::ConnectionReset.into());
        for pieces in [vec![data(&encoded[..encoded.len() - 1])], vec![data(&encoded), died()], vec![died()]]
        {
            let body = scrubbed(&[("content-encoding", coding)], stream::iter(pieces)).into_body();
            assert!(body.collect().await.is_err(), "{coding}");
        }
    }
    let mut body =
        scrubbed(&[], stream::iter([data(&KEY.as_bytes()[..20]), Err(io::ErrorKind::Other.into())]));
    assert!(body.frame().await.unwrap().is_err(), "the start of the key must not be released");
}

#[tokio::test]
async fn an_empty_body_may_carry_a_label() {
    for coding in CODINGS {
        let body = scrubbed(&[("content-encoding", coding)], stream::iter([data(b"")])).into_body();
        assert_eq!(body.collect().await.unwrap().to_bytes(), "");
    }
}

#[tokio::test]
async fn a_compressed_event_is_released_while_the_stream_is_open() {
    for coding in CODINGS {
        let encoded = encode(coding, b"data: one\n\n").await;
        assert_eq!(released(&[("content-encoding", coding)], &[&encoded]), b"data: one\n\n");
    }
}

#[test]
fn binary_messages_are_released_when_they_end() {
    let grpc = [&[0, 0, 0, 0, KEY.len() as u8], KEY.as_bytes(), b"\0\0\0\0\0\0\0\0\0\x02hi"].concat();
    let aws = [&[0, 0, 0, KEY.len() as u8 + 4], KEY.as_bytes(), b"\0\0\0\x06hi"].concat();
    for (kind, messages) in [("application/grpc+proto", grpc), ("application/vnd.amazon.eventstream", aws)] {
        let expected = String::from_utf8(messages.clone()).unwrap().replace(KEY, &stars(KEY));
        let with_next_begun = [&messages[..], b"\0\0\0\x40\x09a b"].concat();
        for size in 1..=with_next_begun.len() {
            assert_eq!(
                released(&[("content-type", kind)], &cut(&with_next_begun, &[size])),
                expected.as_bytes()
            );
        }
    }
}

#[tokio::test]
async fn a_compressed_grpc_message_is_refused() {
    let mut body =
        scrubbed(&[("content-type", "application/grpc")], stream::iter([data(b"\x01\0\0\0\x02zz")]));
    assert_eq!(body.frame().await.unwrap().unwrap_err().to_string(), "its messages are compressed");
}

#[test]
fn replies_that_cannot_be_searched_are_refused() {
    for (status, name, value, why) in [
        (200, "content-encoding", "compress", Unreadable::ContentEncoding),
        (200, "content-encoding", "gzip, br", Unreadable::ContentEncoding),
        (200, "transfer-encoding", "gzip, chunked", Unreadable::TransferEncoding),
        (200, "transfer-encoding", "chunked, chunked", Unreadable::TransferEncoding),
        (206, "content-encoding", "GZip", Unreadable::CompressedRange),
        (101, "sec-websocket-extensions", "permessage-deflate", Unreadable::CompressedMessage),
    ] {
        let response = response(status, &[(name, value)], Full::new(Bytes::from("x")));
        assert_eq!(reply(response, scrubber(KEY), false, false).err(), Some(why));
    }
}

#[test]
fn replies_without_a_body_are_labelled_as_the_decoded_one_would_be() {
    for (status, is_head) in [(200, true), (204, false), (304, false)] {
        let pairs = [("content-encoding", "gzip"), ("content-length", "40"), ("set-cookie", "id=1")];
        let mut response = response(status, &pairs, Full::<Bytes>::default());
        response.extensions_mut().insert(hyper::ext::ReasonPhrase::from_static(KEY.as_bytes()));
        let response = reply(response, scrubber(KEY), is_head, true).unwrap();
        assert_eq!(response.headers(), &headers(&[("set-cookie", "id=1")]));
        assert!(response.body().is_end_stream() && response.extensions().is_empty());
    }
}

#[test]
fn requests_accept_only_what_can_be_read() {
    for (offered, narrowed) in
        [("gzip,br", "gzip,br"), ("dcb, GZIP;q=0.5, *, zstd", "GZIP;q=0.5, zstd"), ("*", "identity")]
    {
        let mut sent =
            headers(&[("accept-encoding", offered), ("sec-websocket-extensions", "permessage-deflate")]);
        restrict_request(&mut sent);
        assert_eq!(sent, headers(&[("accept-encoding", narrowed)]));
    }
    let mut sent = headers(&[("content-type", "application/grpc"), ("grpc-accept-encoding", "gzip")]);
    restrict_request(&mut sent);
    assert_eq!(sent["grpc-accept-encoding"], "identity");
}

#[tokio::test]
async fn request_bodies_are_decoded_within_a_limit() {
    let plain = vec![b'a'; 100_000];
    for coding in CODINGS {
        let (labels, encoded) =
            (headers(&[("content-encoding", coding)]), Bytes::from(encode(coding, &plain).await));
        assert_eq!(decode_body(&labels, encoded.clone(), 100_000).await.unwrap(), plain);
        assert_eq!(
            decode_body(&labels, encoded.clone(), 99_999).await,
            Err(DecodeError::TooLarge { limit: 99_999 })
        );
        for broken in [encoded.slice(..encoded.len() - 1), [&encoded[..], b"more"].concat().into()] {
            assert_eq!(
                decode_body(&labels, broken, 200_000).await,
                Err(Unreadable::Corrupt.into()),
                "{coding}"
            );
        }
    }
    assert_eq!(
        decode_body(&HeaderMap::new(), "abc".into(), 2).await,
        Err(DecodeError::TooLarge { limit: 2 })
    );
}
