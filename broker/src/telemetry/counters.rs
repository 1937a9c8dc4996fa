//! Counts since the process began. Every label is a name from a policy or from this program, never an agent's text.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use keyleash_policy::Tier;
use keyleash_sdk::Code;
use parking_lot::{Mutex, RwLock};

use crate::audit::Subject;

/// Pairs of agent and service. Further ones are counted together under [`OVERFLOW`].
const MOST_SERIES: usize = 2000;
/// No policy name has a parenthesis.
const OVERFLOW: &str = "(other)";

pub const TIERS: [Tier; 3] = [Tier::Read, Tier::Write, Tier::Irreversible];
/// The upper bounds of the histogram of upstreams' delay, in milliseconds.
pub const BUCKETS: [u64; 11] = [5, 10, 25, 50, 100, 250, 500, 1000, 5000, 30_000, 120_000];

#[derive(Default)]
pub struct Counters(RwLock<Index>);

#[derive(Default)]
struct Index {
    count: usize,
    /// And then by service: nested, so that a look-up allocates nothing.
    agents: BTreeMap<String, BTreeMap<String, Arc<Series>>>,
}

#[derive(Default)]
pub struct Series {
    /// As [`TIERS`].
    pub allowed: [Counter; 3],
    pub refused: Mutex<HashMap<Code, u64>>,
    /// 1xx to 5xx.
    pub replies: [Counter; 5],
    /// As [`BUCKETS`], and one for the rest. Not cumulative.
    pub delays: [Counter; BUCKETS.len() + 1],
    pub delay_micros: Counter,
    pub masked: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

/// How many audit records there were of each kind but calls, and whether they told of a refusal.
pub struct Events(Mutex<BTreeMap<(String, bool), u64>>);

impl Counters {
    pub fn series(&self, agent: &str, service: &str) -> Arc<Series> {
        if let Some(series) = self.0.read().agents.get(agent).and_then(|services| services.get(service)) {
            return series.clone();
        }
        let Index { count, agents } = &mut *self.0.write();
        let (agent, service) = if *count < MOST_SERIES { (agent, service) } else { (OVERFLOW, OVERFLOW) };
        let entry = agents.entry(agent.to_owned()).or_default().entry(service.to_owned());
        let series = entry.or_insert_with(|| {
            *count += 1;
            Arc::default()
        });
        series.clone()
    }

    /// Each with its agent and service.
    pub fn all(&self) -> Vec<(String, String, Arc<Series>)> {
        let mut all = Vec::new();
        for (agent, services) in &self.0.read().agents {
            all.extend(
                services.iter().map(|(service, series)| (agent.clone(), service.clone(), series.clone())),
            );
        }
        all
    }
}

impl Series {
    pub fn allow(&self, tier: Tier) {
        bump(&self.allowed, tier as usize);
    }

    pub fn refuse(&self, code: Code) {
        *self.refused.lock().entry(code).or_default() += 1;
    }

    pub fn reply(&self, status: StatusCode, delay: Duration) {
        let micros = delay.as_micros() as u64;
        bump(&self.replies, usize::from(status.as_u16() / 100).clamp(1, 5) - 1);
        bump(&self.delays, BUCKETS.partition_point(|millis| millis * 1000 < micros));
        self.delay_micros.add(micros);
    }
}

fn bump(counters: &[Counter], index: usize) {
    if let Some(counter) = counters.get(index) {
        counter.add(1);
    }
}

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Default for Events {
    /// Prometheus sees no increase in a counter that first appears at one, so those for alerts start at zero.
    fn default() -> Self {
        let watched =
            [("kill", false), ("reload", true), ("ask", false), ("approve", false), ("reject", false)];
        Self(Mutex::new(watched.into_iter().map(|(kind, refused)| ((kind.to_owned(), refused), 0)).collect()))
    }
}

impl Events {
    pub fn count(&self, subject: &Subject<'_>) {
        *self.0.lock().entry((subject.kind.to_owned(), subject.code.is_some())).or_default() += 1;
    }

    pub(super) fn all(&self) -> BTreeMap<(String, bool), u64> {
        self.0.lock().clone()
    }
}

#[cfg(test)]
#[path = "counters_tests.rs"]
mod tests;
