//! A person's grant: given once by the code flow, then kept alive by its refresh token.

use std::sync::Arc;
use std::time::Duration;

use keyleash_policy::settings::OauthUser;
use keyleash_sdk::{FinishConnect, StartConnect};
use url::Url;

use super::endpoint::{Client, Tokens, request_tokens};
use crate::credentials::key::Key;
use crate::credentials::lease::Leased;
use crate::credentials::remote::Remote;
use crate::credentials::secrets::Value;
use crate::credentials::sources::Sources;
use crate::credentials::{Secret, Secrets, unavailable};
use crate::refusal::{Refusal, Refused};

/// Well over the time limit of a token request.
const LONGEST_REFRESH: Duration = Duration::from_secs(45);

/// A provider may end the whole grant if a refresh token is used twice. So one refresh runs at a time, over
/// all nodes, and the next token is stored before anything else happens.
pub(in crate::credentials) async fn refresh(
    settings: &OauthUser,
    remote: &Remote,
    sources: &Arc<Sources>,
) -> Refused<Arc<Leased<Key>>> {
    let (name, secrets) = (&settings.secret, &sources.secrets);
    let client_secret = client_secret(settings, sources).await?;
    let _alone = secrets.rotation(name).await;
    let turn = secrets.store.turn(&format!("refresh/{name}"), LONGEST_REFRESH).await?;
    secrets.store.writable()?;
    let spent = secrets.value(name)?;
    let token = String::from_utf8_lossy(&spent.bytes);
    let tokens = request(
        settings,
        client_secret,
        remote,
        &sources.secrets,
        &[("grant_type", "refresh_token"), ("refresh_token", &token)],
    )
    .await?;
    if let Some(successor) = tokens.refresh_token().filter(|successor| *successor != *spent.bytes) {
        secrets.rotate(name, &spent, successor).await?;
    }
    turn.finish().await?;
    tokens.access_key(secrets)
}

pub(in crate::credentials) fn authorize_url(settings: &OauthUser, start: &StartConnect) -> Refused<String> {
    let url = settings.authorize_url.as_deref().and_then(|url| Url::parse(url).ok());
    let mut url = url.ok_or_else(|| Refusal::invalid("the service's credential needs an `authorize_url`"))?;
    url.query_pairs_mut()
        .extend_pairs([("response_type", "code"), ("client_id", &settings.client_id)])
        .extend_pairs([("redirect_uri", &start.redirect_uri), ("state", &start.state)])
        .extend_pairs([("code_challenge", start.code_challenge.as_str()), ("code_challenge_method", "S256")])
        .extend_pairs(settings.scope.iter().map(|scope| ("scope", scope)))
        .extend_pairs(&settings.params);
    Ok(url.into())
}

/// Returns the refresh token.
pub(in crate::credentials) async fn exchange_code(
    settings: &OauthUser,
    remote: &Remote,
    sources: &Arc<Sources>,
    finish: &FinishConnect,
) -> Refused<Secret> {
    let client_secret = client_secret(settings, sources).await?;
    let FinishConnect { code, code_verifier, redirect_uri } = finish;
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("code_verifier", code_verifier),
        ("redirect_uri", redirect_uri),
    ];
    request(settings, client_secret, remote, &sources.secrets, &fields).await?.refresh_token().ok_or_else(|| {
        unavailable("the provider gave no refresh token")
            .next_step("ask for one: most providers want the scope `offline_access`, Google `params.access_type = \"offline\"`")
    })
}

async fn client_secret(settings: &OauthUser, sources: &Arc<Sources>) -> Refused<Option<Value>> {
    let Some(name) = &settings.client_secret else { return Ok(None) };
    sources.value(name).await.map(Some)
}

async fn request(
    settings: &OauthUser,
    client_secret: Option<Value>,
    remote: &Remote,
    secrets: &Secrets,
    fields: &[(&str, &str)],
) -> Refused<Tokens> {
    let secret = client_secret.as_ref().map(|secret| secret.bytes.as_slice());
    let client = Client { id: &settings.client_id, secret, auth: settings.client_auth };
    request_tokens(remote, Some(client), fields, secrets).await
}
