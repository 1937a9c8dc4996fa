//! The environment of a program that works under a token.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempDir};
use tokio::sync::watch;

use super::Lease;
use super::lease::Held;
use super::relay::Relay;
use crate::client::{malformed, random_hex};
use crate::{Error, TrustFiles, client_variables};

/// What would let the program act as the agent, or as a person, or go round the relay.
const WITHHELD: [&str; 3] = ["KEYLEASH_", "ACTIONS_ID_TOKEN_REQUEST_", "ALL_PROXY"];
const TOKEN_FILE: &str = "token";

pub struct Provided {
    variables: Vec<(String, String)>,
    _folder: TempDir,
}

impl Provided {
    /// Starts a relay and writes the files that the variables name.
    pub async fn start(lease: &Lease) -> Result<Self, Error> {
        let services = lease.gateway.whoami(&lease.token().await?).await?.services;
        let ca = lease.gateway.ca_pem().await?;
        let failed =
            |error: io::Error| malformed(format!("cannot prepare the program's environment: {error}"));
        let folder = TempDir::with_prefix("keyleash-").map_err(failed)?;
        let trust = TrustFiles::write(folder.path(), &ca)?;

        let (path, mut held) = (folder.path().to_owned(), lease.held.subscribe());
        publish(&path, &mut held).map_err(failed)?;
        tokio::spawn(
            async move { while held.changed().await.is_ok() && publish(&path, &mut held).is_ok() {} },
        );

        let password = random_hex()?;
        let address = Relay::start(lease, &password).map_err(failed)?;
        let (proxy, base) = (format!("http://agent:{password}@{address}"), format!("http://{address}"));
        let mut variables = client_variables(&proxy, &base, Some(&password), &trust, &services);
        let token_file = folder.path().join(TOKEN_FILE).to_string_lossy().into_owned();
        variables.push(("KEYLEASH_TOKEN_FILE".to_owned(), token_file));
        variables.push(("KEYLEASH_GATEWAY".to_owned(), lease.gateway.url().to_owned()));
        Ok(Self { variables, _folder: folder })
    }

    pub fn environment(&self, secret: Option<&str>) -> Vec<(OsString, OsString)> {
        let is_kept = |(name, value): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            !WITHHELD.iter().any(|start| name.to_uppercase().starts_with(start))
                && !self.variables.iter().any(|(own, _)| *own == name)
                && secret.is_none_or(|secret| !value.to_string_lossy().contains(secret))
        };
        let own = self.variables.iter().map(|(name, value)| (name.into(), value.into()));
        std::env::vars_os().filter(is_kept).chain(own).collect()
    }
}

fn publish(folder: &Path, held: &mut watch::Receiver<Arc<Held>>) -> io::Result<()> {
    let mut fresh = NamedTempFile::new_in(folder)?;
    fresh.write_all(held.borrow_and_update().token.as_bytes())?;
    fresh.persist(folder.join(TOKEN_FILE))?;
    Ok(())
}
