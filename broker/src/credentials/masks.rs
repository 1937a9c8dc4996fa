//! One scrubber for every secret and derived token that this gateway knows.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::Secret;
use crate::scrub::Scrubber;

/// A shorter secret is masked only in its own service's replies: elsewhere it is likelier an ordinary word.
const UNMISTAKABLE_BYTES: usize = 12;
/// A new token rebuilds the tables of its group alone.
const GROUP_SIZE: usize = 32;
/// A token may work a little past its stated end.
const AFTERLIFE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Masks {
    all: ArcSwap<Scrubber>,
    parts: Mutex<Parts>,
}

#[derive(Default)]
struct Parts {
    secrets: Scrubber,
    derived: Vec<Group>,
}

#[derive(Default)]
struct Group {
    values: Vec<Secret>,
    until: Timestamp,
    scrubber: Scrubber,
}

impl Masks {
    pub(super) fn scrubber(&self) -> Arc<Scrubber> {
        self.all.load_full()
    }

    pub(super) fn set_secrets<'a>(&self, secrets: impl Iterator<Item = &'a [u8]>) {
        let secrets = Scrubber::new(secrets.filter(|secret| is_unmistakable(secret)));
        let mut parts = self.parts.lock();
        parts.secrets = secrets;
        self.publish(&parts);
    }

    pub(super) fn add_derived(&self, value: &[u8], life: Duration) {
        if !is_unmistakable(value) {
            return;
        }
        let (mut parts, now) = (self.parts.lock(), Timestamp::now());
        let until = now.checked_add(life.saturating_add(AFTERLIFE)).unwrap_or(Timestamp::MAX);
        let groups = &mut parts.derived;
        groups.retain(|group| group.until > now);
        if let Some(group) = groups.iter_mut().find(|group| group.values.iter().any(|known| **known == value))
        {
            group.until = group.until.max(until);
        } else {
            let mut group = groups.pop_if(|group| group.values.len() < GROUP_SIZE).unwrap_or_default();
            group.values.push(value.to_vec().into());
            group.until = group.until.max(until);
            group.scrubber = Scrubber::new(group.values.iter().map(|value| value.as_slice()));
            groups.push(group);
        }
        self.publish(&parts);
    }

    fn publish(&self, parts: &Parts) {
        self.all.store(
            parts.derived.iter().fold(parts.secrets.clone(), |all, group| all.and(&group.scrubber)).into(),
        );
    }
}

pub fn is_unmistakable(secret: &[u8]) -> bool {
    secret.len() >= UNMISTAKABLE_BYTES
}
