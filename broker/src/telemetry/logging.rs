//! The process's own log, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use super::Settings;

/// Only Keyleash's own events: a library's trace could quote a header.
pub fn start_logging(settings: &Settings) {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("keyleash={}", settings.log_level)))
        .with_target(false)
        // Its own complaint about a full disk would panic whichever thread was logging.
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    if settings.json_logs {
        log.json().flatten_event(true).init();
    } else {
        log.with_ansi(std::io::stderr().is_terminal()).init();
    }
}
