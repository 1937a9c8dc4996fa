//! The gateway's state, and all that people and agents can do to it. Roles are checked here, for every
//! interface alike.

mod admin;
mod config;
mod connect;
mod kill;
mod mint;
mod tasks;
mod upstream_tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use aws_lc_rs::signature::Ed25519KeyPair;
use jiff::Timestamp;
use keyleash_policy::Policy;
use keyleash_sdk::{Role, User};
use parking_lot::Mutex;

pub use self::config::{Config, read_policy};
pub use self::mint::Asker;
use crate::approvals::Approvals;
use crate::audit::{Anonymous, Audit, Subject};
use crate::console::{Accounts, Verdicts};
use crate::credentials::Secrets;
use crate::gateway::Ca;
use crate::home::{Home, HomeLock, write_private};
use crate::identities::{Agents, Users};
use crate::listen::Shutdown;
use crate::notify::Notifier;
use crate::outbound::Dialler;
use crate::random;
use crate::refusal::Refused;
use crate::store::Store;
use crate::store::sqlite::Sqlite;
use crate::telemetry::Telemetry;
use crate::tokens::{Signer, Tokens};

pub const FIRST_USER: &str = "admin";

pub struct Broker {
    pub home: Home,
    pub endpoints: Endpoints,
    pub store: Store,
    pub audit: Audit,
    pub anonymous: Anonymous,
    pub tokens: Tokens,
    pub users: Users,
    pub accounts: Accounts,
    pub verdicts: Verdicts,
    pub agents: Agents,
    pub approvals: Approvals,
    pub notifier: Notifier,
    pub(crate) secrets: Arc<Secrets>,
    pub ca: Ca,
    pub dialler: Arc<Dialler>,
    pub shutdown: Shutdown,
    pub telemetry: Telemetry,
    config: ArcSwap<Config>,
    /// Held while a new `config` is made from the old.
    reconfiguring: Mutex<()>,
    _lock: HomeLock,
}

/// Where it listens.
#[derive(Clone)]
pub struct Endpoints {
    pub gateway_url: String,
    pub console_url: String,
    pub addresses: Vec<SocketAddr>,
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
        let store = Store::new(Sqlite::open(&home.store_file())?)?;
        let audit_seed = master_key.own_key(&store, "audit", || Ok(random::bytes::<32>().into())).await?;
        let audit = Audit::open(&home.audit_file(), Ed25519KeyPair::from_seed_unchecked(&audit_seed)?)?;
        let signing_key = master_key.own_key(&store, "tokens", Signer::generate).await?;
        let tokens = Tokens::load(&store, Signer::new(&signing_key, &endpoints.gateway_url)?)?;
        let ca = Ca::new(&master_key.own_key(&store, "ca", Ca::generate).await?)?;
        let secrets = Secrets::load(&store, master_key)?;
        let dialler = Dialler::new(endpoints.addresses.clone());
        let this = Arc::new(Self {
            config: ArcSwap::from_pointee(Config::new(policy, None, &home, &dialler, &secrets)?),
            approvals: Approvals::load(&store, &audit, |id| tokens.tree().node(id).is_some())?,
            notifier: Notifier::load(&store)?,
            users: Users::load(&store)?,
            accounts: Accounts::load(&store)?,
            verdicts: Verdicts::default(),
            agents: Agents::load(&store)?,
            anonymous: Anonymous::default(),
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
            ca,
            dialler,
        });
        if this.users.list().is_empty() {
            this.add_first_user().await?;
        }
        this.sweep(Timestamp::now());
        Ok(this)
    }

    /// The policy in force, and what is made from it.
    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Waits until all changes and records so far are on disk.
    pub async fn flush(&self) -> Refused<()> {
        tokio::try_join!(self.store.flush().durable(), self.audit.flush().durable()).map(drop)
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

    async fn add_first_user(&self) -> anyhow::Result<()> {
        let user = User { name: FIRST_USER.to_owned(), roles: Role::ALL.into() };
        let key = Users::new_key();
        // The file first: a user whose key was lost could not be replaced.
        write_private(&self.home.admin_key_file(), format!("{key}\n").as_bytes())?;
        self.users.add(&user, &key)?;
        self.audit.record(&Subject::new("user_add"), &user);
        Ok(self.flush().await?)
    }
}
