//! What every command starts from: the home, and the way to its console.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, bail};
use keyleash_policy::Policy;
use keyleash_sdk::{ConsoleClient, GatewayClient};
use secrecy::SecretString;

use crate::broker::{Broker, Config, read_policy};
use crate::home::{Home, HomeLock, Running};
use crate::process::forbid_core_dumps;
use crate::server::{self, LOCK_PATIENCE, LOCK_POLL};

pub struct Context {
    pub home: Home,
    pub json: bool,
}

pub struct Console {
    client: ConsoleClient,
    /// Set for a gateway on this home.
    pub running: Option<Running>,
    /// Set when no gateway runs, and this command has opened the home itself.
    _opened: Option<Arc<Broker>>,
}

enum Local {
    Served(Running),
    Idle(HomeLock),
}

impl Context {
    pub fn new(policy_file: Option<&Path>, json: bool) -> anyhow::Result<Self> {
        Ok(Self { home: Home::locate(policy_file)?, json })
    }

    /// The console at `KEYLEASH_URL`, or this home's, whether or not a gateway serves it.
    pub async fn console(&self) -> anyhow::Result<Console> {
        self.connect(true).await?.context("no console")
    }

    /// For commands that mean nothing without a running gateway.
    pub async fn running_console(&self) -> anyhow::Result<Console> {
        self.connect(false).await?.context("no gateway is running; start one with `keyleash serve`")
    }

    /// None when no gateway runs and the home is not to be opened.
    pub async fn connect(&self, may_open: bool) -> anyhow::Result<Option<Console>> {
        let named_key = variable("KEYLEASH_KEY").map(SecretString::from);
        if let Some(url) = variable("KEYLEASH_URL") {
            // The home's own key is never sent to an address that the environment names.
            let key = named_key.context("KEYLEASH_URL needs KEYLEASH_KEY, a user's key")?;
            return Ok(Some(Console {
                client: ConsoleClient::new(&url, key)?,
                running: None,
                _opened: None,
            }));
        }
        self.home.require()?;
        // Read last, since opening the home may renew it.
        let key = || named_key.map_or_else(|| self.home.admin_key(), Ok);
        Ok(match self.local().await? {
            Local::Served(running) => Some(Console::of(running, key()?)?),
            Local::Idle(lock) if may_open => {
                forbid_core_dumps()?;
                let (broker, url) =
                    server::open_for_command(self.home.clone(), lock, self.policy_or_none()).await?;
                Some(Console {
                    client: ConsoleClient::new(&url, key()?)?,
                    running: None,
                    _opened: Some(broker),
                })
            }
            Local::Idle(_) => None,
        })
    }

    async fn local(&self) -> anyhow::Result<Local> {
        let started = Instant::now();
        while started.elapsed() < LOCK_PATIENCE {
            if let Some(lock) = self.home.try_lock()? {
                return Ok(Local::Idle(lock));
            }
            if let Some(running) = self.home.running() {
                return Ok(Local::Served(running));
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
        bail!("another keyleash command has {} open", self.home.folder.display())
    }

    /// A kill, or setting a secret, must work while the policy file is half written.
    fn policy_or_none(&self) -> Policy {
        let usable =
            read_policy(&self.home).and_then(|policy| Config::check(&policy, &self.home).map(|()| policy));
        usable.unwrap_or_else(|_| {
            eprintln!("keyleash: going on without the policy file, which has errors; see `keyleash check`");
            Policy::empty()
        })
    }
}

impl Console {
    pub fn of(running: Running, key: SecretString) -> anyhow::Result<Self> {
        let client =
            ConsoleClient::with_certificate_name(&running.console, key, running.certificate_name.as_deref())?;
        Ok(Self { client, running: Some(running), _opened: None })
    }

    /// A client for the gateway beside this console.
    pub async fn gateway(&self) -> anyhow::Result<GatewayClient> {
        Ok(match &self.running {
            Some(running) => {
                GatewayClient::with_certificate_name(&running.gateway, running.certificate_name.as_deref())?
            }
            None => match variable("KEYLEASH_GATEWAY") {
                Some(url) => GatewayClient::new(&url)?,
                None => GatewayClient::new(&self.status().await?.gateway)?,
            },
        })
    }
}

impl Deref for Console {
    type Target = ConsoleClient;

    fn deref(&self) -> &ConsoleClient {
        &self.client
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
