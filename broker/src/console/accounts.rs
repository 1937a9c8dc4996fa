//! What the console knows of each user: sign-ins, links, passkeys, and who they are at the provider.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use keyleash_approval_ui::Passkey;
use keyleash_sdk::Code;
use serde::{Deserialize, Serialize};

use super::sso::{Identity, Journey};
use super::tickets::{Kind, Tickets};
use crate::audit::Audit;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};

const PASSKEYS_OF_A_USER: usize = 20;
/// Of sign-ins that have begun and not finished, from everyone together.
pub(super) const UNFINISHED: usize = 2000;

pub struct Accounts {
    pub(super) sessions: Tickets<Session>,
    pub(super) invitations: Tickets<Invitation>,
    pub(super) links: Tickets<SignInLink>,
    pub(super) ceremonies: Tickets<Ceremony>,
    pub(super) journeys: Tickets<Journey>,
    /// By credential id.
    passkeys: Arc<Table<Passkey>>,
    /// By user name, for the users that single sign-on made.
    identities: Table<Identity>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub action_key_digest: String,
    pub way: Way,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "via", rename_all = "snake_case")]
pub(super) enum Way {
    Link,
    Passkey { credential_id: String },
    Sso { issuer: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Invitation {}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SignInLink {}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ceremony(pub serde_json::Value);

impl Accounts {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self {
            sessions: Tickets::open(store)?,
            invitations: Tickets::open(store)?,
            links: Tickets::open(store)?,
            ceremonies: Tickets::open(store)?,
            journeys: Tickets::open(store)?,
            passkeys: Table::open(store)?.into(),
            identities: Table::open(store)?,
        })
    }

    /// For a user who is removed, and for one who is added: a namesake inherits nothing.
    pub fn forget(&self, user: &str) {
        self.sessions.end_where(|session| session.holder == user);
        self.invitations.end_where(|invitation| invitation.holder == user);
        self.links.end_where(|link| link.holder == user);
        self.passkeys.write().remove_where(|_, passkey| passkey.user == user);
        self.identities.write().remove(user);
    }

    /// Oldest first.
    pub fn keep_passkeys_on_record(&self, audit: &Audit) {
        audit.follow_passkeys(self.passkeys.clone());
    }

    pub(super) fn passkeys_of(&self, user: &str) -> Vec<Passkey> {
        let mut own: Vec<_> = self.passkeys.read().values().filter(|key| key.user == user).cloned().collect();
        own.sort_by_key(|passkey| passkey.enrolled);
        own
    }

    pub(super) fn passkey(&self, id: &str) -> Option<Passkey> {
        self.passkeys.read().get(id).cloned()
    }

    pub(super) fn add_passkey(&self, passkey: Passkey) -> Refused<()> {
        let (id, mut all) = (passkey.credential.id(), self.passkeys.write());
        // An authenticator chooses its own id, and must not be able to replace another's key with it.
        if all.contains_key(&id) {
            return Err(Refusal::new(Code::Conflict, "this passkey is enrolled already"));
        }
        if all.values().filter(|other| other.user == passkey.user).count() >= PASSKEYS_OF_A_USER {
            return Err(Refusal::over_limit("passkeys of a user", PASSKEYS_OF_A_USER));
        }
        all.put(&id, passkey);
        Ok(())
    }

    /// One that was removed meanwhile stays removed.
    pub(super) fn note_use(&self, used: Passkey) {
        let (id, mut all) = (used.credential.id(), self.passkeys.write());
        if all.contains_key(&id) {
            all.put(&id, Passkey { last_used: Some(Timestamp::now()), ..used });
        }
    }

    /// A lost device takes its sign-ins with it.
    pub(super) fn remove_passkey(&self, id: &str) {
        self.passkeys.write().remove(id);
        let way = Way::Passkey { credential_id: id.to_owned() };
        self.sessions.end_where(|session| session.value.way == way);
    }

    pub(super) fn identity(&self, user: &str) -> Option<Identity> {
        self.identities.read().get(user).cloned()
    }

    pub(super) fn name_of(&self, identity: &Identity) -> Option<String> {
        self.identities.read().iter().find(|(_, known)| *known == identity).map(|(name, _)| name.clone())
    }

    pub(super) fn bind(&self, user: &str, identity: Identity) {
        self.identities.write().put(user, identity);
    }
}

impl Record for Passkey {
    const TABLE: &'static str = "passkeys";
}

impl Record for Identity {
    const TABLE: &'static str = "sso_identities";
}

impl Kind for Session {
    const TABLE: &'static str = "sign_ins";
    const LIFE: SignedDuration = SignedDuration::from_hours(12);
    const MOST_HELD: usize = 50;
}

impl Kind for Invitation {
    const TABLE: &'static str = "enrolment_links";
    const LIFE: SignedDuration = SignedDuration::from_hours(24);
    const MOST_HELD: usize = 1;
}

impl Kind for SignInLink {
    const TABLE: &'static str = "sign_in_links";
    const LIFE: SignedDuration = SignedDuration::from_mins(5);
    const MOST_HELD: usize = 10;
}

impl Kind for Ceremony {
    const TABLE: &'static str = "passkey_prompts";
    const LIFE: SignedDuration = SignedDuration::from_mins(5);
    const MOST_HELD: usize = UNFINISHED;
}
