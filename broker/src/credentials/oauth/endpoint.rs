//! One request to a token endpoint.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use keyleash_policy::settings::ClientAuth;
use keyleash_sdk::printable;
use serde_json::Value;

use crate::credentials::key::{Key, basic};
use crate::credentials::lease::Leased;
use crate::credentials::remote::Remote;
use crate::credentials::{Secret, Secrets, unavailable};
use crate::refusal::Refused;
use crate::scrub::Scrubber;

/// For a token whose provider does not say how long it lasts.
const UNSTATED_LIFE: Duration = Duration::from_secs(3600);

pub(super) struct Client<'a> {
    pub(super) id: &'a str,
    pub(super) secret: Option<&'a [u8]>,
    pub(super) auth: ClientAuth,
}

/// Read field by field, so that a new refresh token is saved whatever else is wrong with the reply.
pub(super) struct Tokens(Value);

pub(super) async fn request_tokens(
    remote: &Remote,
    client: Option<Client<'_>>,
    fields: &[(&str, &str)],
    secrets: &Secrets,
) -> Refused<Tokens> {
    let mut request = Request::builder()
        .method(Method::POST)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(ACCEPT, "application/json");
    let mut form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    if let Some(Client { id, secret, auth }) = &client {
        match (encode(id.as_bytes()), secret.map(encode), auth) {
            (id, Some(secret), ClientAuth::Basic) => {
                request = request.header(AUTHORIZATION, basic(&id, secret.as_bytes())?)
            }
            (id, Some(secret), ClientAuth::Body) => {
                form += &format!("&client_id={id}&client_secret={secret}")
            }
            (id, None, _) => form += &format!("&client_id={id}"),
        }
    }
    let reply = remote.call(request, "", form).await?;
    let tokens = Tokens(serde_json::from_slice(reply.body()).unwrap_or_default());
    // Some providers refuse with a 200.
    if reply.status().is_success() && tokens.text("error").is_none() {
        return Ok(tokens);
    }

    let confidential =
        fields.iter().filter(|(name, _)| matches!(*name, "assertion" | "code" | "refresh_token"));
    let sent = confidential.map(|(_, value)| value.as_bytes()).chain(client.and_then(|client| client.secret));
    let scrubber = secrets.masks.scrubber().and(&Scrubber::new(sent));
    let quote = |field| {
        printable(&scrubber.mask_text(tokens.text(field).unwrap_or_default()))
            .chars()
            .take(300)
            .collect::<String>()
    };
    let (status, code) = (reply.status(), quote("error"));
    tracing::warn!("{} answered {status}: {code} {}", remote.url, quote("error_description"));
    let is_code =
        (1..=40).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    Err(unavailable(format!("{} answered {}", remote.name, if is_code { code } else { status.to_string() })))
}

fn encode(text: &[u8]) -> String {
    form_urlencoded::byte_serialize(text).collect()
}

impl Tokens {
    pub(super) fn access_key(&self, secrets: &Secrets) -> Refused<Arc<Leased<Key>>> {
        let token = self
            .text("access_token")
            .ok_or_else(|| unavailable("the token endpoint gave no access token"))?;
        // Microsoft's older endpoints give the number as text.
        let seconds =
            self.0.get("expires_in").and_then(|life| life.as_f64().or_else(|| life.as_str()?.parse().ok()));
        let life =
            seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(UNSTATED_LIFE);
        Ok(Leased::expiring_in(Key::issued(token, life, &secrets.masks)?, life))
    }

    pub(super) fn refresh_token(&self) -> Option<Secret> {
        self.text("refresh_token").map(|token| token.as_bytes().to_vec().into())
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field)?.as_str().filter(|text| !text.is_empty())
    }
}
