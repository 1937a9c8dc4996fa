//! What one agent may take of the gateway, so that it cannot starve another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::refusal::{Refusal, Refused};

pub const HEADER_BYTES: usize = 64 << 10;
pub const IDLE_CONNECTION: Duration = Duration::from_secs(120);
pub const STREAMS_ON_A_CONNECTION: u32 = 256;
pub const API_BODY_BYTES: usize = 64 << 10;
pub const SHOWN_BODY_BYTES: usize = 1 << 20;
pub const BODY_READ_TIME: Duration = Duration::from_secs(60);
pub const LONGEST_POLL: Duration = Duration::from_secs(300);
pub const TOKENS_IN_A_TASK: usize = 20_000;
pub const OPEN_APPROVALS_IN_A_TASK: usize = 100;
pub const APPROVAL_BYTES_OF_AN_AGENT: usize = 64 << 20;

/// What an agent has in use, over all its tasks.
pub struct Usage {
    pub tokens: Arc<Gauge>,
    pub connections: Arc<Gauge>,
    pub calls: Arc<Gauge>,
    pub buffered_bytes: Arc<Gauge>,
}

impl Default for Usage {
    fn default() -> Self {
        // A call takes two descriptors, so one agent gets at most half of them.
        let open = 12_000.min(descriptors() / 4);
        Self {
            tokens: Gauge::new("tokens of an agent", 250_000),
            connections: Gauge::new("open connections of an agent", open),
            calls: Gauge::new("open calls of an agent", open),
            buffered_bytes: Gauge::new("bytes of an agent's bodies under inspection", 256 << 20),
        }
    }
}

/// Connections that have shown no valid credential yet. Past it, the oldest is closed.
pub fn anonymous_connections() -> usize {
    4096.min(descriptors() / 8)
}

fn descriptors() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

pub struct Gauge {
    name: &'static str,
    most: usize,
    used: AtomicUsize,
}

/// Part of a gauge, given back on drop.
pub struct Share {
    gauge: Arc<Gauge>,
    amount: usize,
}

impl Gauge {
    fn new(name: &'static str, most: usize) -> Arc<Self> {
        Arc::new(Self { name, most, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn take(self: &Arc<Self>, amount: usize) -> Refused<Share> {
        let mut share = Share { gauge: self.clone(), amount: 0 };
        share.grow(amount).map(|()| share)
    }
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Refused<()> {
        self.amount += more;
        if self.gauge.used.fetch_add(more, Ordering::Relaxed) + more > self.gauge.most {
            return Err(Refusal::over_limit(self.gauge.name, self.gauge.most).retry_after(1));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.used.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
