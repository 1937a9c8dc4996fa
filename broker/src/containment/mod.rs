//! Limits that stop a runaway agent by themselves: freezes, data classes, canaries and detections.

mod alerts;
mod canaries;
mod classes;
mod detect;
mod first_use;
mod frames;
mod freezes;
mod inbound;
mod lookout;
mod routes;
mod socket;
mod tally;
mod usage;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use jiff::Timestamp;
use keyleash_sdk::{Role, is_probe};

use self::alerts::Alerts;
use self::canaries::Canaries;
use self::classes::DataRead;
use self::detect::Occurrences;
use self::first_use::FirstUses;
use self::freezes::Freezes;
pub use self::inbound::Inbound;
pub use self::lookout::Lookout;
pub use self::routes::routes;
pub use self::tally::{Bill, ModelTokens, Tally};
use crate::broker::Broker;
use crate::store::Store;

const TICK: Duration = Duration::from_secs(1);
const OVERSEERS: &[Role] = &[Role::Security, Role::Admin];

pub struct Containment {
    pub data_read: DataRead,
    freezes: Freezes,
    canaries: Arc<Canaries>,
    first_uses: FirstUses,
    occurrences: Occurrences,
    alerts: Alerts,
    /// Set once the gateway serves, so that a detection can see a kill through.
    broker: OnceLock<Weak<Broker>>,
}

impl Containment {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self {
            data_read: DataRead::load(store)?,
            freezes: Freezes::load(store)?,
            canaries: Canaries::load(store)?,
            first_uses: FirstUses::load(store)?,
            occurrences: Occurrences::load(store)?,
            alerts: Alerts::load(store)?,
            broker: OnceLock::new(),
        })
    }
}

/// Keeps up with the clock for as long as the gateway serves.
pub fn start(broker: &Arc<Broker>) {
    broker.containment.broker.get_or_init(|| Arc::downgrade(broker));
    broker.detect_policy_change(None);
    let broker = broker.clone();
    tokio::spawn(async move {
        loop {
            let now = Timestamp::now();
            broker.containment.data_read.tidy(now);
            broker.enforce_freezes(now);
            broker.tend_alerts(now);
            tokio::time::sleep(TICK).await;
        }
    });
}

/// The release gate's own tasks page nobody, and leave no mark on their agent.
fn is_drill(task_id: Option<&str>) -> bool {
    task_id.is_some_and(is_probe)
}
