//! The command's processes: starting, metering and stopping them, and their terminal.

pub mod keeper;
pub mod table;
pub mod terminal;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What a shell reports for a command that was killed outright.
const KILLED: u8 = 128 + 9;

/// A command, and where and with what variables it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// As a shell would report it.
    pub status: u8,
    /// Set when the command did not end by itself.
    pub cause: Option<String>,
}

impl Ending {
    pub fn stopped(reason: &str) -> Self {
        Self { status: KILLED, cause: Some(format!("stopped the command: {reason}")) }
    }

    pub fn failed(error: &anyhow::Error) -> Self {
        Self { status: 1, cause: Some(format!("{error:#}")) }
    }
}
