//! Single sign-on: from what the provider says of a person to a user with roles.

mod provider;

use std::collections::BTreeSet;

use jiff::SignedDuration;
use keyleash_approval_ui::SsoStart;
use keyleash_policy::settings::Sso;
use keyleash_sdk::{Code, Role, User};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::provider::Provider;
use super::accounts::UNFINISHED;
use super::tickets::Kind;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::identities::Users;
use crate::random;
use crate::refusal::{Refusal, Refused};

type Claims = Map<String, Value>;

/// Who someone is at a provider. Unlike a name, it never passes to another person.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    issuer: String,
    subject: String,
}

/// A sign-in that has gone to the provider. Its ticket is the OAuth `state`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journey {
    nonce: String,
    pkce_verifier: String,
    next: String,
}

impl Kind for Journey {
    const TABLE: &'static str = "sso_journeys";
    const LIFE: SignedDuration = SignedDuration::from_mins(10);
    const MOST_HELD: usize = UNFINISHED;
}

pub struct Arrival {
    pub user: String,
    pub issuer: String,
    pub next: String,
}

pub async fn start(broker: &Broker, next: &str) -> Refused<SsoStart> {
    let provider = Provider::discover(broker).await?;
    let fresh = || hex::encode(random::bytes::<32>());
    let journey = Journey { nonce: fresh(), pkce_verifier: fresh(), next: next.to_owned() };
    let state = broker.accounts.journeys.issue("", journey.clone()).await;
    Ok(SsoStart { url: provider.authorization_url(&state, &journey), state })
}

pub async fn finish(broker: &Broker, state: &str, code: &str) -> Refused<Arrival> {
    let journey = broker.accounts.journeys.take(state).await?;
    let journey = journey.ok_or_else(|| turned_away("this sign-in has expired or was already used"))?.value;
    let provider = Provider::discover(broker).await?;
    let (subject, claims) = provider.redeem(code, &journey).await?;
    let issuer = provider.settings.issuer.clone();
    let user = admit(broker, &provider.settings, Identity { issuer: issuer.clone(), subject }, &claims)?;
    Ok(Arrival { user, issuer, next: journey.next })
}

/// Makes the user, or brings their roles into line with their groups.
fn admit(broker: &Broker, settings: &Sso, identity: Identity, claims: &Claims) -> Refused<String> {
    let roles = roles(settings, claims);
    let known = broker.accounts.name_of(&identity).and_then(|name| broker.users.get(&name));
    if let Some(known) = known.as_ref().filter(|known| known.roles != roles) {
        broker.users.set_roles(&known.name, &roles);
        let details = json!({ "roles": roles, "detail": "roles changed with the provider's groups" });
        broker.audit.record(&Subject::new("user_roles").user(&known.name), &details);
        if roles.is_empty() {
            broker.accounts.sessions.end_where(|session| session.holder == known.name);
        }
        if !roles.contains(&Role::Approver) {
            broker.approvals.withdraw_votes(&known.name);
        }
    }
    if roles.is_empty() {
        let claim = &settings.groups_claim;
        return Err(turned_away(format!(
            "none of the groups in your `{claim}` claim has a role in Keyleash"
        )));
    }
    if let Some(known) = known {
        return Ok(known.name);
    }

    broker.writable()?;
    let user = User { name: name(settings, claims)?, roles };
    // Nobody is told the key. A name that is taken is refused, so the provider cannot claim another's account.
    broker.users.add(&user, &Users::new_key())?;
    broker.accounts.forget(&user.name);
    let details =
        json!({ "name": user.name, "roles": user.roles, "sso": identity, "detail": "first single sign-on" });
    broker.accounts.bind(&user.name, identity);
    broker.audit.record(&Subject::new("user_add").user(&user.name), &details);
    Ok(user.name)
}

fn name(settings: &Sso, claims: &Claims) -> Refused<String> {
    let claim = &settings.name_claim;
    // Some providers write it as a string, and some leave it out.
    let unverified =
        claims.get("email_verified").is_some_and(|verified| *verified != true && *verified != "true");
    if claim == "email" && unverified {
        return Err(turned_away("the provider has not verified your email address"));
    }
    let name = claims.get(claim).and_then(Value::as_str);
    Ok(name.ok_or_else(|| turned_away(format!("the provider sent no `{claim}` claim")))?.to_ascii_lowercase())
}

fn roles(settings: &Sso, claims: &Claims) -> BTreeSet<Role> {
    let groups = match claims.get(&settings.groups_claim) {
        Some(Value::Array(groups)) => groups.as_slice(),
        other => other.map(std::slice::from_ref).unwrap_or_default(),
    };
    let given = &settings.roles;
    [(Role::Approver, &given.approver), (Role::Security, &given.security), (Role::Admin, &given.admin)]
        .into_iter()
        .filter(|(_, giving)| giving.iter().any(|name| groups.iter().any(|group| group == name)))
        .map(|(role, _)| role)
        .collect()
}

fn turned_away(why: impl Into<String>) -> Refusal {
    Refusal::new(Code::Unauthenticated, why.into())
}
