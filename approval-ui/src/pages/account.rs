//! One's own roles and passkeys.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Form};
use http::HeaderMap;
use keyleash_sdk::{Code, Role};
use serde::Deserialize;

use crate::guard::{Cookie, Viewer};
use crate::reply::{Page, Section, Then};
use crate::routes::Broker;
use crate::{Failure, Passkey, Result, filters};

#[derive(Template)]
#[template(path = "account.html")]
struct Account<'a> {
    viewer: &'a Viewer,
    passkeys: Vec<Passkey>,
}

#[derive(Deserialize)]
pub struct Chosen {
    id: String,
}

pub async fn home(Extension(viewer): Extension<Viewer>) -> Redirect {
    Redirect::to(Section::open_to(&viewer.user).next().map_or("/account", |section| section.path))
}

pub async fn page(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Page {
    let passkeys = broker.passkeys(&viewer.user.name).await?;
    viewer.page(&broker, None, "Your account", Account { viewer: &viewer, passkeys })
}

/// If any sign-in could add a passkey, a user's key would be as good as one.
pub async fn add_passkey(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Result<Then> {
    if !viewer.may_add_passkey() {
        return Err(Failure::new(Code::Forbidden, "ask an admin for an enrolment link"));
    }
    Ok(Then::go(broker.invite(&viewer.user, &viewer.user.name).await?))
}

pub async fn remove_passkey(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(Chosen { id }): Form<Chosen>,
) -> Result<Then> {
    let own = broker.passkey(&id).await?.filter(|passkey| passkey.user == viewer.user.name);
    own.ok_or_else(|| Failure::new(Code::NotFound, "you have no such passkey"))?;
    broker.remove_passkey(&viewer.user, &id).await?;
    Ok(Then::go("/account"))
}

pub async fn sign_out(State(broker): State<Broker>, headers: HeaderMap) -> Result<impl IntoResponse> {
    let cookie = Cookie::session(&broker);
    broker.sign_out(cookie.read(&headers).unwrap_or_default()).await?;
    Ok((cookie.set("", 0), Then::go("/sign-in")))
}

impl Viewer {
    fn may_add_passkey(&self) -> bool {
        self.may_invite_self || self.user.has(Role::Admin)
    }
}
