//! OpenID Connect's authorization code flow, with PKCE, through the guarded dialler.

use std::error::Error;
use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION};
use keyleash_approval_ui::SSO_CALLBACK_PATH;
use keyleash_policy::settings::Sso;
use keyleash_sdk::Code;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata};
use openidconnect::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use url::Url;

use super::{Claims, Journey};
use crate::broker::Broker;
use crate::outbound::{Route, Upstream};
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct Provider {
    pub settings: Sso,
    client: Client,
    line: Line,
}

/// The way to the provider.
struct Line {
    upstream: Upstream,
    allows_http: bool,
    /// An error from the provider may quote the client secret.
    scrubber: Scrubber,
}

impl Provider {
    /// Asked afresh for each sign-in, so that rotated keys are always known.
    pub async fn discover(broker: &Broker) -> Refused<Self> {
        let settings = broker.config().policy.sso().cloned();
        let settings =
            settings.ok_or_else(|| Refusal::new(Code::NotFound, "single sign-on is not set up"))?;
        let secret = match &settings.client_secret {
            Some(stored) => Some(broker.config().keyring.reveal(&stored.secret).await?),
            None => None,
        };
        let ca =
            settings.ca_file.as_ref().map(|file| std::fs::read(broker.home.beside_policy(file))).transpose();
        let route = Route {
            connect_to: settings.connect_to(),
            private: settings.private,
            extra_ca_pem: ca.map_err(|error| failed(format!("`sso.ca_file`: {error}")))?,
        };
        let line = Line {
            upstream: Upstream::new(broker.dialler.clone(), route).map_err(failed)?,
            allows_http: settings.issuer.starts_with("http://"),
            scrubber: Scrubber::new(secret.iter().map(|secret| secret.as_slice())),
        };

        let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(failed)?;
        let metadata =
            CoreProviderMetadata::discover_async(issuer, &line).await.map_err(|e| line.explain(&e))?;
        line.check_scheme(metadata.authorization_endpoint().url().scheme()).map_err(failed)?;
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let secret = secret.map(|secret| ClientSecret::new(String::from_utf8_lossy(&secret).into_owned()));
        let callback = RedirectUrl::new(format!("{}{SSO_CALLBACK_PATH}", broker.endpoints.console_url));
        let client =
            CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id.clone()), secret)
                .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
                .set_redirect_uri(callback.map_err(failed)?);
        Ok(Self { settings, client, line })
    }

    pub fn authorization_url(&self, state: &str, journey: &Journey) -> Url {
        let (state, nonce) = (CsrfToken::new(state.to_owned()), Nonce::new(journey.nonce.clone()));
        let verifier = PkceCodeVerifier::new(journey.pkce_verifier.clone());
        let request =
            self.client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        request
            .add_scopes(
                self.settings.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new),
            )
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .url()
            .0
    }

    /// The subject and claims of a verified ID token. Some providers give names and groups only as user info.
    pub async fn redeem(&self, code: &str, journey: &Journey) -> Refused<(String, Claims)> {
        let request = self.client.exchange_code(AuthorizationCode::new(code.to_owned())).map_err(failed)?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(journey.pkce_verifier.clone()));
        let tokens = request.request_async(&self.line).await.map_err(|error| self.line.explain(&error))?;
        let id_token = tokens.id_token().ok_or_else(|| failed("it sent no ID token"))?;
        let verified = id_token.claims(&self.client.id_token_verifier(), &Nonce::new(journey.nonce.clone()));
        let subject = verified.map_err(|error| self.line.explain(&error))?.subject().to_string();

        // The library keeps only the claims that it knows; the names of ours are the operator's choice.
        let payload = URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default());
        let mut claims: Claims = serde_json::from_slice(&payload.map_err(failed)?).map_err(failed)?;
        let is_whole = [&self.settings.name_claim, &self.settings.groups_claim]
            .iter()
            .all(|name| claims.contains_key(*name));
        if let Some(url) = self.client.user_info_url().filter(|_| !is_whole) {
            let mut info = self.user_info(url.as_str(), tokens.access_token().secret()).await?;
            if info.get("sub") != claims.get("sub") {
                return Err(failed("its user info is about someone else"));
            }
            info.extend(claims);
            claims = info;
        }
        Ok((subject, claims))
    }

    async fn user_info(&self, url: &str, access_token: &str) -> Refused<Claims> {
        let request = http::Request::get(url).header(ACCEPT, "application/json");
        let request = request.header(AUTHORIZATION, format!("Bearer {access_token}")).body(Vec::new());
        let reply = self.line.call(request.map_err(failed)?).await.map_err(failed)?;
        if !reply.status().is_success() {
            return Err(failed(format!("its user info endpoint answered {}", reply.status())));
        }
        serde_json::from_slice(reply.body()).map_err(|_| failed("its user info is not a JSON object"))
    }
}

impl Line {
    fn check_scheme(&self, scheme: &str) -> std::io::Result<()> {
        if scheme == "https" || (scheme == "http" && self.allows_http) {
            return Ok(());
        }
        Err(std::io::Error::other("it names an endpoint that is not https://"))
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> Refusal {
        let causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
        failed(self.scrubber.mask_text(&causes.join(": ")))
    }
}

impl<'c> AsyncHttpClient<'c> for Line {
    type Error = std::io::Error;
    type Future = BoxFuture<'c, Result<HttpResponse, Self::Error>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            self.check_scheme(request.uri().scheme_str().unwrap_or_default())?;
            let reply = self.upstream.fetch(request.map(Bytes::from)).await.map_err(std::io::Error::other)?;
            Ok(reply.map(Vec::from))
        })
    }
}

fn failed(cause: impl Display) -> Refusal {
    Refusal::new(Code::Unauthenticated, format!("single sign-on failed at the provider: {cause}"))
}
