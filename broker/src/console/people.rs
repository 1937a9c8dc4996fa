//! Signing in, and passkeys.

use std::net::SocketAddr;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use keyleash_approval_ui::{
    self as ui, Credential, Entry, Failure, Passkey, Person, Result, SignIn, Site, SsoStart,
};
use keyleash_sdk::{Code, User};
use serde_json::json;

use super::Pages;
use super::accounts::{Ceremony, Session, Way};
use super::sso;
use super::tickets::Kind;
use crate::audit::Subject;
use crate::random;

/// How soon after single sign-on a user may enrol a first passkey without an admin.
const FRESH: SignedDuration = SignedDuration::from_mins(10);

#[async_trait]
impl ui::People for Pages {
    fn site(&self) -> Site {
        let label = |name: &Option<String>| name.clone().unwrap_or_else(|| "single sign-on".to_owned());
        Site { url: self.url.clone(), sso: self.broker.config().policy.sso().map(|sso| label(&sso.name)) }
    }

    async fn people(&self) -> Result<Vec<Person>> {
        let accounts = &self.broker.accounts;
        let person = |user: User| Person {
            sso: accounts.identity(&user.name).is_some(),
            passkeys: accounts.passkeys_of(&user.name).len(),
            user,
        };
        Ok(self.broker.users.list().into_iter().map(person).collect())
    }

    async fn remove_user(&self, by: &User, name: &str) -> Result<()> {
        Ok(self.broker.remove_user(by, name).await.map(drop)?)
    }

    async fn session(&self, cookie: &str, action_key: Option<&str>) -> Result<Option<ui::Session>> {
        let (accounts, config) = (&self.broker.accounts, self.broker.config());
        let Some(session) = accounts.sessions.get(cookie) else { return Ok(None) };
        let by_sso = match &session.value.way {
            Way::Sso { issuer } if config.policy.sso().is_none_or(|sso| sso.issuer != *issuer) => {
                return Ok(None);
            }
            way => matches!(way, Way::Sso { .. }),
        };
        let is_fresh = Timestamp::now().duration_since(session.issued) < FRESH;
        Ok(self.broker.users.get(&session.holder).map(|user| ui::Session {
            may_act: action_key.is_some_and(|key| random::key_digest(key) == session.value.action_key_digest),
            may_invite_self: by_sso && is_fresh && accounts.passkeys_of(&user.name).is_empty(),
            user,
        }))
    }

    /// Works while the disk does not, since people must be able to get in and kill.
    async fn sign_in(&self, entry: Entry<'_>, from: SocketAddr) -> Result<SignIn> {
        let (broker, accounts) = (&self.broker, &self.broker.accounts);
        let (user, way, next) = match entry {
            Entry::Link(token) => {
                let link = accounts
                    .links
                    .take(token)
                    .await?
                    .ok_or_else(|| spent("run `keyleash console` for a new one"))?;
                (link.holder, Way::Link, None)
            }
            Entry::Passkey(id) => {
                let removed = || Failure::new(Code::Unauthenticated, "this passkey has been removed");
                let user = accounts.passkey(id).ok_or_else(removed)?.user;
                // Else leaving the provider's groups would not keep them out.
                if accounts.identity(&user).is_some() {
                    let detail = "your account signs in by single sign-on; its passkey only signs approvals";
                    return Err(Failure::new(Code::Forbidden, detail));
                }
                (user, Way::Passkey { credential_id: id.to_owned() }, None)
            }
            Entry::Sso { state, code } => {
                let arrival = sso::finish(broker, state, code).await?;
                (arrival.user, Way::Sso { issuer: arrival.issuer }, Some(arrival.next))
            }
        };
        let details = json!({ "way": way, "peer": from, "detail": "signed in to the console" });
        broker.audit.record(&Subject::new("sign_in").user(&user), &details);
        let action_key = random::key("klc");
        let session = Session { action_key_digest: random::key_digest(&action_key), way };
        let cookie = accounts.sessions.issue(&user, session).await;
        Ok(SignIn { cookie, action_key, lasts: Session::LIFE.unsigned_abs(), next })
    }

    fn turned_away(&self, user: &User, request: &str) {
        let details = json!({ "detail": self.broker.config().keyring.scrubber().mask_text(request) });
        self.broker
            .audit
            .record(&Subject::new("control").user(&user.name).refused(Code::Forbidden), &details);
    }

    fn sign_in_failed(&self, from: SocketAddr, failure: &Failure) {
        let details = json!({ "peer": from, "detail": "a sign-in to the console failed" });
        self.broker.anonymous.record(
            &self.broker.audit,
            &Subject::new("sign_in").refused(failure.code),
            &details,
        );
    }

    async fn sign_out(&self, cookie: &str) -> Result<()> {
        self.broker.accounts.sessions.end(cookie);
        Ok(self.broker.flush().await?)
    }

    async fn start_sso(&self, next: &str) -> Result<SsoStart> {
        Ok(sso::start(&self.broker, next).await?)
    }

    async fn invite(&self, by: &User, name: &str) -> Result<String> {
        Ok(self.broker.invite(by, name).await?)
    }

    async fn invited(&self, token: &str) -> Result<String> {
        Ok(self.broker.accounts.invitations.get(token).ok_or_else(spent_invitation)?.holder)
    }

    async fn enroll(&self, token: &str, credential: Credential) -> Result<()> {
        let broker = &self.broker;
        broker.writable()?;
        let user = broker.accounts.invitations.take(token).await?.ok_or_else(spent_invitation)?.holder;
        // This record is what ties the key in a later proof to the person.
        let details = json!({
            "credential_id": credential.id(), "public_key": credential.public_key(), "detail": "enrolled a passkey",
        });
        let passkey = Passkey { user: user.clone(), credential, enrolled: Timestamp::now(), last_used: None };
        broker.accounts.add_passkey(passkey)?;
        broker.audit.record(&Subject::new("passkey_add").user(&user), &details);
        Ok(broker.flush().await?)
    }

    async fn passkeys(&self, user: &str) -> Result<Vec<Passkey>> {
        Ok(self.broker.accounts.passkeys_of(user))
    }

    async fn passkey(&self, id: &str) -> Result<Option<Passkey>> {
        Ok(self.broker.accounts.passkey(id))
    }

    async fn passkey_used(&self, passkey: Passkey) -> Result<()> {
        self.broker.accounts.note_use(passkey);
        Ok(())
    }

    async fn remove_passkey(&self, by: &User, id: &str) -> Result<()> {
        self.broker.accounts.remove_passkey(id);
        let details = json!({ "credential_id": id, "detail": "removed a passkey" });
        self.broker.audit.record(&Subject::new("passkey_remove").user(&by.name), &details);
        Ok(self.broker.flush().await?)
    }

    async fn keep_ceremony(&self, state: serde_json::Value) -> Result<String> {
        Ok(self.broker.accounts.ceremonies.issue("", Ceremony(state)).await)
    }

    async fn take_ceremony(&self, id: &str) -> Result<Option<serde_json::Value>> {
        Ok(self.broker.accounts.ceremonies.take(id).await?.map(|ticket| ticket.value.0))
    }
}

fn spent(next_step: &str) -> Failure {
    Failure::new(Code::Unauthenticated, format!("this link has expired or was already used; {next_step}"))
}

fn spent_invitation() -> Failure {
    spent("ask an admin for a new one")
}
