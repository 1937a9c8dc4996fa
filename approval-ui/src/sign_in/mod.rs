//! The ways in: a passkey, a one-time link, single sign-on, and enrolment.

mod attempts;

use std::net::SocketAddr;

use askama::Template;
use axum::Form;
use axum::extract::{ConnectInfo, Query, State};
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use keyleash_sdk::Code;
use serde::Deserialize;

pub use attempts::{Attempts, limit};

use crate::guard::Cookie;
use crate::passkey::{Passkeys, Signed};
use crate::reply::{Page, Then, plain_page};
use crate::routes::Broker;
use crate::{Entry, Failure, Result};

const SSO_COOKIE_SECONDS: u64 = 600;
const LONGEST_NEXT: usize = 2000;

type Peer = ConnectInfo<SocketAddr>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    next: String,
    token: String,
    #[serde(flatten)]
    signed: Option<Signed>,
}

/// What a provider sends to the callback.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: String,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    next: String,
    sso: Option<String>,
}

/// A page that posts what it was opened with, since only a script can store the action key.
#[derive(Template)]
#[template(path = "arriving.html")]
struct ArrivingPage {
    callback: Option<Callback>,
}

#[derive(Template)]
#[template(path = "enroll.html")]
struct EnrollPage;

pub async fn page(State(broker): State<Broker>, Query(fields): Query<Fields>) -> Page {
    plain_page("Sign in", SignInPage { next: fields.next, sso: broker.site().sso })
}

pub async fn with_passkey(
    State(broker): State<Broker>,
    ConnectInfo(from): Peer,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let passkeys = Passkeys::new(&broker)?;
    let Some(signed) = &fields.signed else { return Ok(passkeys.ask_to_sign_in().await?.into_response()) };
    let passkey = passkeys.finish_signing_in(signed).await?;
    admit(&broker, from, Entry::Passkey(&passkey.credential.id()), &fields.next).await
}

pub async fn link_page() -> Page {
    plain_page("Signing in", ArrivingPage { callback: None })
}

pub async fn with_link(
    State(broker): State<Broker>,
    ConnectInfo(from): Peer,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    admit(&broker, from, Entry::Link(&fields.token), "/").await
}

pub async fn start_sso(State(broker): State<Broker>, Form(fields): Form<Fields>) -> Result<Response> {
    let start = broker.start_sso(&local(&broker, &fields.next)).await?;
    Ok((Cookie::sso(&broker).set(&start.state, SSO_COOKIE_SECONDS), Then::go(start.url)).into_response())
}

pub async fn sso_page(Query(callback): Query<Callback>) -> Page {
    if let Some(error) = &callback.error {
        // Anyone can link here, so only a code is repeated and never the provider's free text.
        let code: String =
            error.chars().take_while(|c| c.is_ascii_lowercase() || *c == '_').take(40).collect();
        return Err(Failure::new(
            Code::Unauthenticated,
            format!("the provider did not sign you in ({code})"),
        ));
    }
    plain_page("Signing in", ArrivingPage { callback: Some(callback) })
}

pub async fn with_sso(
    State(broker): State<Broker>,
    ConnectInfo(from): Peer,
    headers: HeaderMap,
    Form(Callback { state, code, .. }): Form<Callback>,
) -> Result<Response> {
    if Cookie::sso(&broker).read(&headers) != Some(&state) {
        return Err(Failure::new(
            Code::Unauthenticated,
            "this sign-in began in another browser, or too long ago",
        ));
    }
    admit(&broker, from, Entry::Sso { state: &state, code: &code }, "/").await
}

pub async fn enroll_page() -> Page {
    plain_page("Create your passkey", EnrollPage)
}

pub async fn enroll(
    State(broker): State<Broker>,
    ConnectInfo(from): Peer,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let passkeys = Passkeys::new(&broker)?;
    let user = broker.invited(&fields.token).await?;
    let Some(signed) = &fields.signed else { return Ok(passkeys.ask_to_enroll(user).await?.into_response()) };
    let credential = passkeys.finish_enrolling(&user, signed).await?;
    let id = credential.id();
    broker.enroll(&fields.token, credential).await?;
    match admit(&broker, from, Entry::Passkey(&id), "/").await {
        // The provider's users sign approvals with a passkey, but sign in only through the provider.
        Err(Failure { code: Code::Forbidden, .. }) => Ok(Then::go("/account").into_response()),
        admitted => admitted,
    }
}

async fn admit(broker: &Broker, from: SocketAddr, entry: Entry<'_>, next: &str) -> Result<Response> {
    let sign_in = broker.sign_in(entry, from).await?;
    let cookie = Cookie::session(broker).set(&sign_in.cookie, sign_in.lasts.as_secs());
    let go = local(broker, sign_in.next.as_deref().unwrap_or(next));
    Ok((cookie, Then::SignedIn { action_key: sign_in.action_key, go }).into_response())
}

/// `next` as a whole URL if it is one of the console's own, and else the first page.
fn local(broker: &Broker, next: &str) -> String {
    let site = broker.site().url;
    let own =
        site.join(next).ok().filter(|url| url.scheme() == site.scheme() && url.origin() == site.origin());
    own.filter(|url| url.as_str().len() <= LONGEST_NEXT).unwrap_or(site).into()
}
