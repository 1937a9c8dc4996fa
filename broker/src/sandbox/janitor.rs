//! A second process that ends the task, and tidies up, if the launcher dies without doing so.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keyleash_sdk::printable;
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::channel::Channel;
use super::confine::inherited_without_sandbox;
use super::workspace::{Placeholders, Survey};
use super::{GatewayAddress, Lease};

/// The sandbox dies with the launcher, but not in the same instant.
const SANDBOX_DEATH: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub enum Chore {
    Revoke(GatewayAddress, String),
    Sweep(Box<Survey>),
    Remove(PathBuf),
}

pub struct Janitor {
    process: Child,
    channel: Arc<Mutex<Channel>>,
    renewals: JoinHandle<()>,
}

impl Janitor {
    pub async fn hire(lease: &Lease) -> Result<Self> {
        let (channel, input) = Channel::to_child()?;
        let process = Command::new(std::env::current_exe()?)
            .args(["helper", "janitor"])
            .env_clear()
            .envs(inherited_without_sandbox())
            .current_dir("/")
            .stdin(input)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start the launcher's janitor")?;
        let (address, mut tokens) = (lease.address.clone(), lease.renewals());
        channel.send(&Chore::Revoke(address.clone(), lease.token()), &[]).await?;

        let channel = Arc::new(Mutex::new(channel));
        let shared = Arc::clone(&channel);
        let renewals = tokio::spawn(async move {
            while tokens.changed().await.is_ok() {
                let chore = Chore::Revoke(address.clone(), tokens.borrow().access_token.clone());
                let _ = shared.lock().await.send(&chore, &[]).await;
            }
        });
        Ok(Self { process, channel, renewals })
    }

    pub async fn assign(&self, chore: Chore) -> Result<()> {
        Ok(self.channel.lock().await.send(&chore, &[]).await?)
    }

    /// For a launcher that has done the chores itself.
    pub async fn dismiss(mut self) {
        self.renewals.abort();
        let _ = self.process.kill().await;
    }
}

pub async fn run() -> Result<()> {
    crate::process::forbid_core_dumps()?;
    let mut launcher = Channel::to_parent()?;
    let (mut token, mut survey, mut folder) = (None, None, None);
    while let Ok(Some(chore)) = launcher.receive().await {
        match chore {
            Chore::Revoke(address, latest) => token = Some((address, latest)),
            Chore::Sweep(taken) => survey = Some(taken),
            Chore::Remove(path) => folder = Some(path),
        }
    }

    let revoke = async {
        let (address, token) = token.context("the launcher named no task")?;
        address.client()?.revoke(&token).await.context("cannot end the task; its token will expire")
    };
    let tidy = async {
        tokio::time::sleep(SANDBOX_DEATH).await;
        let notes = survey.iter().flat_map(|survey| survey.sweep()).collect::<Vec<_>>();
        survey.iter().for_each(|survey| Placeholders::clear(&survey.folder));
        let _ = folder.map(std::fs::remove_dir_all);
        notes
    };
    let (revoked, notes) = tokio::join!(revoke, tidy);
    notes.iter().for_each(|note| eprintln!("keyleash: {}", printable(note)));
    revoked
}
