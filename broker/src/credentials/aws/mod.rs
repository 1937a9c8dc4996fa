//! Signs afresh a request that an AWS client signed with placeholder keys.

mod chunks;
mod sigv4;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use keyleash_policy::settings::Aws;
use serde::Deserialize;
use zeroize::Zeroizing;

pub use self::chunks::unframe;
use self::sigv4::{Signer, is_s3, sha256};
use super::key::{Form, Key, sensitive};
use super::lease::Leased;
use super::masks::Masks;
use super::unavailable;
use crate::gateway::Outgoing;
use crate::refusal::{Refusal, Refused};

const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
pub(super) const SESSION_TOKEN: &str = "x-amz-security-token";
/// The parts of a JSON secret are masked for as long as its key is kept, and a while longer.
const KEPT: Duration = Duration::from_secs(12 * 3600);

pub(super) struct AwsKey {
    settings: Aws,
    access_key_id: String,
    session_token: Option<HeaderValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: Zeroizing<String>,
    session_token: Option<Zeroizing<String>>,
}

pub(super) fn key(settings: &Aws, secret: &[u8], masks: &Masks) -> Refused<Arc<Leased<Key>>> {
    let form = |access_key_id, session_token| {
        Form::Aws(AwsKey { settings: settings.clone(), access_key_id, session_token })
    };
    if let Some(id) = &settings.access_key_id {
        return Ok(Leased::kept_for(Key::new(form(id.clone(), None), secret), KEPT));
    }
    let Keys { access_key_id, secret_access_key, session_token } =
        serde_json::from_slice(secret).map_err(|_| {
            unavailable(format!(
                "the secret `{}` is not JSON with AccessKeyId and SecretAccessKey",
                settings.secret
            ))
            .next_step(
                "for a bare secret access key, the gateway's operator adds `access_key_id` to the credential",
            )
        })?;
    let session_token = session_token.filter(|token| !token.is_empty());
    for part in session_token.iter().chain([&secret_access_key]) {
        masks.add_derived(part.as_bytes(), KEPT);
    }
    let session_token = session_token.map(|token| sensitive("", token.as_bytes())).transpose()?;
    Ok(Leased::kept_for(Key::new(form(access_key_id, session_token), secret_access_key.as_bytes()), KEPT))
}

/// Where an AWS client puts its key, and so where it puts its token in base-URL mode.
pub fn access_key_id(authorization: &HeaderValue) -> Option<&str> {
    credential_scope(authorization)?.next()
}

fn credential_scope(authorization: &HeaderValue) -> Option<impl Iterator<Item = &str>> {
    Some(authorization.to_str().ok()?.strip_prefix("AWS4-HMAC-SHA256 Credential=")?.split('/'))
}

/// S3 takes a body unhashed, and any service checks a hash that the client states.
pub(super) fn needs_body(settings: &Aws, request: &Outgoing) -> bool {
    !is_s3(&settings.service) && !request.headers.contains_key(PAYLOAD_HASH)
}

pub(super) fn check(request: &Outgoing) -> Refused<()> {
    let mut stated = request.headers.get_all(PAYLOAD_HASH).iter().map(HeaderValue::as_bytes);
    match (stated.next(), stated.next()) {
        (None | Some(b"UNSIGNED-PAYLOAD" | b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"), None) => Ok(()),
        (Some(hash), None) if hash.len() == 64 && hash.iter().all(u8::is_ascii_hexdigit) => Ok(()),
        (Some(marker), None) if marker.starts_with(b"STREAMING-") => Err(Refusal::ambiguous(
            "each chunk of this body is signed with the client's own key, which Keyleash cannot replace",
        )
        .next_step("turn off payload signing or chunked encoding in the AWS client")),
        _ => Err(Refusal::ambiguous("x-amz-content-sha256 is not one hash or known marker")),
    }
}

impl AwsKey {
    /// Replaces the client's signature and returns the new one. A presigned URL has its own, and is left alone.
    pub(super) fn sign(
        &self,
        secret_key: &[u8],
        request: &mut Outgoing,
        body: Option<&[u8]>,
    ) -> Refused<Option<String>> {
        let clients_own = request.headers.remove(AUTHORIZATION);
        let mut query = form_urlencoded::parse(request.query.as_deref().unwrap_or_default().as_bytes());
        if query.any(|(name, _)| name == "X-Amz-Signature" || name == "AWSAccessKeyId") {
            return Ok(None);
        }
        let Aws { service, region, .. } = &self.settings;
        let host = request.origin.authority.host.to_string();
        let mut hinted =
            clients_own.iter().filter_map(|value| credential_scope(value)?.nth(2)).chain(host.rsplit('.'));
        let region = region.as_deref().or_else(|| hinted.find(|name| is_region(name))).unwrap_or("us-east-1");

        if is_s3(service) {
            request.headers.entry(PAYLOAD_HASH).or_insert(HeaderValue::from_static(UNSIGNED));
        }
        let payload_hash = match request.headers.get(PAYLOAD_HASH) {
            Some(stated) => stated.to_str().unwrap_or_default().to_owned(),
            None => sha256(body.unwrap_or_default()),
        };
        request.headers.extend(
            self.session_token.clone().map(|token| (http::HeaderName::from_static(SESSION_TOKEN), token)),
        );
        let signer = Signer {
            access_key_id: &self.access_key_id,
            secret_key,
            region,
            service,
            time: Timestamp::now(),
        };
        signer
            .sign(request, &payload_hash)
            .map(Some)
            .map_err(|_| unavailable("the access key's id cannot go in a header"))
    }
}

/// As in `eu-west-2` and `us-gov-east-1`.
fn is_region(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    name.rsplit_once('-').is_some_and(|(words, number)| {
        number.parse::<u8>().is_ok() && words.contains('-') && words.split('-').all(is_word)
    })
}
