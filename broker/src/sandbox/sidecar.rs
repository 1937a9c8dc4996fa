//! `keyleash relay`: the launcher without a command, for a sidecar that alone holds an agent's identity.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use keyleash_sdk::TokenOptions;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::environment::client_variables;
use super::janitor::Janitor;
use super::relay::{Gate, Relay};
use super::tasks::Tasks;
use super::{GatewayAddress, Issuer, Lease, RELAY_VARIABLE, TrustFiles};

pub struct Sidecar<'a> {
    pub address: GatewayAddress,
    pub issuer: Issuer,
    pub options: TokenOptions,
    pub listen: SocketAddr,
    /// Off loopback there is one in any case.
    pub password: bool,
    /// Where the trust files go.
    pub folder: &'a Path,
}

impl Sidecar<'_> {
    /// Relays until it is told to stop; a kill or the deadline is an error. `ready` gets the clients' variables.
    pub async fn run(self, ready: impl FnOnce(&[(String, String)]) -> Result<()>) -> Result<()> {
        let Self { address, issuer, mut options, listen, password, folder } = self;
        crate::process::forbid_core_dumps()?;
        crate::process::raise_descriptor_limit();
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener =
            TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let listen = listener.local_addr()?;

        options.sandbox = Some("relay".to_owned());
        let lease = Arc::new(Lease::start(address, issuer, options).await?);
        let janitor = Janitor::hire(&lease).await?;
        let (tasks, _stop_tasks) = Tasks::new();
        let gate = if password || !listen.ip().is_loopback() { Gate::new_password() } else { Gate::Open };
        let (proxy_url, base_url) = (gate.proxy_url(listen), gate.base_url(listen));
        Relay::new(Arc::clone(&lease), gate, tasks)?.serve(listener);

        let trust = TrustFiles::write(folder, &lease.gateway.ca_pem().await?)?;
        let mut variables = client_variables(&proxy_url, &base_url, None, &trust, &lease.info.services);
        variables.push((RELAY_VARIABLE.to_owned(), base_url));
        ready(&variables)?;

        let lost = tokio::select! {
            reason = lease.keep() => Some(reason),
            _ = terminate.recv() => None,
            _ = interrupt.recv() => None,
        };
        let ended = lease.end().await;
        janitor.dismiss().await;
        match lost {
            Some(reason) => bail!("the relay has stopped: {reason}"),
            None => ended.context("cannot end the task; its token will expire"),
        }
    }
}
