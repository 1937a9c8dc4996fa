//! `backup`, `restore`, `rotate` and `nodes`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use clap::{Args, Subcommand};
use keyleash_sdk::{NodeInfo, Rotate};
use serde_json::json;

use super::Context;
use super::output::{count, table};
use crate::backup;
use crate::store::MasterKey;

#[derive(Args)]
pub struct Backup {
    /// Where to write it
    file: PathBuf,
}

#[derive(Args)]
pub struct Restore {
    file: PathBuf,
    /// The master key of the home that made the backup, if that was another
    #[arg(long, value_name = "FILE")]
    master_key_file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum RotateCommand {
    /// Sign tokens with a new key; those signed before work until they expire
    SigningKey {
        /// Refuse the old key's tokens at once; their tasks can still be renewed
        #[arg(long)]
        now: bool,
    },
    /// Make a new interception CA, which agents' clients must then be given
    Ca,
    /// Seal everything under KEYLEASH_NEW_MASTER_KEY, or a new key in the home; stop the gateway first
    MasterKey,
}

impl Backup {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let records = backup::write(&context.home, &std::path::absolute(&self.file)?)?;
        context.show(&json!({ "file": self.file, "records": records }), |_| {
            format!(
                "Wrote {} to {}. Only this home's master key opens it.",
                count(records, "record"),
                self.file.display()
            )
        })
    }
}

impl Restore {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let read_key = |file: &Path| {
            MasterKey::parse(
                &std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?,
            )
        };
        let key = self.master_key_file.as_deref().map(read_key).transpose()?;
        let records = backup::restore(&context.home, &self.file, key).await?;
        context.show(&json!({ "records": records }), |_| {
            format!("Restored {}. Every task has ended.", count(records, "record"))
        })
    }
}

impl RotateCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (rotate, done) = match self {
            Self::SigningKey { now } => (Rotate::SigningKey { now }, "New tokens are signed with a new key."),
            Self::Ca => (
                Rotate::Ca,
                "There is a new CA. Restart agents, or give their clients what `keyleash ca` prints.",
            ),
            Self::MasterKey => {
                backup::rotate_master_key(&context.home).await?;
                let done = "Everything is sealed under the new master key. Make a new backup: older ones need the old key.";
                return context.show(&json!({ "key": "master_key" }), |_| done);
            }
        };
        context.console().await?.post::<()>("/v1/rotate", &rotate).await?;
        context.show(&rotate, |_| done)
    }
}

pub async fn nodes(context: &Context) -> anyhow::Result<()> {
    let nodes: Vec<NodeInfo> = context.console().await?.get("/v1/nodes").await?;
    let row = |node: &NodeInfo| {
        let state = if node.is_serving() { "serving" } else { "no lease" };
        [node.name.clone(), state.to_owned(), node.version.clone(), node.policy.chars().take(12).collect()]
    };
    context.show(&nodes, |nodes| {
        table(
            ["NODE", "STATE", "VERSION", "POLICY"],
            nodes.iter().map(row),
            "No node of a cluster is running.",
        )
    })?;
    let policies: BTreeSet<_> =
        nodes.iter().filter(|node| node.is_serving()).map(|node| &node.policy).collect();
    ensure!(policies.len() <= 1, "the nodes have different policies; give each the same file, and reload it");
    Ok(())
}
