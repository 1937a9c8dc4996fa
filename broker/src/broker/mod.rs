//! The gateway's state, and all that people and agents can do to it. Roles are checked here, for every
//! interface alike.

mod admin;
mod cluster;
mod config;
mod connect;
mod keys;
mod kill;
mod mint;
mod tasks;
mod upstream_tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use keyleash_policy::Policy;
use keyleash_sdk::{Role, User};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

pub use self::config::{Config, read_ca, read_policy};
use self::keys::Keys;
pub use self::keys::is_audit_key;
pub use self::mint::Asker;
use crate::approvals::Approvals;
use crate::audit::{Anonymous, Audit, Subject};
use crate::console::{Accounts, Verdicts};
use crate::containment::Containment;
use crate::credentials::Secrets;
use crate::evidence::history::History;
use crate::gateway::Ca;
use crate::gateway::protocols::{Ids, Pins};
use crate::home::{Home, HomeLock, write_private};
use crate::identities::{Agents, Users};
use crate::listen::Shutdown;
use crate::notify::Notifier;
use crate::outbound::{Dialler, Parent};
use crate::refusal::Refused;
use crate::store::{Place, Store, Stores};
use crate::telemetry::Telemetry;
use crate::tokens::{Signer, Tokens};
use crate::verify::trial::Trials;

pub const FIRST_USER: &str = "admin";

pub struct Broker {
    pub home: Home,
    pub endpoints: Endpoints,
    pub store: Store,
    /// For tables whose names start with `node_`.
    pub local: Store,
    pub audit: Audit,
    pub anonymous: Anonymous,
    pub history: History,
    pub trials: Trials,
    pub tokens: Tokens,
    pub users: Users,
    pub accounts: Accounts,
    pub verdicts: Verdicts,
    pub agents: Agents,
    pub approvals: Approvals,
    pub containment: Containment,
    pub notifier: Notifier,
    pub(crate) secrets: Arc<Secrets>,
    pub pins: Pins,
    pub ids: Ids,
    keys: Keys,
    ca: ArcSwap<Ca>,
    pub dialler: Arc<Dialler>,
    pub shutdown: Shutdown,
    pub telemetry: Telemetry,
    config: ArcSwap<Config>,
    /// Held while a new `config` is made from the old.
    reconfiguring: Mutex<()>,
    _lock: HomeLock,
}

/// Where it listens, and where it keeps its state.
pub struct Endpoints {
    pub gateway_url: String,
    pub console_url: String,
    pub addresses: Vec<SocketAddr>,
    pub store: Place,
    pub is_for_one_command: bool,
}

impl Broker {
    /// On a new home it also makes the gateway's keys and the first user.
    pub async fn open(
        home: Home,
        lock: HomeLock,
        policy: Policy,
        endpoints: Endpoints,
    ) -> anyhow::Result<Arc<Self>> {
        let master_key = home.master_key()?;
        let Stores { shared: store, local } = endpoints.store.open(&home, &master_key)?;
        let audit =
            Audit::open(&home.audit_file(), keys::audit_key(&local, &master_key).await?, store.cluster())?;
        let keys = Keys::open(&store, master_key.clone())?;
        let tokens = Tokens::load(&store, Signer::new(keys.signing()?, &endpoints.gateway_url))?;
        let secrets = Secrets::load(&store, master_key)?;
        let parent = policy.server().parent_proxy.clone().map(|settings| {
            let secrets = secrets.clone();
            Parent::new(settings, move |name| secrets.proxy_password(name))
        });
        let dialler = Dialler::behind(parent, endpoints.addresses.clone());
        let this = Arc::new(Self {
            config: ArcSwap::from_pointee(Config::new(policy, None, &home, &dialler, &secrets)?),
            approvals: Approvals::load(&store, &audit)?,
            ca: ArcSwap::from_pointee(keys.ca()?),
            notifier: Notifier::load(&store)?,
            users: Users::load(&store)?,
            accounts: Accounts::load(&store)?,
            verdicts: Verdicts::default(),
            agents: Agents::load(&store)?,
            pins: Pins::load(&store)?,
            ids: Ids::default(),
            containment: Containment::load(&store)?,
            anonymous: Anonymous::default(),
            history: History::open(&store)?,
            trials: Trials::default(),
            shutdown: Shutdown::default(),
            telemetry: Telemetry::default(),
            reconfiguring: Mutex::new(()),
            _lock: lock,
            home,
            endpoints,
            store,
            audit,
            tokens,
            secrets,
            keys,
            local,
            dialler,
        });
        this.admit_first_user().await?;
        this.end_stopped_agents();
        this.history.remember(&this.config().policy);
        this.sweep(Timestamp::now());
        Ok(this)
    }

    /// The policy in force, and what is made from it.
    pub fn config(&self) -> Arc<Config> {
        let config = self.config.load_full();
        if config.policy.can_expire() {
            config.policy.expire(Timestamp::now());
        }
        config
    }

    /// Waits until all changes and records so far are on disk.
    pub async fn flush(&self) -> Refused<()> {
        let recorded = async {
            self.audit.flush().durable().await?;
            // A command with no gateway running is gone before anything else would send it.
            if self.endpoints.is_for_one_command {
                self.audit.share().await;
            }
            Ok(())
        };
        // A failure of one must not let the process end before the other is on disk.
        let (stored, recorded): (_, Refused<()>) = tokio::join!(self.store.flush().durable(), recorded);
        stored.and(recorded)
    }

    /// Check it before a change that gives something.
    pub fn writable(&self) -> Refused<()> {
        self.store.writable().and(self.audit.writable())
    }

    /// Tokens expire on whole seconds, so it wakes on each.
    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            let into_second = Timestamp::now().subsec_millisecond().unsigned_abs();
            tokio::time::sleep(Duration::from_millis((1000 - into_second).into())).await;
            self.sweep(Timestamp::now());
            self.sweep_upstream(Timestamp::now());
        }
    }

    /// A home that has adopted a cluster's users, or a backup's, gets a new key of its own for `admin`.
    async fn admit_first_user(&self) -> anyhow::Result<()> {
        let key = Users::new_key();
        let save_key = || write_private(&self.home.admin_key_file(), format!("{key}\n").as_bytes());
        if self.users.list().is_empty() {
            let user = User { name: FIRST_USER.to_owned(), roles: Role::ALL.into() };
            // The file first: a user whose key was lost could not be replaced.
            save_key()?;
            self.users.add(&user, &key)?;
            self.audit.record(&Subject::new("user_add"), &user);
            self.flush().await?;
        } else if self
            .home
            .admin_key()
            .is_ok_and(|own| self.users.authenticate(own.expose_secret()).is_none())
            && self.users.add_further_key(FIRST_USER, &key)
        {
            save_key()?;
            self.audit.record(&Subject::new("user_key").user(FIRST_USER), &());
            self.flush().await.ok();
        }
        Ok(())
    }
}
