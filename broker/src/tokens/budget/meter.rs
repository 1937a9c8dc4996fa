//! This node's share of one counter: it spends from memory what it has reserved from the store.

use std::sync::Arc;

use keyleash_sdk::Code;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};

use crate::refusal::{Refusal, Refused};
use crate::store::{Counter, Counters, LARGEST_COUNT, Wanted};

pub struct Meter {
    pub counter: Arc<Counter>,
    pub dial: Mutex<Dial>,
    counters: Counters,
    /// Held from asking the store until its answer is on the dial.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy, Default)]
pub struct Dial {
    /// By this node. What is counted after the fact can take it past `held`.
    pub used: u64,
    held: u64,
    /// What other nodes and earlier runs had reserved, when the store last said.
    others: u64,
}

/// A limit, and the most that is reserved ahead of need, which is what a crash forfeits.
#[derive(Clone, Copy)]
pub struct Terms {
    pub limit: u64,
    pub block: u64,
}

impl Dial {
    pub fn left(&self, limit: u64) -> u64 {
        limit.saturating_sub(self.others + self.used)
    }

    pub fn covers(&self, amount: u64, limit: u64) -> bool {
        self.shortfall(amount) == 0 && amount <= self.left(limit)
    }

    fn shortfall(&self, amount: u64) -> u64 {
        self.used.saturating_add(amount).saturating_sub(self.held)
    }

    /// Blocks shrink towards the limit, so that no node sits on the last of a budget.
    fn block(&self, terms: Terms) -> u64 {
        terms.block.min(terms.limit / 100).min(self.left(terms.limit) / 8)
    }
}

impl Meter {
    pub fn new(counter: Counter, counters: &Counters) -> Arc<Self> {
        let (dial, turn) = Default::default();
        Arc::new(Self { counter: Arc::new(counter), dial, counters: counters.clone(), turn })
    }

    /// Reserves what `amount` needs. False when the limit has no room for it.
    pub async fn top_up(self: &Arc<Self>, amount: u64, terms: Terms) -> Refused<bool> {
        if self.dial.lock().covers(amount, terms.limit) {
            return Ok(true);
        }
        let turn = self.turn.clone().lock_owned().await;
        let dial = *self.dial.lock();
        let least = dial.shortfall(amount).min(LARGEST_COUNT);
        if least == 0 {
            return Ok(amount <= dial.left(terms.limit));
        }
        let most = (least + dial.block(terms)).min(LARGEST_COUNT);
        Ok(self.ask(turn, least, most, terms.limit).await? > 0)
    }

    /// Learns what others have spent.
    pub async fn refresh(self: &Arc<Self>) -> Refused<()> {
        self.ask(self.turn.clone().lock_owned().await, 0, 0, 0).await.map(drop)
    }

    /// Counts what has happened already, whatever the limit. False when that has passed it.
    pub fn add(self: &Arc<Self>, amount: u64, terms: Terms) -> bool {
        let mut dial = self.dial.lock();
        let (fits, is_in_debt) = (amount <= dial.left(terms.limit), dial.shortfall(amount) > 0);
        dial.used = dial.used.saturating_add(amount).min(LARGEST_COUNT);
        drop(dial);
        if is_in_debt {
            self.pay_debt(terms.block.min(terms.limit / 100));
        }
        fits
    }

    /// Brings the store level with what was used. Returns what is to be given back.
    pub fn settle(self: &Arc<Self>) -> Option<(Arc<Counter>, u64)> {
        self.pay_debt(0);
        let mut dial = self.dial.lock();
        let unused = dial.held.checked_sub(dial.used).filter(|unused| *unused > 0)?;
        dial.held = dial.used;
        Some((self.counter.clone(), unused))
    }

    fn pay_debt(self: &Arc<Self>, block: u64) {
        // Whoever has the turn looks for a debt when done.
        let Ok(turn) = self.turn.clone().try_lock_owned() else { return };
        let debt = self.dial.lock().shortfall(0);
        if debt > 0 {
            self.send(turn, debt, (debt + block).min(LARGEST_COUNT), LARGEST_COUNT, drop);
        }
    }

    async fn ask(
        self: &Arc<Self>,
        turn: OwnedMutexGuard<()>,
        least: u64,
        most: u64,
        limit: u64,
    ) -> Refused<u64> {
        let (done, granted) = oneshot::channel();
        self.send(turn, least, most, limit, move |result| drop(done.send(result)));
        granted.await.map_err(|_| Refusal::new(Code::StoreUnavailable, "the store did not answer"))?
    }

    /// The answer reaches the dial even if the caller has left, so nothing that was granted is lost.
    fn send(
        self: &Arc<Self>,
        turn: OwnedMutexGuard<()>,
        least: u64,
        most: u64,
        limit: u64,
        then: impl FnOnce(Refused<u64>) + Send + 'static,
    ) {
        let this = self.clone();
        self.counters.reserve(Wanted { counter: self.counter.clone(), least, most, limit }, move |answer| {
            if let Ok(reservation) = &answer {
                let mut dial = this.dial.lock();
                dial.held += reservation.granted;
                dial.others = reservation.total.saturating_sub(dial.held);
            }
            drop(turn);
            // A debt that a full counter has just refused would be refused for ever.
            if answer.as_ref().is_ok_and(|reservation| reservation.granted > 0 || limit < LARGEST_COUNT) {
                this.pay_debt(0);
            }
            then(answer.map(|reservation| reservation.granted));
        });
    }
}
