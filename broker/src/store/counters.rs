//! Counters that every node draws from, so that together they never pass a limit.

use std::sync::{Arc, mpsc};

use keyleash_sdk::Code;
use parking_lot::Mutex;

use super::Backend;
use crate::refusal::{Refusal, Refused};

/// No amount, limit or total is above this, so a back end may count in doubles.
pub const LARGEST_COUNT: u64 = (1 << 53) - 1;
const LARGEST_BATCH: usize = 1000;

/// It starts at zero.
pub struct Counter {
    /// A task or a day. Its counters are forgotten together.
    pub owner: String,
    pub name: String,
    /// The Unix second after which it may be dropped, should nobody ask for that.
    pub expires: i64,
}

/// As much as `limit` leaves room for, up to `most`; nothing if that is under `least`.
pub struct Wanted {
    pub counter: Arc<Counter>,
    pub least: u64,
    pub most: u64,
    pub limit: u64,
}

#[derive(Clone, Copy)]
pub struct Reservation {
    pub granted: u64,
    /// The counter's value, with `granted` in it.
    pub total: u64,
}

/// Work is done in order of arrival, and is finished even if its caller has left.
#[derive(Clone)]
pub struct Counters(mpsc::Sender<Job>);

type Then<T> = Box<dyn FnOnce(Refused<T>) + Send>;

enum Job {
    Reserve(Wanted, Then<Reservation>),
    GiveBack(Vec<(Arc<Counter>, u64)>, Then<()>),
    Forget(String),
}

impl Wanted {
    pub fn grant(&self, total: u64) -> Reservation {
        let room = self.most.min(self.limit.saturating_sub(total));
        let granted = if room < self.least { 0 } else { room };
        Reservation { granted, total: total + granted }
    }
}

impl Counters {
    pub fn start(backend: Arc<Mutex<dyn Backend>>) -> std::io::Result<Self> {
        let (jobs, waiting) = mpsc::channel();
        std::thread::Builder::new().name("counters".to_owned()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                work(&backend, std::iter::once(first).chain(waiting.try_iter()).take(LARGEST_BATCH));
            }
        })?;
        Ok(Self(jobs))
    }

    /// `then` runs on the counters' own thread.
    pub fn reserve(&self, wanted: Wanted, then: impl FnOnce(Refused<Reservation>) + Send + 'static) {
        self.0.send(Job::Reserve(wanted, Box::new(then))).ok();
    }

    /// Returns once this, and all that was asked before it, is done.
    pub async fn give_back(&self, unused: Vec<(Arc<Counter>, u64)>) -> Refused<()> {
        let (done, outcome) = tokio::sync::oneshot::channel();
        self.0.send(Job::GiveBack(unused, Box::new(move |result| drop(done.send(result))))).ok();
        outcome.await.map_err(|error| unavailable(error.into()))?
    }

    pub fn forget(&self, owner: &str) {
        self.0.send(Job::Forget(owner.to_owned())).ok();
    }
}

fn work(backend: &Mutex<dyn Backend>, jobs: impl Iterator<Item = Job>) {
    let (mut wanted, mut waiting, mut returns, mut owners) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for job in jobs {
        match job {
            Job::Reserve(one, then) => {
                wanted.push(one);
                waiting.push(then);
            }
            Job::GiveBack(unused, then) => returns.push((unused, then)),
            Job::Forget(owner) => owners.push(owner),
        }
    }
    if !wanted.is_empty() {
        let reserved = backend.lock().reserve(&wanted).map_err(unavailable);
        match reserved {
            Ok(reserved) => waiting.into_iter().zip(reserved).for_each(|(then, one)| then(Ok(one))),
            Err(refusal) => waiting.into_iter().for_each(|then| then(Err(refusal.clone()))),
        }
    }
    for (unused, then) in returns {
        then(backend.lock().give_back(&unused).map_err(unavailable));
    }
    if !owners.is_empty() {
        // What a failure leaves behind expires.
        backend.lock().forget_counters(&owners).ok();
    }
}

fn unavailable(error: anyhow::Error) -> Refusal {
    tracing::debug!("a counter cannot be written: {error:#}");
    Refusal::new(Code::StoreUnavailable, "the store cannot be written, so no budget can be charged")
}
