//! What operators see of a running gateway: metrics, traces, logs and readiness. None of it is the record;
//! the audit log is.

mod counters;
mod export;
mod logging;
mod metrics;
mod probe;
mod settings;
mod span;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;

use self::counters::Counters;
pub use self::counters::Events;
use self::export::Exporter;
pub use self::logging::start_logging;
pub use self::metrics::scrape;
pub use self::probe::{Probe, Target};
pub use self::settings::Settings;
use crate::broker::Broker;

pub struct Telemetry {
    counters: Counters,
    started: Timestamp,
    exporter: OnceLock<Arc<Exporter>>,
    metrics_key_digest: OnceLock<String>,
    draining: AtomicBool,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            counters: Counters::default(),
            started: Timestamp::now(),
            exporter: OnceLock::new(),
            metrics_key_digest: OnceLock::new(),
            draining: AtomicBool::new(false),
        }
    }
}

impl Telemetry {
    /// Turns on what `settings` ask for.
    pub fn start(broker: &Broker, settings: &Settings) -> anyhow::Result<()> {
        let this = &broker.telemetry;
        if let Some(digest) = &settings.metrics_key_digest {
            this.metrics_key_digest.get_or_init(|| digest.clone());
        }
        if let Some(collector) = &settings.collector {
            let exporter = Arc::new(Exporter::new(collector.clone(), broker.dialler.clone())?);
            tokio::spawn(this.exporter.get_or_init(|| exporter).clone().keep_exporting());
        }
        Ok(())
    }

    /// Follows one call from its arrival.
    pub fn probe(&self, headers: &HeaderMap) -> Probe {
        Probe::new(self.exporter.get().and_then(|exporter| exporter.begin(headers)))
    }

    /// Tells load balancers to send no more, while calls are still served.
    pub fn begin_draining(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// Sends the spans that are still waiting.
    pub async fn finish(&self) {
        if let Some(exporter) = self.exporter.get() {
            exporter.finish().await;
        }
    }
}

/// `GET /healthz`. It answers whenever the listener does: a restart cures nothing that `/readyz` reports.
pub async fn alive() -> &'static str {
    "ok\n"
}

/// `GET /readyz`.
pub async fn ready(State(broker): State<Arc<Broker>>) -> Response {
    match why_unready(&broker) {
        None => "ready\n".into_response(),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n").into_response(),
    }
}

fn why_unready(broker: &Broker) -> Option<String> {
    if broker.telemetry.draining.load(Ordering::Relaxed) {
        return Some("draining".to_owned());
    }
    broker.writable().err().map(|refusal| refusal.to_string())
}
