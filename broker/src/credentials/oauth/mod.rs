//! OAuth 2 access tokens: for a client, for a person's grant, or for a Google service account.

mod endpoint;
mod google;
mod user;

use std::sync::Arc;

use keyleash_policy::settings::OauthClient;

use self::endpoint::{Client, request_tokens};
pub(super) use self::google::google_token;
pub(super) use self::user::{authorize_url, exchange_code, refresh};
use super::Secrets;
use super::key::Key;
use super::lease::Leased;
use super::remote::Remote;
use crate::refusal::Refused;

pub(super) async fn client_token(
    settings: &OauthClient,
    secret: &[u8],
    remote: &Remote,
    secrets: &Secrets,
) -> Refused<Arc<Leased<Key>>> {
    let client = Client { id: &settings.client_id, secret: Some(secret), auth: settings.client_auth };
    let mut fields = vec![("grant_type", "client_credentials")];
    fields.extend(settings.scope.as_deref().map(|scope| ("scope", scope)));
    fields.extend(settings.params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    request_tokens(remote, Some(client), &fields, secrets).await?.access_key(secrets)
}
