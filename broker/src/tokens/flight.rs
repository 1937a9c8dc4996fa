//! Work under way for a token, registered so that the token's death can cut it.

use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable};
use keyleash_sdk::OpenWork;
use slab::Slab;

use super::Node;
use crate::limits::Share;
use crate::refusal::Refused;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Call,
    Hold,
    Stream,
    Tunnel,
    /// A long poll of the token's own state.
    Watch,
}

pub type Flights = Slab<(Work, AbortHandle)>;

pub struct Flight {
    node: Arc<Node>,
    slot: usize,
    _counted: Option<Share>,
}

impl Node {
    /// `stop` is aborted when the token dies.
    pub fn enter(self: &Arc<Self>, work: Work, stop: AbortHandle) -> Refused<Flight> {
        // A tunnel counts as the connection that it is.
        let counted = (work != Work::Tunnel).then(|| self.usage.calls.take(1)).transpose()?;
        // Checked under the lock that `cut` takes, so that nothing slips in behind a kill.
        let mut flights = self.flights.lock();
        self.check_alive()?;
        Ok(Flight { node: self.clone(), slot: flights.insert((work, stop)), _counted: counted })
    }

    /// Runs `future` until it ends or the token dies.
    pub async fn while_alive<T>(self: &Arc<Self>, future: impl Future<Output = T>) -> Refused<T> {
        let (stop, stopped) = AbortHandle::new_pair();
        let _flight = self.enter(Work::Watch, stop)?;
        Abortable::new(future, stopped).await.map_err(|_| self.cause_of_cut())
    }

    pub fn cause_of_cut(&self) -> crate::refusal::Refusal {
        self.check_alive().err().unwrap_or_else(crate::store::cluster::not_current)
    }

    pub fn is_idle(&self) -> bool {
        self.flights.lock().is_empty()
    }

    pub(super) fn open_work(&self) -> OpenWork {
        let mut open = OpenWork::default();
        self.flights.lock().iter().for_each(|(_, (work, _))| count(&mut open, *work));
        open
    }

    /// An idle tunnel outlasts expiry, since a renewal may follow and each request in it is checked.
    pub(super) fn cut(&self, total: &mut OpenWork) {
        for (_, (work, stop)) in self.flights.lock().iter() {
            if *work != Work::Tunnel || self.is_dead() {
                stop.abort();
                count(total, *work);
            }
        }
    }
}

fn count(open: &mut OpenWork, work: Work) {
    match work {
        Work::Call => open.calls += 1,
        Work::Hold => open.holds += 1,
        Work::Stream => open.streams += 1,
        Work::Tunnel => open.tunnels += 1,
        Work::Watch => {}
    }
}

impl Flight {
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Moves on to other work, perhaps stopped in another way. Fails if the token has died meanwhile.
    pub fn turn_to(&self, work: Work, stop: Option<AbortHandle>) -> Refused<()> {
        let mut flights = self.node.flights.lock();
        self.node.check_alive()?;
        if let Some(flight) = flights.get_mut(self.slot) {
            flight.0 = work;
            if let Some(stop) = stop {
                flight.1 = stop;
            }
        }
        Ok(())
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.node.flights.lock().try_remove(self.slot);
    }
}
