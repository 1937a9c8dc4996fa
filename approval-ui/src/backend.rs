//! All that the pages may ask of the broker.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use keyleash_sdk::{
    Activity, AgentInfo, Alert, Answer, Approval, AuditPage, AuditQuery, ChannelStatus, Code, Freeze,
    FreezeOrder, FreezeTarget, Kill, KillReceipt, Revive, TaskInfo, User,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Credential, PasskeyProof};

pub type Result<T> = std::result::Result<T, Failure>;

pub trait Backend: Work + Containment + People + Send + Sync + 'static {}

impl<T: Work + Containment + People + Send + Sync + 'static> Backend for T {}

/// What agents do, and what people do about it. The pages check roles before they call.
#[async_trait]
pub trait Work {
    /// Oldest first.
    async fn pending(&self) -> Result<Vec<Approval>>;
    /// Those that are no longer pending, as long as the broker remembers them.
    async fn answered(&self) -> Result<Vec<Approval>>;
    async fn approval(&self, id: &str) -> Result<Approval>;
    fn say_of(&self, user: &User, approval: &Approval) -> Say;
    async fn approve(&self, by: &User, id: &str, answer: Answer, proof: Option<PasskeyProof>) -> Result<()>;
    async fn reject(&self, by: &User, id: &str, answer: Answer) -> Result<()>;

    async fn agents(&self, by: &User) -> Result<Vec<AgentInfo>>;
    async fn tasks(&self, by: &User) -> Result<Vec<TaskInfo>>;
    async fn kill(&self, by: &User, kill: Kill) -> Result<KillReceipt>;
    async fn revive(&self, by: &User, revive: Revive) -> Result<()>;

    async fn audit(&self, query: AuditQuery) -> Result<AuditPage>;
    /// One entry for each `step` from `since` until now.
    async fn activity(&self, since: Timestamp, step: SignedDuration) -> Result<Vec<Activity>>;
    /// The answers of the last seven days.
    async fn verdicts(&self) -> Result<Vec<Verdict>>;
    fn channels(&self) -> Vec<ChannelStatus>;
}

/// What the detections have found, and the freezes.
#[async_trait]
pub trait Containment {
    /// The latest first.
    fn alerts(&self, by: &User) -> Result<Vec<Alert>>;
    fn freezes(&self, by: &User) -> Result<Vec<Freeze>>;
    /// All that the policy has to freeze.
    fn freeze_targets(&self) -> Vec<FreezeTarget>;
    async fn freeze(&self, by: &User, order: FreezeOrder) -> Result<()>;
    async fn thaw(&self, by: &User, order: FreezeOrder) -> Result<()>;
}

/// Who may use the pages.
#[async_trait]
pub trait People {
    fn site(&self) -> Site;
    async fn people(&self) -> Result<Vec<Person>>;
    async fn remove_user(&self, by: &User, name: &str) -> Result<()>;

    async fn session(&self, cookie: &str, action_key: Option<&str>) -> Result<Option<Session>>;
    async fn sign_in(&self, entry: Entry<'_>, from: SocketAddr) -> Result<SignIn>;
    fn sign_in_failed(&self, from: SocketAddr, failure: &Failure);
    /// Records that someone who is signed in lacked the role for a request.
    fn turned_away(&self, user: &User, request: &str);
    async fn sign_out(&self, cookie: &str) -> Result<()>;
    async fn start_sso(&self, next: &str) -> Result<SsoStart>;

    /// A one-time link with which `name` can enrol a passkey.
    async fn invite(&self, by: &User, name: &str) -> Result<String>;
    /// Whom an enrolment link is for. Asking does not use it up.
    async fn invited(&self, token: &str) -> Result<String>;
    /// Uses up the link, and gives its user this passkey.
    async fn enroll(&self, token: &str, credential: Credential) -> Result<()>;

    async fn passkeys(&self, user: &str) -> Result<Vec<Passkey>>;
    async fn passkey(&self, id: &str) -> Result<Option<Passkey>>;
    /// Keeps the passkey's new signature counter.
    async fn passkey_used(&self, passkey: Passkey) -> Result<()>;
    async fn remove_passkey(&self, by: &User, id: &str) -> Result<()>;

    /// Keeps a WebAuthn ceremony's state for a few minutes, under the id that it returns.
    async fn keep_ceremony(&self, state: serde_json::Value) -> Result<String>;
    /// Gives the state back, once.
    async fn take_ceremony(&self, id: &str) -> Result<Option<serde_json::Value>>;
}

/// Why something could not be done, in words for the person who tried.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub code: Code,
    pub detail: String,
}

impl Failure {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(Code::StoreUnavailable, format!("a stored record cannot be read: {error}"))
    }
}

/// What a person can do about a pending request, with the reason for any limit.
pub enum Say {
    Full,
    RejectOnly(String),
    None(String),
}

pub struct Site {
    /// The one address at which the pages are served, and to which passkeys are bound.
    pub url: Url,
    /// What to call the single sign-on provider, if there is one.
    pub sso: Option<String>,
}

/// A way of proving who one is.
pub enum Entry<'a> {
    /// The token of a link from `keyleash console`.
    Link(&'a str),
    /// The id of a passkey that has just been verified.
    Passkey(&'a str),
    /// What the provider sent back.
    Sso { state: &'a str, code: &'a str },
}

pub struct SignIn {
    pub cookie: String,
    /// Needed beside the cookie to change anything.
    pub action_key: String,
    pub lasts: Duration,
    /// The page that was asked for before single sign-on began.
    pub next: Option<String>,
}

pub struct Session {
    pub user: User,
    /// Whether the action key was given, and right.
    pub may_act: bool,
    /// Whether the user may have an enrolment link without an admin.
    pub may_invite_self: bool,
}

pub struct SsoStart {
    pub url: Url,
    pub state: String,
}

pub struct Person {
    pub user: User,
    pub sso: bool,
    pub passkeys: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passkey {
    pub user: String,
    pub credential: Credential,
    pub enrolled: Timestamp,
    pub last_used: Option<Timestamp>,
}

/// One person's answer to one request.
#[derive(Clone)]
pub struct Verdict {
    pub user: String,
    pub agent: String,
    pub rule: String,
    pub approved: bool,
    pub time: Timestamp,
    pub waited: SignedDuration,
}
