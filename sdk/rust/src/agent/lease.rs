//! A token that is kept fresh until it ends.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::environ::Provided;
use crate::client::read_text;
use crate::{Code, Error, GatewayClient, Identity, Proof, TokenReply};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// What a borrowed token is taken to last, which has its file read about once a second.
pub const BORROWED_SECONDS: u64 = 3;

pub enum Renewer {
    Agent(Identity),
    Parent(Arc<Lease>),
    /// The process that started this one keeps the token in this file.
    File(PathBuf),
}

pub struct Lease {
    pub gateway: GatewayClient,
    pub task_id: String,
    pub token_id: String,
    /// Cancelled with its parent's.
    pub closed: CancellationToken,
    pub provided: OnceCell<Provided>,
    pub held: watch::Sender<Arc<Held>>,
    renewer: Renewer,
    renewing: Mutex<()>,
    ends_on_drop: AtomicBool,
}

pub struct Held {
    pub token: String,
    pub bearer: HeaderValue,
    lapses: SystemTime,
    pause: Duration,
}

impl Lease {
    pub fn start(gateway: GatewayClient, first: TokenReply, renewer: Renewer) -> Arc<Self> {
        let closed = match &renewer {
            Renewer::Parent(parent) => parent.closed.child_token(),
            _ => CancellationToken::new(),
        };
        let lease = Arc::new(Self {
            gateway,
            task_id: first.task_id,
            token_id: first.token_id,
            closed: closed.clone(),
            provided: OnceCell::new(),
            held: watch::Sender::new(Held::new(first.access_token, first.expires_in)),
            ends_on_drop: AtomicBool::new(!matches!(renewer, Renewer::File(_))),
            renewer,
            renewing: Mutex::new(()),
        });
        tokio::spawn(closed.run_until_cancelled_owned(keep(Arc::downgrade(&lease), lease.held().pause)));
        lease
    }

    pub fn held(&self) -> Arc<Held> {
        self.held.borrow().clone()
    }

    /// Renews first if the timer has fallen behind, as it does while a laptop sleeps.
    pub async fn token(&self) -> Result<String, Error> {
        let held = self.held();
        if SystemTime::now() >= held.lapses && !self.closed.is_cancelled() {
            self.replace(&held).await?;
        }
        Ok(self.held().token.clone())
    }

    /// Renews, unless `stale` has already been replaced.
    pub async fn replace(&self, stale: &Arc<Held>) -> Result<(), Error> {
        let _renewing = self.renewing.lock().await;
        if !Arc::ptr_eq(stale, &self.held()) {
            return Ok(());
        }
        let held = |minted: TokenReply| Held::new(minted.access_token, minted.expires_in);
        let renewed = match &self.renewer {
            Renewer::Agent(identity) => {
                self.gateway.renew_task(identity, &self.task_id, None).await.map(held)
            }
            Renewer::Parent(parent) => {
                let parent = Box::pin(parent.token()).await?;
                self.gateway.renew_child(&parent, &self.token_id, None).await.map(held)
            }
            Renewer::File(file) => read_text(file).map(|token| Held::new(token, BORROWED_SECONDS)),
        };
        let gone = || Error::refused(Code::TokenRevoked, "the token was killed, or its task has ended");
        let renewed =
            renewed.map_err(|error| if error.code() == Some(Code::NotFound) { gone() } else { error })?;
        self.held.send_replace(renewed);
        Ok(())
    }

    pub async fn end(&self) -> Result<(), Error> {
        // A token that cannot be renewed may still have a moment to live.
        self.token().await.ok();
        self.detach();
        self.gateway.revoke(&self.held().token).await
    }

    pub fn detach(&self) {
        self.ends_on_drop.store(false, Ordering::Relaxed);
        self.closed.cancel();
    }

    /// The agent's client secret, where it has one.
    pub fn secret(&self) -> Option<&str> {
        match &self.renewer {
            Renewer::Agent(Identity { proof: Proof::Secret(secret), .. }) => Some(secret.expose_secret()),
            Renewer::Parent(parent) => parent.secret(),
            _ => None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let is_live = *self.ends_on_drop.get_mut() && !self.closed.is_cancelled();
        self.closed.cancel();
        if is_live && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let (gateway, held) = (self.gateway.clone(), self.held());
            runtime.spawn(async move { gateway.revoke(&held.token).await });
        }
    }
}

impl Held {
    fn new(token: String, expires_in: u64) -> Arc<Self> {
        // Tokens expire on whole seconds, so up to one of `expires_in` is already gone.
        let life = Duration::from_secs(expires_in.saturating_sub(1).min(u32::MAX.into()));
        let mut bearer =
            HeaderValue::try_from(format!("Bearer {token}")).unwrap_or(HeaderValue::from_static(""));
        bearer.set_sensitive(true);
        Arc::new(Self {
            token,
            bearer,
            lapses: SystemTime::now() + life,
            pause: (life / 2).max(SHORTEST_PAUSE),
        })
    }
}

async fn keep(lease: Weak<Lease>, mut pause: Duration) {
    let mut backoff = SHORTEST_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let Some(lease) = lease.upgrade() else { return };
        (pause, backoff) = match lease.replace(&lease.held()).await {
            Ok(()) => (lease.held().pause, SHORTEST_PAUSE),
            Err(error) if error.code().is_some_and(Code::is_about_token) => return,
            Err(_) => (backoff, (2 * backoff).min(LONGEST_PAUSE).min(lease.held().pause)),
        };
    }
}
