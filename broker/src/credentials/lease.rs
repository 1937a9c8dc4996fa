//! A value that is fetched once for all who need it, and kept for a time.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;

use super::unavailable;
use crate::refusal::{Refusal, Refused};

/// Calls that waited for a failed fetch share its failure, and a provider that is down is not flooded.
const FAILURE_MILLIS: i64 = 1000;
/// An agent that can provoke a 401 must not be able to force a renewal with every call.
const LEAST_USE_MILLIS: i64 = 3000;
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);

pub(super) struct Lease<T> {
    last: RwLock<Option<Fetched<T>>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Fetched<T> {
    /// The version of the secrets that it was made from.
    version: u64,
    outcome: Result<Arc<Leased<T>>, (Refusal, i64)>,
}

/// Times are by the wall clock, which unlike the monotonic one runs on while a laptop sleeps.
pub(super) struct Leased<T> {
    value: T,
    since: i64,
    until: AtomicI64,
}

impl<T: Send + Sync + 'static> Lease<T> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { last: RwLock::new(None), turn: Arc::default() })
    }

    /// The current value, or else what `fetch` gives. One fetch runs at a time, and finishes even if its
    /// caller leaves.
    pub(super) async fn get<F>(
        self: &Arc<Self>,
        version: u64,
        fetch: impl FnOnce() -> F,
    ) -> Refused<Arc<Leased<T>>>
    where
        F: Future<Output = Refused<Arc<Leased<T>>>> + Send + 'static,
    {
        if let Some(current) = self.current(version) {
            return current;
        }
        let turn = self.turn.clone().lock_owned().await;
        if let Some(current) = self.current(version) {
            return current;
        }
        let (this, fetch) = (self.clone(), fetch());
        let fetching = tokio::spawn(async move {
            let outcome = fetch.await;
            let kept = outcome.clone().map_err(|refusal| (refusal, now()));
            *this.last.write() = Some(Fetched { version, outcome: kept });
            drop(turn);
            outcome
        });
        fetching.await.unwrap_or_else(|_| Err(unavailable("the gateway is stopping")))
    }

    fn current(&self, version: u64) -> Option<Refused<Arc<Leased<T>>>> {
        let (last, now) = (self.last.read(), now());
        match &last.as_ref().filter(|last| last.version >= version)?.outcome {
            Ok(leased) => (leased.since..leased.until.load(Ordering::Relaxed))
                .contains(&now)
                .then(|| Ok(leased.clone())),
            Err((refusal, time)) => {
                (*time..time + FAILURE_MILLIS).contains(&now).then(|| Err(refusal.clone()))
            }
        }
    }
}

impl<T> Leased<T> {
    pub(super) fn kept_for(value: T, time: Duration) -> Arc<Self> {
        let since = now();
        let until = since.saturating_add(time.as_millis().try_into().unwrap_or(i64::MAX));
        Arc::new(Self { value, since, until: until.into() })
    }

    /// For a token, which is renewed a little before it expires.
    pub(super) fn expiring_in(value: T, life: Duration) -> Arc<Self> {
        let life = life.max(Duration::from_secs(1));
        Self::kept_for(value, life - RENEWAL_MARGIN.min(life / 4))
    }

    /// The service has refused it.
    pub(super) fn doubt(&self) {
        self.until.fetch_min(self.since + LEAST_USE_MILLIS, Ordering::Relaxed);
    }

    pub(super) fn withdraw(&self) {
        self.until.store(self.since, Ordering::Relaxed);
    }
}

impl<T> Deref for Leased<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
