//! `[secrets.NAME]`: a secret that is kept outside Keyleash.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::credential::check_secret_name;
use super::{Endpoint, Period};
use crate::problem::Fault;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretSource {
    pub place: SecretPlace,
    /// How long a value is used before it is read again.
    pub refresh: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretPlace {
    Env(String),
    /// As written: relative to the policy file.
    File(PathBuf),
    Command {
        program: String,
        arguments: Vec<String>,
    },
    Vault(Box<VaultSecret>),
}

/// One field of a KV version 2 secret in Vault or OpenBao.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultSecret {
    pub url: Endpoint,
    pub namespace: Option<String>,
    pub mount: String,
    pub path: String,
    pub field: String,
    /// The name of the secret that holds the Vault token.
    pub token: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceTable {
    env: Option<String>,
    file: Option<PathBuf>,
    command: Option<Vec<String>>,
    vault: Option<VaultSecret>,
    refresh: Option<Period>,
}

impl SourceTable {
    pub fn compile(&self) -> Result<SecretSource, Fault> {
        let (place, seconds) = match (&self.env, &self.file, self.command.as_deref(), &self.vault) {
            (Some(name), None, None, None) => (SecretPlace::Env(name.clone()), 300),
            (None, Some(path), None, None) => (SecretPlace::File(path.clone()), 1),
            (None, None, Some([program, arguments @ ..]), None) => {
                (SecretPlace::Command { program: program.clone(), arguments: arguments.to_vec() }, 300)
            }
            (None, None, Some([]), None) => return Err(Fault::new("`command` needs a program")),
            (None, None, None, Some(vault)) => {
                check_secret_name("token", &vault.token)?;
                (SecretPlace::Vault(Box::new(vault.clone())), 60)
            }
            _ => return Err(Fault::new("a secret has exactly one of `env`, `file`, `command` and `vault`")),
        };
        let refresh = self.refresh.map_or(Duration::from_secs(seconds), |period| period.0);
        if refresh < Duration::from_secs(1) {
            return Err(Fault::new("`refresh` is at least 1s"));
        }
        Ok(SecretSource { place, refresh })
    }
}
