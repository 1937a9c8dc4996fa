//! Whose connection it is, so that nobody can take all of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use futures_util::future::AbortHandle;
use parking_lot::Mutex;

use crate::limits::{self, Share, Usage};
use crate::refusal::Refused;

/// The connections that have shown no credential yet, oldest first.
#[derive(Default)]
pub struct Strangers(Mutex<(u64, BTreeMap<u64, AbortHandle>)>);

pub struct Seat {
    /// The caller's address.
    pub peer: String,
    number: u64,
    strangers: Arc<Strangers>,
    counted: OnceLock<Share>,
}

impl Strangers {
    /// Call it from the connection's own task.
    pub fn admit(self: Arc<Self>, peer: SocketAddr) -> Arc<Seat> {
        let (number, waiting) = {
            let (admitted, waiting) = &mut *self.0.lock();
            *admitted += 1;
            waiting.extend(super::this_task().map(|task| (*admitted, task)));
            (*admitted, waiting.len())
        };
        if waiting > limits::anonymous_connections() {
            self.close_oldest();
        }
        Arc::new(Seat { peer: peer.to_string(), number, strangers: self, counted: OnceLock::new() })
    }

    pub fn close_oldest(&self) {
        if let Some((_, task)) = self.0.lock().1.pop_first() {
            task.abort();
        }
    }
}

impl Seat {
    /// Counts the connection as that of the first agent to use it.
    pub fn claim(&self, usage: &Usage) -> Refused<()> {
        if self.counted.get().is_none() {
            self.counted.set(usage.connections.take(1)?).ok();
            self.trust();
        }
        Ok(())
    }

    /// Keeps it open however many strangers come.
    pub fn trust(&self) {
        self.strangers.0.lock().1.remove(&self.number);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.trust();
    }
}
