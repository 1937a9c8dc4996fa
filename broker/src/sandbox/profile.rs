//! What particular coding agents need in a sandbox.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::paths::name_of;

const CODEX_SETTINGS: &str = r#"# Keyleash is the sandbox here, and Codex cannot start its own inside it.
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

# Takes the placeholder key from the environment, so there is nothing to log in to.
model_provider = "keyleash"

[model_providers.keyleash]
name = "OpenAI through Keyleash"
base_url = "https://api.openai.com/v1"
env_key = "OPENAI_API_KEY"
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Profile {
    Claude,
    Codex,
    None,
}

/// Where all agents' state folders are.
pub fn state_root() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_dir)?.join("keyleash-profiles"))
}

impl Profile {
    pub fn for_program(program: &OsStr) -> Self {
        Self::from_str(name_of(Path::new(program)), false).unwrap_or(Self::None)
    }

    /// Its folder in the home, and the variable that names that folder.
    pub fn state(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Claude => Some((".claude", "CLAUDE_CONFIG_DIR")),
            Self::Codex => Some((".codex", "CODEX_HOME")),
            Self::None => None,
        }
    }

    pub fn variables(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Claude => &[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
            Self::Codex | Self::None => &[],
        }
    }

    /// Makes the state folder, with first settings if it has none.
    pub fn furnish(self, folder: &Path) -> Result<()> {
        let furnish = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            // The agent writes here, and this way of opening follows none of its links.
            if self == Self::Codex
                && let Ok(mut settings) = File::create_new(folder.join("config.toml"))
            {
                settings.write_all(CODEX_SETTINGS.as_bytes())?;
            }
            io::Result::Ok(())
        };
        furnish().with_context(|| format!("cannot make the state folder {}", folder.display()))
    }
}
