//! One node at a time, for a step that must see all that came before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Cluster, blocking, not_current};
use crate::random;
use crate::refusal::Refused;
use crate::store::Store;

const POLL: Duration = Duration::from_millis(3);
const RELEASE_PAUSE: Duration = Duration::from_millis(200);

/// With the embedded store it holds nothing: there the lock in memory is all that it takes.
#[must_use]
pub struct Turn(Option<Held>);

struct Held {
    store: Store,
    cluster: Arc<Cluster>,
    name: String,
    holder: String,
    longest: Duration,
}

impl Store {
    /// `longest` is how long the others wait for a holder that has died.
    pub async fn turn(&self, name: &str, longest: Duration) -> Refused<Turn> {
        let Some(cluster) = self.cluster() else { return Ok(Turn(None)) };
        let (started, holder) = (Instant::now(), random::id("turn"));
        let request = (name.to_owned(), holder.clone(), longest.as_millis() as u64);
        // Made first, so that a caller who leaves in the middle gives the lock back.
        let turn = Turn(Some(Held {
            store: self.clone(),
            cluster: cluster.clone(),
            name: name.to_owned(),
            holder,
            longest,
        }));
        while started.elapsed() < 2 * longest {
            cluster.check_current()?;
            let request = request.clone();
            if blocking(cluster, move |cluster| cluster.take_lock(request)).await? {
                // Under a lease, this node has all that the last holder committed.
                return cluster.check_current().map(|()| turn);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(not_current())
    }
}

impl Cluster {
    fn take_lock(&self, request: (String, String, u64)) -> anyhow::Result<bool> {
        let is_taken: bool = self.call("lock", request)?;
        if is_taken {
            self.catch_up()?;
        }
        Ok(is_taken)
    }
}

impl Turn {
    /// Succeeds only if the step's changes have reached every node, and nobody else had a turn meanwhile.
    pub async fn finish(mut self) -> Refused<()> {
        let Some(held) = self.0.take() else { return Ok(()) };
        tokio::spawn(held.release()).await.unwrap_or_else(|_| Err(not_current()))
    }
}

impl Held {
    async fn release(self) -> Refused<()> {
        let unlocked = self.unlock().await;
        if unlocked.is_err() {
            tokio::spawn(self.unlock_once_back());
        }
        if unlocked? { Ok(()) } else { Err(not_current()) }
    }

    /// So that a short outage does not make the others wait for as long as they would for the dead.
    async fn unlock_once_back(self) {
        let started = Instant::now();
        while started.elapsed() < self.longest {
            tokio::time::sleep(RELEASE_PAUSE).await;
            if self.cluster.check_current().is_ok() && self.unlock().await.is_ok() {
                return;
            }
        }
    }

    /// Tells whether the turn was still this holder's.
    async fn unlock(&self) -> Refused<bool> {
        self.store.flush().durable().await?;
        let request = (self.name.clone(), self.holder.clone());
        blocking(&self.cluster, |cluster| cluster.call("unlock", request)).await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let (Some(held), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(held.release());
        }
    }
}
