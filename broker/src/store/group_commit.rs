//! Many writers, one sync: changes gather in a batch while the last one goes to disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use keyleash_sdk::Code;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::refusal::{Refusal, Refused};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub trait Batch: Send + 'static {
    /// The empty batch that follows this one.
    fn successor(&self) -> Self;
}

/// How far a batch that is on this node's disk has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Everywhere,
    /// Other nodes will get it, but have not yet.
    ThisNode,
}

pub struct GroupCommit<B> {
    name: &'static str,
    queue: Mutex<Queue<B>>,
    wake: Condvar,
    progress: watch::Sender<Progress>,
    failing: AtomicBool,
}

struct Queue<B> {
    batch: B,
    number: u64,
    due: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    written: u64,
    /// The last batch that reached this node only.
    unshared: u64,
    failing: bool,
}

/// A write on its way to disk. It gets there whether or not anyone waits.
pub struct Commit {
    name: &'static str,
    batch: u64,
    progress: watch::Receiver<Progress>,
}

impl<B: Batch> GroupCommit<B> {
    /// A batch that fails is written again, before any later one, until it succeeds.
    pub fn start(
        name: &'static str,
        first: B,
        mut write: impl FnMut(&B) -> anyhow::Result<Reach> + Send + 'static,
    ) -> std::io::Result<Arc<Self>> {
        let this = Arc::new(Self {
            name,
            queue: Mutex::new(Queue { batch: first, number: 1, due: None }),
            wake: Condvar::new(),
            progress: watch::Sender::default(),
            failing: AtomicBool::new(false),
        });
        let shared = this.clone();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            loop {
                let (batch, number) = shared.take_when_due();
                let reach = loop {
                    let error = match write(&batch) {
                        Ok(reach) => break reach,
                        Err(error) => error,
                    };
                    if !shared.report(number - 1, true) {
                        tracing::error!("the {name} cannot be written, so calls are refused: {error:#}");
                    }
                    std::thread::sleep(RETRY_PAUSE);
                };
                if reach == Reach::ThisNode {
                    shared.progress.send_modify(|progress| progress.unshared = number);
                }
                if shared.report(number, false) {
                    tracing::info!("the {name} can be written again");
                }
            }
        })?;
        Ok(this)
    }

    /// Changes the open batch, which is then written after at most `delay`.
    pub fn push<T>(&self, delay: Duration, change: impl FnOnce(&mut B) -> T) -> T {
        let mut queue = self.queue.lock();
        if queue.due.is_none() || delay.is_zero() {
            queue.due = Some(Instant::now() + delay);
            self.wake.notify_one();
        }
        change(&mut queue.batch)
    }

    /// Writes all that was pushed so far, at once.
    pub fn flush(&self) -> Commit {
        let mut queue = self.queue.lock();
        let waiting = queue.due.is_some();
        if waiting {
            queue.due = Some(Instant::now());
            self.wake.notify_one();
        }
        Commit {
            name: self.name,
            batch: queue.number - u64::from(!waiting),
            progress: self.progress.subscribe(),
        }
    }

    /// The next batch, whenever that is.
    pub fn next_write(&self) -> Commit {
        Commit {
            name: self.name,
            batch: self.progress.borrow().written + 1,
            progress: self.progress.subscribe(),
        }
    }

    pub fn writable(&self) -> Refused<()> {
        if self.failing.load(Ordering::Relaxed) { Err(unwritable(self.name)) } else { Ok(()) }
    }

    fn take_when_due(&self) -> (B, u64) {
        let mut queue = self.queue.lock();
        loop {
            match queue.due {
                None => self.wake.wait(&mut queue),
                Some(due) if due > Instant::now() => drop(self.wake.wait_until(&mut queue, due)),
                Some(_) => break,
            }
        }
        let next = Queue { batch: queue.batch.successor(), number: queue.number + 1, due: None };
        let taken = std::mem::replace(&mut *queue, next);
        (taken.batch, taken.number)
    }

    /// Returns whether it was failing before.
    fn report(&self, written: u64, failing: bool) -> bool {
        let was_failing = self.failing.swap(failing, Ordering::Relaxed);
        self.progress.send_modify(|progress| (progress.written, progress.failing) = (written, failing));
        was_failing
    }
}

impl Commit {
    pub async fn durable(self) -> Refused<()> {
        match self.on_disk().await? {
            Reach::Everywhere => Ok(()),
            Reach::ThisNode => Err(Refusal::new(
                Code::StoreUnavailable,
                "the change is kept on this node, but has not reached the others through Redis",
            )),
        }
    }

    pub async fn on_disk(mut self) -> Refused<Reach> {
        match self.progress.wait_for(|progress| progress.written >= self.batch || progress.failing).await {
            Ok(progress) if progress.unshared >= self.batch.max(1) => Ok(Reach::ThisNode),
            Ok(progress) if progress.written >= self.batch => Ok(Reach::Everywhere),
            _ => Err(unwritable(self.name)),
        }
    }
}

fn unwritable(name: &str) -> Refusal {
    Refusal::new(Code::StoreUnavailable, format!("the {name} cannot be written"))
}
