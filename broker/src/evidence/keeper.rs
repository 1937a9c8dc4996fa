//! The log's upkeep while a gateway runs: shipping to the collector, and retention.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use keyleash_policy::settings::Retention;

use super::collector::{self, Shipper};
use crate::broker::Broker;
use crate::refusal::Refused;

const TICK: Duration = Duration::from_millis(500);
const LAST_SHIPMENT: Duration = Duration::from_secs(3);
const LONGEST_BETWEEN_PRUNINGS: Duration = Duration::from_secs(3600);

/// Ends once a stop has begun.
pub async fn keep(broker: Arc<Broker>) {
    let ship = async {
        let mut shipper = Shipper::default();
        loop {
            let pause = shipper.ship(&broker).await;
            tokio::time::sleep(pause.max(TICK)).await;
        }
    };
    let prune = async {
        let mut last: Option<Instant> = None;
        loop {
            if let Some(Retention(time)) = broker.config().policy.audit().retention
                && last.is_none_or(|last| last.elapsed() > (time / 10).min(LONGEST_BETWEEN_PRUNINGS))
            {
                if let Err(error) = prune(&broker, time).await {
                    tracing::error!("old records are not being pruned: {error}");
                }
                last = Some(Instant::now());
            }
            tokio::time::sleep(TICK).await;
        }
    };
    broker.shutdown.unless_begun(async { tokio::join!(ship, prune) }).await.ok();
}

/// What does not get through waits for the next start.
pub async fn ship_last(broker: &Broker) {
    tokio::time::timeout(LAST_SHIPMENT, collector::catch_up(broker)).await.ok();
}

/// What the collector has yet to acknowledge stays, however old.
async fn prune(broker: &Broker, retention: Duration) -> Refused<()> {
    let most = match &broker.config().policy.audit().collector {
        Some(collector) => broker.audit.shipped(collector::destination(collector, &broker.home)).await?,
        None => u64::MAX,
    };
    broker.audit.prune(Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::MIN), most).await
}
