//! The cluster as a store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::row::Row;
use super::{Cluster, LEASE, LEASE_IN_REDIS_MS};
use crate::store::{Backend, Change, Counter, Reach, Reservation, Wanted};

impl Backend for Arc<Cluster> {
    fn load(&mut self, table: &str) -> anyhow::Result<Vec<(String, String)>> {
        Ok(self
            .mirror
            .lock()
            .records(&format!("{table}/"))?
            .into_iter()
            .map(|plain| (plain.id, plain.value))
            .collect())
    }

    /// The mirror comes first, so that what Redis does not get now it gets with the next merge.
    fn apply(&mut self, changes: &[Change]) -> anyhow::Result<Reach> {
        let row =
            |change: &Change| Row { key: change.key(), version: change.version, value: change.value.clone() };
        let rows: Vec<Row> = changes.iter().map(row).collect();
        let written = self.mirror.lock().write(&rows);
        // Even with this node's disk full, a kill must reach the others.
        let shared = self.push(&rows).and_then(|seq| self.await_others(seq));
        if let Err(error) = &shared
            && self.epoch.lock().take().is_some()
        {
            tracing::warn!("a change did not reach {}: {error:#}", self.address);
        }
        written.map(|()| if shared.is_ok() { Reach::Everywhere } else { Reach::ThisNode })
    }

    fn reserve(&mut self, wanted: &[Wanted]) -> anyhow::Result<Vec<Reservation>> {
        let arguments = wanted.iter().map(|Wanted { counter, least, most, limit }| {
            (&counter.owner, &counter.name, counter.expires, least, most, limit)
        });
        let reserved: Vec<(u64, u64)> = self.call("reserve", arguments.collect::<Vec<_>>())?;
        Ok(reserved.into_iter().map(|(granted, total)| Reservation { granted, total }).collect())
    }

    fn give_back(&mut self, unused: &[(Arc<Counter>, u64)]) -> anyhow::Result<()> {
        self.call(
            "give_back",
            unused
                .iter()
                .map(|(counter, amount)| (&counter.owner, &counter.name, amount))
                .collect::<Vec<_>>(),
        )
    }

    fn forget_counters(&mut self, owners: &[String]) -> anyhow::Result<()> {
        self.call("forget_counters", owners)
    }
}

impl Cluster {
    fn await_others(&self, seq: u64) -> anyhow::Result<()> {
        let (started, mut pause) = (Instant::now(), Duration::from_micros(200));
        while !self.call::<bool>("reached", (seq, &self.node, LEASE_IN_REDIS_MS))? {
            anyhow::ensure!(
                started.elapsed() < 5 * LEASE,
                "another node keeps its lease, but does not catch up"
            );
            std::thread::sleep(pause);
            pause = pause.mul_f32(1.3).min(Duration::from_millis(20));
        }
        Ok(())
    }
}
