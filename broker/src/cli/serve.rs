//! `serve`: the gateway in the foreground, steered by signals.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::Context;
use crate::process::{forbid_core_dumps, raise_descriptor_limit};
use crate::server::Server;

pub async fn serve(context: &Context) -> anyhow::Result<()> {
    forbid_core_dumps()?;
    raise_descriptor_limit();
    start_logging();
    // With a handler, a limit on file size fails the write instead of ending the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut asked_to_stop =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    context.home.require()?;
    let server = Server::start(context.home.clone()).await?;
    let broker = server.broker.clone();
    tracing::info!("gateway on {}, console on {}", server.running.gateway, broker.endpoints.console_url);
    broker.config().warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    loop {
        tokio::select! {
            () = asked_to_stop() => break,
            _ = hangup.recv() => match broker.reload(None).await {
                Ok(reloaded) => {
                    tracing::info!("policy {} is in force", reloaded.policy);
                    reloaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                }
                Err(refusal) => tracing::error!("{refusal}"),
            },
        }
    }
    tracing::info!("stopping once the calls under way have finished; signal again to stop now");
    server.stop(asked_to_stop()).await
}

/// Only Keyleash's own events: a library's trace could quote a header.
fn start_logging() {
    let level = super::context::variable("KEYLEASH_LOG")
        .and_then(|level| level.parse().ok())
        .unwrap_or(tracing::Level::INFO);
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("keyleash={level}")))
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        // Its own complaint about a full disk would panic whichever thread was logging.
        .log_internal_errors(false)
        .with_writer(std::io::stderr)
        .init();
}
