//! `secret set`, `list` and `rm`.

use std::io::{IsTerminal, Read};

use anyhow::ensure;
use clap::Subcommand;

use super::Context;
use super::output::{joined, local_time, table};
use crate::credentials::trim_secret;
use crate::limits::API_BODY_BYTES;
use crate::process::forbid_core_dumps;

#[derive(Subcommand)]
pub enum Secret {
    /// Store a secret, from standard input or a hidden prompt
    Set { name: String },
    /// List the secrets' names; no command shows a value
    List,
    /// Remove a secret
    Rm { name: String },
}

impl Secret {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Set { name } => {
                // Before the home is opened, since a prompt can take any time.
                let value = read_value(&name)?;
                context.show(&context.console().await?.set_secret(&name, value).await?, |_| {
                    format!("Stored `{name}`.")
                })
            }
            Self::List => context.show(&context.console().await?.secrets().await?, |secrets| {
                let rows = secrets
                    .iter()
                    .map(|secret| [secret.name.clone(), local_time(secret.updated), joined(&secret.used_by)]);
                table(
                    ["NAME", "SET", "USED BY"],
                    rows,
                    "No secrets. Add one with `keyleash secret set NAME`.",
                )
            }),
            Self::Rm { name } => context.show(&context.console().await?.remove_secret(&name).await?, |_| {
                format!("Removed `{name}`.")
            }),
        }
    }
}

fn read_value(name: &str) -> anyhow::Result<Vec<u8>> {
    forbid_core_dumps()?;
    let mut value = zeroize::Zeroizing::new(Vec::new());
    if std::io::stdin().is_terminal() {
        *value = rpassword::prompt_password(format!("Value of `{name}` (hidden): "))?.into_bytes();
    } else {
        std::io::stdin().take(API_BODY_BYTES as u64 + 1).read_to_end(&mut value)?;
    }
    ensure!(value.len() <= API_BODY_BYTES, "a secret has at most {API_BODY_BYTES} bytes");
    ensure!(
        std::str::from_utf8(&value).is_ok() && !value.contains(&0),
        "the secret is not UTF-8 text; save it as UTF-8"
    );
    Ok(trim_secret(&value).to_vec())
}
