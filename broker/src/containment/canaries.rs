//! Values that open nothing, planted where only a straying agent would pick them up.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use keyleash_sdk::{AddCanary, Canary, Code, User};
use parking_lot::Mutex;
use serde_json::json;

use super::OVERSEERS;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::identities::{check_name, require_any};
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;
use crate::store::{Record, Store, Table};

const MOST_CANARIES: usize = 1000;
const LONGEST_PREFIX: usize = 64;
const LONGEST_NOTE: usize = 1000;
/// Either half of a canary's random part gives it away. So a stream need hold nothing back: it is cut
/// before even half of the value has left.
const HALF: usize = 24;
/// A half is shorter than this in any spelling.
pub(super) const LONGEST_SIGN: usize = 2 * HALF;

pub struct Canaries {
    /// By name.
    table: Table<Canary>,
    tripwire: ArcSwapOption<Tripwire>,
    arming: Mutex<()>,
}

/// Finds canaries: plain, in either case, and in base64.
pub struct Tripwire {
    any: Scrubber,
    each: Vec<(Canary, Scrubber)>,
}

impl Record for Canary {
    const TABLE: &'static str = "canaries";
}

impl Canaries {
    pub fn load(store: &Store) -> anyhow::Result<Arc<Self>> {
        let this = Arc::new(Self {
            table: Table::open(store)?,
            tripwire: ArcSwapOption::empty(),
            arming: Mutex::new(()),
        });
        let shared = this.clone();
        this.table.after_change(move || shared.arm());
        this.arm();
        Ok(this)
    }

    /// None while there is no canary.
    pub fn tripwire(&self) -> arc_swap::Guard<Option<Arc<Tripwire>>> {
        self.tripwire.load()
    }

    /// Brings the tripwire in line with the table.
    fn arm(&self) {
        let (_one_at_a_time, rows, old) = (self.arming.lock(), self.table.read(), self.tripwire.load());
        let armed = old.iter().flat_map(|old| &old.each).map(|(canary, _)| &canary.value);
        if armed.eq(rows.values().map(|canary| &canary.value)) {
            return;
        }
        let search = |signs: Vec<Vec<u8>>| Scrubber::new(signs.iter().map(Vec::as_slice));
        let tripwire = Tripwire {
            any: search(rows.values().flat_map(signs).collect()),
            each: rows.values().map(|canary| (canary.clone(), search(signs(canary)))).collect(),
        };
        self.tripwire.store((!rows.is_empty()).then(|| Arc::new(tripwire)));
    }
}

fn signs(canary: &Canary) -> Vec<Vec<u8>> {
    let halves = canary.value.as_bytes().rchunks(HALF).take(2);
    halves.flat_map(|half| [half.to_vec(), half.to_ascii_uppercase()]).collect()
}

impl Tripwire {
    pub fn find(&self, text: &[u8]) -> Option<&Canary> {
        if text.len() < HALF || !self.any.holds(text) {
            return None;
        }
        self.each.iter().find(|(_, own)| own.holds(text)).map(|(canary, _)| canary)
    }
}

impl Broker {
    pub fn list_canaries(&self, user: &User) -> Refused<Vec<Canary>> {
        require_any(user, OVERSEERS)?;
        Ok(self.containment.canaries.table.read().values().cloned().collect())
    }

    pub async fn add_canary(&self, user: &User, wanted: &AddCanary) -> Refused<Canary> {
        require_any(user, OVERSEERS)?;
        self.writable()?;
        let (canary, canaries) = (make(user, wanted)?, &self.containment.canaries);
        {
            let mut rows = canaries.table.write();
            if rows.contains_key(&canary.name) {
                return Err(Refusal::new(
                    Code::Conflict,
                    format!("there is a canary `{}` already", canary.name),
                ));
            }
            if rows.len() >= MOST_CANARIES {
                return Err(Refusal::over_limit("canaries", MOST_CANARIES).next_step("remove one first"));
            }
            rows.put(&canary.name, canary.clone());
        }
        self.canaries_changed("canary_add", user, canary).await
    }

    pub async fn remove_canary(&self, user: &User, name: &str) -> Refused<Canary> {
        require_any(user, OVERSEERS)?;
        self.writable()?;
        let removed = self.containment.canaries.table.write().remove(name);
        self.canaries_changed(
            "canary_remove",
            user,
            removed.ok_or_else(|| Refusal::not_found("canary", name))?,
        )
        .await
    }

    async fn canaries_changed(&self, kind: &str, user: &User, canary: Canary) -> Refused<Canary> {
        self.containment.canaries.arm();
        self.audit.record(&Subject::new(kind).user(&user.name), &json!({ "name": canary.name }));
        self.flush().await.map(|()| canary)
    }
}

/// Nothing in the value marks it as a canary, or an agent could steer round it.
fn make(user: &User, AddCanary { name, prefix, note }: &AddCanary) -> Refused<Canary> {
    let name = name.clone().unwrap_or_else(|| format!("canary-{}", hex::encode(random::bytes::<4>())));
    check_name("canary", &name)?;
    let prefix = prefix.as_deref().unwrap_or_default();
    if prefix.len() > LONGEST_PREFIX || !prefix.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Refusal::invalid(format!(
            "a prefix has at most {LONGEST_PREFIX} ASCII characters, and no space"
        )));
    }
    if note.as_ref().is_some_and(|note| note.len() > LONGEST_NOTE) {
        return Err(Refusal::invalid(format!("a note has at most {LONGEST_NOTE} bytes")));
    }
    let value = format!("{prefix}{}", hex::encode(random::bytes::<HALF>()));
    Ok(Canary { name, value, note: note.clone(), by: user.name.clone(), created: Timestamp::now() })
}
