//! AWS Signature Version 4, in its header form.

use std::fmt::Write;

use aws_lc_rs::{digest, hmac};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderName, HeaderValue};
use jiff::Timestamp;
use percent_encoding::{percent_decode_str, percent_encode};
use zeroize::Zeroizing;

use crate::credentials::key::RESERVED;
use crate::gateway::Outgoing;

pub(super) struct Signer<'a> {
    pub(super) access_key_id: &'a str,
    pub(super) secret_key: &'a [u8],
    pub(super) region: &'a str,
    pub(super) service: &'a str,
    pub(super) time: Timestamp,
}

impl Signer<'_> {
    /// Sets `X-Amz-Date` and `Authorization`, and returns the signature.
    pub(super) fn sign(&self, head: &mut Outgoing, payload_hash: &str) -> http::Result<String> {
        let Self { access_key_id, region, service, .. } = self;
        let time = self.time.strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!("{}/{region}/{service}/aws4_request", self.time.strftime("%Y%m%d"));
        head.headers.insert("x-amz-date", time.as_str().try_into()?);

        let mut names: Vec<&str> =
            head.headers.keys().filter(|name| is_signed(name)).map(HeaderName::as_str).collect();
        names.sort_unstable();
        let (path, query) =
            (self.canonical_path(&head.path), canonical_query(head.query.as_deref().unwrap_or("")));
        let mut request = format!("{}\n{path}\n{query}\n", head.method).into_bytes();
        for name in &names {
            let values: Vec<_> = head.headers.get_all(*name).iter().map(squeezed).collect();
            request.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
        }
        let names = names.join(";");
        request.extend(format!("\n{names}\n{payload_hash}").into_bytes());

        let first_key = Zeroizing::new([b"AWS4", self.secret_key].concat());
        let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(&request));
        let signature = hex::encode(scope.split('/').chain([text.as_str()]).fold(first_key, |key, step| {
            Zeroizing::new(
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().to_vec(),
            )
        }));
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={access_key_id}/{scope}, SignedHeaders={names}, Signature={signature}"
        );
        head.headers.insert(AUTHORIZATION, value.try_into()?);
        Ok(signature)
    }

    /// S3 takes a path encoded once. The other services drop empty segments and encode it again.
    fn canonical_path(&self, path: &str) -> String {
        if is_s3(self.service) {
            return path.split('/').map(recode).collect::<Vec<_>>().join("/");
        }
        let mut canonical = String::new();
        for segment in path.split('/').filter(|segment| !segment.is_empty()) {
            let _ = write!(canonical, "/{}", percent_encode(segment.as_bytes(), RESERVED));
        }
        canonical + if path.ends_with('/') { "/" } else { "" }
    }
}

pub(super) fn is_s3(service: &str) -> bool {
    matches!(service, "s3" | "s3-outposts" | "s3-object-lambda" | "s3express")
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// Only what AWS demands, none of which changes on the way.
fn is_signed(name: &HeaderName) -> bool {
    name == HOST || name == CONTENT_TYPE || name == "content-md5" || name.as_str().starts_with("x-amz-")
}

fn canonical_query(query: &str) -> String {
    let query = query.replace('+', "%20");
    let pairs = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| [recode(name), recode(value)]).collect();
    pairs.sort_unstable();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}

fn recode(text: &str) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string()
}

fn squeezed(value: &HeaderValue) -> Vec<u8> {
    let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(&b' ')
}
