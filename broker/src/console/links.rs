//! One-time links into the console, and the control API's routes for them.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use keyleash_approval_ui::{ENROLL_PATH, SIGN_IN_LINK_PATH};
use keyleash_sdk::{Link, Role, User};
use serde_json::json;

use super::accounts::{Invitation, SignInLink};
use crate::audit::Subject;
use crate::broker::Broker;
use crate::identities::require_any;
use crate::openapi::{Api, post};
use crate::refusal::{Refusal, Refused};

type On = State<Arc<Broker>>;

pub fn routes() -> Api {
    Api::new()
        .route("/sign-in-link", post(sign_in, "Make a link into the console"))
        .route("/users/{name}/enroll", post(enroll, "Make a link to enrol a passkey"))
}

async fn sign_in(broker: On, user: Extension<User>) -> Json<Link> {
    let token = broker.accounts.links.issue(&user.name, SignInLink {}).await;
    Json(Link { url: broker.link(SIGN_IN_LINK_PATH, &token) })
}

async fn enroll(broker: On, user: Extension<User>, name: Path<String>) -> Refused<Json<Link>> {
    require_any(&user, &[Role::Admin])?;
    Ok(Json(Link { url: broker.invite(&user, &name).await? }))
}

impl Broker {
    /// Replaces the user's earlier link. The caller has checked that `by` may do so.
    pub(crate) async fn invite(&self, by: &User, name: &str) -> Refused<String> {
        self.writable()?;
        self.users.get(name).ok_or_else(|| Refusal::not_found("user", name))?;
        let token = self.accounts.invitations.issue(name, Invitation {}).await;
        let details = json!({ "name": name, "detail": format!("made an enrolment link for {name}") });
        self.audit.record(&Subject::new("user_invite").user(&by.name), &details);
        self.flush().await?;
        Ok(self.link(ENROLL_PATH, &token))
    }

    /// A fragment reaches no log, and no chat program's preview can use it up.
    fn link(&self, path: &str, token: &str) -> String {
        format!("{}{path}#{token}", self.endpoints.console_url)
    }
}
