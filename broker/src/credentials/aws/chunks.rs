//! The `aws-chunked` framing, in which S3 clients send an object with its checksum after it.

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use keyleash_policy::{Credential, Service};

use super::PAYLOAD_HASH;
use super::sigv4::is_s3;
use crate::refusal::{Refusal, Refused};

/// The object in a body, if the service will read the body as framed.
pub fn unframe(service: &Service, headers: &HeaderMap, body: &[u8]) -> Option<Refused<Bytes>> {
    let is_framed = matches!(&service.credential, Some(Credential::Aws(aws)) if is_s3(&aws.service))
        && headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(HeaderValue::as_bytes)
            .eq([b"aws-chunked".as_slice()])
        && headers.get(PAYLOAD_HASH).is_some_and(|marker| marker == "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
    is_framed.then(|| object(body).ok_or_else(|| Refusal::ambiguous("the body is not valid aws-chunked")))
}

fn object(mut rest: &[u8]) -> Option<Bytes> {
    let mut object = BytesMut::new();
    loop {
        let (size, after) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_hexdigit())?);
        let size = usize::from_str_radix(str::from_utf8(size).ok()?, 16).ok()?;
        let (data, after) = after.strip_prefix(b"\r\n")?.split_at_checked(size)?;
        if size == 0 {
            return Some(object.freeze());
        }
        object.extend_from_slice(data);
        rest = after.strip_prefix(b"\r\n")?;
    }
}
