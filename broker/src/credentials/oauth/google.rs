//! Google service accounts, by the JWT bearer grant of RFC 7523.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keyleash_policy::settings::Google;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::endpoint::request_tokens;
use crate::credentials::key::Key;
use crate::credentials::lease::Leased;
use crate::credentials::remote::{Remote, assertion};
use crate::credentials::{Secrets, unavailable};
use crate::refusal::Refused;

/// Its `token_uri` is not read: the policy alone says where secrets go.
#[derive(Deserialize)]
struct KeyFile {
    client_email: String,
    private_key: Zeroizing<String>,
    private_key_id: Option<String>,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    scope: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub: Option<&'a str>,
    iat: i64,
    exp: i64,
}

pub(in crate::credentials) async fn google_token(
    settings: &Google,
    secret: &[u8],
    remote: &Remote,
    secrets: &Secrets,
) -> Refused<Arc<Leased<Key>>> {
    let file: KeyFile = serde_json::from_slice(secret).map_err(|_| {
        unavailable(format!("the secret `{}` is not a service account's JSON key file", settings.secret))
    })?;
    secrets.masks.add_derived(file.private_key.as_bytes(), Duration::from_secs(24 * 3600));
    let (iss, sub, iat) = (&file.client_email, settings.subject.as_deref(), Timestamp::now().as_second());
    let claims = Claims { iss, aud: &remote.url, scope: &settings.scope, sub, iat, exp: iat + 3600 };
    let assertion = assertion(file.private_key.as_bytes(), file.private_key_id, &claims)?;
    let fields = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
    request_tokens(remote, None, &fields, secrets).await?.access_key(secrets)
}
