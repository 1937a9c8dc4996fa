//! The OAuth endpoints: RFC 6749 client credentials, 8693 exchange, 7009, 7662 and 8414.

mod described;
mod failure;
mod form;

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use http::header::{AUTHORIZATION, CACHE_CONTROL, HOST};
use http::{HeaderMap, Uri};
use jiff::Timestamp;
use keyleash_sdk::oauth::{ACCESS_TOKEN_TYPE, CLIENT_CREDENTIALS, JWT_BEARER, JWT_TYPE, TOKEN_EXCHANGE};
use keyleash_sdk::{Code, TokenReply};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use self::failure::Failure;
use self::form::Form;
use super::api::admit;
use super::authenticate::as_bearer;
use crate::audit::Subject;
use crate::broker::{Asker, Broker};
use crate::listen::{Seat, basic, bearer};
use crate::openapi::Headed;
use crate::refusal::{Refusal, Refused};
use crate::tokens::Node;

type On = State<Arc<Broker>>;
type Via = Extension<Arc<Seat>>;

/// The issuer is the URL by which the client came, since it must match that exactly.
pub async fn metadata(broker: On, uri: Uri, headers: HeaderMap) -> Json<Value> {
    let own = broker.tokens.signer.issuer();
    let named = uri.authority().cloned().or_else(|| headers.get(HOST)?.as_bytes().try_into().ok());
    let is_tls = own.starts_with("https:") || broker.config().policy.server().external_tls;
    let issuer =
        named.map_or(own.to_owned(), |named| format!("{}://{named}", if is_tls { "https" } else { "http" }));
    let methods = ["client_secret_basic", "client_secret_post", "private_key_jwt"];
    let or_none = [&methods[..], &["none"]].concat();
    let algorithms = ["ES256", "ES384", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "EdDSA"];
    Json(json!({
        "issuer": issuer,
        "token_endpoint": format!("{issuer}/oauth/token"),
        "revocation_endpoint": format!("{issuer}/oauth/revoke"),
        "introspection_endpoint": format!("{issuer}/oauth/introspect"),
        "jwks_uri": format!("{issuer}/jwks.json"),
        "response_types_supported": [],
        "grant_types_supported": [CLIENT_CREDENTIALS, TOKEN_EXCHANGE],
        "token_endpoint_auth_methods_supported": or_none,
        "token_endpoint_auth_signing_alg_values_supported": algorithms,
        "revocation_endpoint_auth_methods_supported": or_none,
        "revocation_endpoint_auth_signing_alg_values_supported": algorithms,
        "introspection_endpoint_auth_methods_supported": methods,
        "introspection_endpoint_auth_signing_alg_values_supported": algorithms,
    }))
}

pub async fn token(
    broker: On,
    seat: Via,
    headers: HeaderMap,
    form: Form,
) -> Result<Headed<Json<TokenReply>>, Failure> {
    let client = client(&broker, &seat, &headers, &form, "mint").await?;
    let reply = match form.required("grant_type")? {
        CLIENT_CREDENTIALS => {
            let agent = client.ok_or_else(|| unknown_client("the request has no client id and secret"))?;
            match form.get("task_id") {
                Some(id) => {
                    broker
                        .renew_task(Asker::Agent(&agent), &seat.peer, id, form.renewal_ttl(&broker, id)?)
                        .await?
                }
                None => broker.start_task(Asker::Agent(&agent), &seat.peer, &agent, &form.options()?).await?,
            }
        }
        TOKEN_EXCHANGE => exchange(&broker, &seat, &form).await?,
        _ => {
            return Err(Failure::named(
                "unsupported_grant_type",
                "the grant types are client credentials and token exchange",
            ));
        }
    };
    Ok(([(CACHE_CONTROL, "no-store")], Json(reply)))
}

async fn exchange(broker: &Broker, seat: &Seat, form: &Form) -> Result<TokenReply, Failure> {
    let is_known = |name| form.get(name).is_none_or(|kind| [ACCESS_TOKEN_TYPE, JWT_TYPE].contains(&kind));
    if let Some(name) = ["subject_token_type", "actor_token_type", "requested_token_type"]
        .into_iter()
        .find(|name| !is_known(name))
    {
        return Err(Refusal::invalid(format!("`{name}` must be {ACCESS_TOKEN_TYPE}")).into());
    }
    // To ignore a request to narrow would give more than was asked for.
    if ["resource", "audience", "authorization_details"]
        .iter()
        .any(|name| form.get(name).is_some_and(|value| value != "keyleash"))
    {
        return Err(Failure::named("invalid_target", "narrow a token with `scope`"));
    }
    let live = |token: &str| admit(broker, seat, "mint", broker.tokens.authenticate(token.as_bytes()));
    let parent = live(form.required("subject_token")?)?;
    if let Some(id) = form.get("token_id") {
        return Ok(broker.renew_child(&parent, &seat.peer, id, form.renewal_ttl(broker, id)?).await?);
    }
    let actor: Option<Arc<Node>> = form.get("actor_token").map(live).transpose()?;
    Ok(broker.delegate(&parent, actor.as_deref(), &seat.peer, &form.options()?).await?)
}

/// Holding a token is authority enough to give it up. A JWT that a renewal has outlived is not.
pub async fn revoke(broker: On, seat: Via, headers: HeaderMap, form: Form) -> Result<(), Failure> {
    let client = client(&broker, &seat, &headers, &form, "revoke").await?;
    if let Ok(claims) = broker.tokens.signer.verify(form.required("token")?.as_bytes())
        && (Timestamp::now().as_second() < claims.exp
            || client == Some(claims.sub)
            || !broker.tokens.is_live(&claims.token_id))
    {
        broker.revoke(&claims.token_id).await?;
    }
    Ok(())
}

pub async fn introspect(
    broker: On,
    seat: Via,
    headers: HeaderMap,
    form: Form,
) -> Result<Headed<Json<Introspection>>, Failure> {
    let is_bearer =
        headers.get(AUTHORIZATION).and_then(bearer).is_some() && as_bearer(&broker.tokens, &headers).is_ok();
    if client(&broker, &seat, &headers, &form, "introspect").await?.is_none() && !is_bearer {
        return Err(unknown_client("introspection needs a client secret, or a live token as bearer").into());
    }
    let token = form.required("token")?.as_bytes();
    let live = match (broker.tokens.authenticate(token), broker.tokens.signer.verify(token)) {
        (Ok(node), Ok(claims)) => {
            let scope = broker.config().policy.grants(&node.chain()).join(" ");
            Some(Active { token_type: "Bearer", scope, claims })
        }
        _ => None,
    };
    Ok(([(CACHE_CONTROL, "no-store")], Json(Introspection { active: live.is_some(), live })))
}

#[derive(Serialize, JsonSchema)]
pub struct Introspection {
    active: bool,
    #[serde(flatten)]
    live: Option<Active>,
}

#[derive(Serialize, JsonSchema)]
struct Active {
    token_type: &'static str,
    scope: String,
    #[serde(flatten)]
    claims: crate::tokens::Claims,
}

/// The agent whose client secret or JWT the request carries, if it carries one.
async fn client(
    broker: &Broker,
    seat: &Seat,
    headers: &HeaderMap,
    form: &Form,
    kind: &str,
) -> Refused<Option<String>> {
    if let Some(jwt) = form.get("client_assertion") {
        if form.get("client_assertion_type") != Some(JWT_BEARER) {
            return Err(Refusal::invalid(format!("`client_assertion_type` must be {JWT_BEARER}")));
        }
        let agent = broker.authenticate_assertion(form.get("client_id"), jwt, &seat.peer).await?;
        let usage = broker.tokens.tree().usage(&agent);
        return seat.claim(&usage).map(|()| Some(agent));
    }
    let decode =
        |text: String| form_urlencoded::parse(text.as_bytes()).map(|(text, _)| text).collect::<String>();
    let in_header =
        headers.get(AUTHORIZATION).and_then(basic).map(|(id, secret)| (decode(id), decode(secret)));
    let in_body = form
        .get("client_secret")
        .map(|secret| (form.get("client_id").unwrap_or_default().to_owned(), secret.to_owned()));
    let Some((agent, secret)) = in_header.filter(|(_, secret)| !secret.is_empty()).or(in_body) else {
        return Ok(None);
    };
    if !broker.agents.authenticate(&agent, &secret) {
        let config = broker.config();
        // A name that is no agent's could be anything, a secret in the wrong field too.
        let agent = config.policy.agent(&agent).map(|agent| agent.name.as_str());
        let subject = Subject { agent, ..Subject::new(kind).refused(Code::Unauthenticated) };
        broker.anonymous.record(&broker.audit, &subject, &json!({ "peer": seat.peer }));
        return Err(unknown_client("the client id or secret is wrong, or a kill has cancelled it"));
    }
    let usage = broker.tokens.tree().usage(&agent);
    seat.claim(&usage).map(|()| Some(agent))
}

fn unknown_client(detail: &'static str) -> Refusal {
    Refusal::new(Code::Unauthenticated, detail)
}
