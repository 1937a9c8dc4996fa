//! Sends spans to a collector over OTLP/HTTP, in batches. A collector that fails costs spans and never a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::ensure;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::counters::Counter;
use super::settings::Collector;
use super::span::{Parent, Span, text};
use crate::outbound::{Dialler, Route, Upstream};
use crate::random;

const BATCH: usize = 512;
const MOST_WAITING: usize = 8 * BATCH;
const GATHER: Duration = Duration::from_secs(1);
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub struct Exporter {
    collector: Collector,
    upstream: Upstream,
    waiting: Mutex<Vec<Value>>,
    batch_is_full: Notify,
    /// Held while sending, so that a stop waits for the batch under way.
    sending: tokio::sync::Mutex<()>,
    is_failing: AtomicBool,
    pub dropped: Counter,
}

impl Exporter {
    pub fn new(collector: Collector, dialler: Arc<Dialler>) -> anyhow::Result<Self> {
        Ok(Self {
            collector,
            upstream: Upstream::new(dialler, Route { private: true, ..Route::default() })?,
            waiting: Mutex::default(),
            batch_is_full: Notify::new(),
            sending: tokio::sync::Mutex::default(),
            is_failing: AtomicBool::new(false),
            dropped: Counter::default(),
        })
    }

    /// A caller that traces has made the choice already, so that its traces have no holes.
    pub fn begin(self: &Arc<Self>, headers: &HeaderMap) -> Option<Box<Span>> {
        let parent = Parent::of(headers);
        let by_chance =
            || f64::from(u32::from_ne_bytes(random::bytes())) < self.collector.sample * 2f64.powi(32);
        let is_sampled = parent.as_ref().map_or_else(by_chance, |parent| parent.is_sampled);
        is_sampled.then(|| Box::new(Span::new(self.clone(), parent)))
    }

    pub fn queue(&self, span: Value) {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MOST_WAITING {
            return self.dropped.add(1);
        }
        waiting.push(span);
        if waiting.len() == BATCH {
            self.batch_is_full.notify_one();
        }
    }

    pub async fn keep_exporting(self: Arc<Self>) {
        loop {
            timeout(GATHER, self.batch_is_full.notified()).await.ok();
            self.flush().await;
        }
    }

    pub async fn finish(&self) {
        timeout(LAST_CHANCE, self.flush()).await.ok();
    }

    async fn flush(&self) {
        let _sending = self.sending.lock().await;
        let spans = std::mem::take(&mut *self.waiting.lock());
        for batch in spans.chunks(BATCH) {
            let sent = self.send(batch).await;
            let was_failing = self.is_failing.swap(sent.is_err(), Ordering::Relaxed);
            if let Err(error) = sent {
                self.dropped.add(batch.len() as u64);
                if !was_failing {
                    tracing::warn!("spans are being dropped: {error}");
                }
            }
        }
    }

    async fn send(&self, spans: &[Value]) -> anyhow::Result<()> {
        let resource = [text("service.name", "keyleash"), text("service.version", env!("CARGO_PKG_VERSION"))];
        let body = json!({ "resourceSpans": [{
            "resource": { "attributes": resource },
            "scopeSpans": [{ "scope": { "name": "keyleash" }, "spans": spans }],
        }] });
        let request = Request::post(&self.collector.url).header(CONTENT_TYPE, "application/json");
        let mut request = request.body(body.to_string().into())?;
        request.headers_mut().extend(self.collector.headers.clone());
        let status = self.upstream.fetch(request).await?.status();
        ensure!(status.is_success(), "the collector answered {status}");
        Ok(())
    }
}
