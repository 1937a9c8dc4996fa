//! The processes that a run starts from Keyleash's own binary.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use super::janitor;
use super::process::keeper;
use super::workspace::git_shim;

#[derive(Subcommand)]
pub enum Helper {
    Keeper,
    Janitor,
    Git { program: PathBuf, arguments: Vec<OsString> },
}

impl Helper {
    /// Returns the exit status.
    pub async fn run(self) -> Result<u8> {
        match self {
            Self::Keeper => keeper::run().await.map(|()| 0),
            Self::Janitor => janitor::run().await.map(|()| 0),
            Self::Git { program, arguments } => git_shim::run(program, &arguments).await,
        }
    }
}
