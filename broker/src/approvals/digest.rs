//! What makes a retry identical.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use http::{HeaderMap, HeaderName};

/// Clients change these on a retry, and they do not change what the request does.
const CHANGE_ON_RETRY: &[&str] = &[
    "amz-sdk-invocation-id",
    "amz-sdk-request",
    "b3",
    "baggage",
    "content-length",
    "date",
    "idempotency-key",
    "sec-websocket-key",
    "sentry-trace",
    "signature",
    "signature-input",
    "traceparent",
    "tracestate",
    "x-amz-date",
    "x-amzn-trace-id",
    "x-b3-parentspanid",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-client-request-id",
    "x-correlation-id",
    "x-idempotency-key",
    "x-request-id",
    "x-stainless-retry-count",
    "x-stripe-client-telemetry",
];

const PREFER: HeaderName = HeaderName::from_static("prefer");

/// A request as it will be sent: the agent's token and whatever it put in the credential's place are gone.
pub struct Identity<'a> {
    pub token_id: &'a str,
    /// Where it is dialled, and with which credential.
    pub destination: &'a str,
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

pub struct RequestDigest {
    pub digest: String,
    /// The same, without the token.
    pub fingerprint: String,
}

impl Identity<'_> {
    pub fn digest(&self) -> RequestDigest {
        let mut headers: Vec<(&str, &[u8])> = Vec::new();
        for (name, value) in self.headers {
            if name == PREFER {
                let others = preferences(value.as_bytes()).filter(|preference| wait_in(preference).is_none());
                headers.extend(others.map(|preference| (name.as_str(), preference)));
            } else if !CHANGE_ON_RETRY.contains(&name.as_str()) {
                headers.push((name.as_str(), value.as_bytes()));
            }
        }
        // Stable, since the order of one name's values can matter.
        headers.sort_by_key(|(name, _)| *name);
        let fixed = [self.destination.as_bytes(), self.method.as_bytes(), self.url.as_bytes(), self.body];
        let fingerprint =
            hash(fixed.into_iter().chain(headers.iter().flat_map(|(name, value)| [name.as_bytes(), value])));
        RequestDigest { digest: hash([self.token_id.as_bytes(), fingerprint.as_bytes()]), fingerprint }
    }
}

/// Each part follows its length, so that no two lists of parts give the same bytes.
fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut sha = Context::new(&SHA256);
    for part in parts {
        sha.update(&(part.len() as u64).to_be_bytes());
        sha.update(part);
    }
    hex::encode(sha.finish())
}

/// RFC 7240's `Prefer: wait=N`.
pub fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    headers.get_all(PREFER).iter().flat_map(|value| preferences(value.as_bytes())).find_map(wait_in)
}

fn preferences(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn wait_in(preference: &[u8]) -> Option<Duration> {
    let (name, seconds) = std::str::from_utf8(preference).ok()?.split_once('=')?;
    let seconds = seconds.trim().trim_matches('"').parse().ok()?;
    name.trim().eq_ignore_ascii_case("wait").then(|| Duration::from_secs(seconds))
}
