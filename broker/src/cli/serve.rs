//! `serve`: the gateway in the foreground, steered by signals.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Context;
use crate::process::{forbid_core_dumps, raise_descriptor_limit};
use crate::server::Server;
use crate::telemetry::{Settings, Telemetry, start_logging};

pub async fn serve(context: &Context) -> anyhow::Result<()> {
    forbid_core_dumps()?;
    raise_descriptor_limit();
    let settings = Settings::from_environment()?;
    start_logging(&settings);
    // With a handler, a limit on file size fails the write instead of ending the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut asked_to_stop =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    context.home.require()?;
    let mut server = Server::start(context.home.clone()).await?;
    let broker = server.broker.clone();
    Telemetry::start(&broker, &settings)?;
    server.grace = settings.grace.unwrap_or(server.grace);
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
    broker.telemetry.begin_draining();
    if tokio::time::timeout(settings.drain, asked_to_stop()).await.is_ok() {
        server.grace = Duration::ZERO;
    }
    let stopped = server.stop(asked_to_stop()).await;
    broker.telemetry.finish().await;
    stopped
}
