//! Keeps callers with no credential from filling the disk with their refusals.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde::Serialize;
use serde_json::json;

use super::{Audit, Subject};

const RECORDS_A_SECOND: NonZeroU32 = NonZeroU32::new(200).unwrap();

pub struct Anonymous {
    limiter: DefaultDirectRateLimiter,
    skipped: AtomicU64,
}

impl Default for Anonymous {
    fn default() -> Self {
        Self { limiter: RateLimiter::direct(Quota::per_second(RECORDS_A_SECOND)), skipped: AtomicU64::new(0) }
    }
}

impl Anonymous {
    /// Past the rate, refusals are only counted.
    pub fn record(&self, audit: &Audit, subject: &Subject<'_>, details: &impl Serialize) {
        if self.limiter.check().is_err() || audit.try_record(subject, details).is_err() {
            self.skipped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn record_count(&self, audit: &Audit) {
        let count = self.skipped.swap(0, Ordering::Relaxed);
        if count > 0 {
            let detail = format!("{count} more refusals of callers with no valid credential");
            audit.record(&Subject::new("flood"), &json!({ "count": count, "detail": detail }));
        }
    }
}
