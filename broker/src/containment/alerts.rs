//! Telling people of detections, without flooding them: repeats are added to the alert that is open, and
//! are summed up in one more message when its quiet period ends.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use keyleash_policy::{Detection, Response};
use keyleash_sdk::{Alert, User};
use parking_lot::Mutex;
use serde_json::json;

use super::detect::Finding;
use super::{OVERSEERS, is_drill};
use crate::broker::Broker;
use crate::identities::require_any;
use crate::random;
use crate::refusal::Refused;
use crate::store::{Record, Store, Table};

const ALERTS_KEPT: usize = 1000;
const MOST_DETAILS: usize = 50;
const LONGEST_DETAIL: usize = 300;
/// New work brings several first uses at once, and they make one message.
const GATHER_FIRST_USES: Duration = Duration::from_secs(30);

/// Alerts with the same detection, response and agent are counted as one.
type Topic = (Detection, Response, Option<String>);

pub struct Alerts {
    kept: Table<Alert>,
    open: Mutex<HashMap<Topic, Open>>,
}

struct Open {
    alert: Alert,
    /// How long after the first occurrence the first message goes.
    gather: Duration,
    /// The count as the table has it, and as the channels were last told it.
    kept: u64,
    told: u64,
}

impl Record for Alert {
    const TABLE: &'static str = "alerts";
}

impl Alerts {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { kept: Table::open(store)?, open: Mutex::default() })
    }

    fn keep(&self, open: &mut Open) {
        if std::mem::replace(&mut open.kept, open.alert.count) == open.alert.count {
            return;
        }
        let mut kept = self.kept.write();
        kept.put(&open.alert.id, open.alert.clone());
        if let Some(oldest) = kept.keys().next().filter(|_| kept.len() > ALERTS_KEPT).cloned() {
            kept.remove(&oldest);
        }
    }
}

impl Broker {
    /// The latest first.
    pub fn list_alerts(&self, user: &User) -> Refused<Vec<Alert>> {
        require_any(user, OVERSEERS)?;
        let Alerts { kept, open } = &self.containment.alerts;
        let mut all: BTreeMap<_, _> = kept.read().clone();
        all.extend(open.lock().values().map(|open| (open.alert.id.clone(), open.alert.clone())));
        let mut all: Vec<_> = all.into_values().collect();
        all.sort_by_key(|alert| std::cmp::Reverse(alert.last));
        Ok(all)
    }

    pub(super) fn raise_alert(&self, Finding { detection, subject, detail }: &Finding<'_>, action: Response) {
        let (config, now, alerts) = (self.config(), Timestamp::now(), &self.containment.alerts);
        let detail: String =
            config.keyring.scrubber().mask_text(detail).chars().take(LONGEST_DETAIL).collect();
        let record = |alert_id: Option<&str>| {
            let detail = format!("{detection}: {detail}");
            let details =
                json!({ "detection": detection, "action": action, "alert_id": alert_id, "detail": detail });
            self.audit.try_record(subject, &details).ok();
        };
        if is_drill(subject.task_id) {
            return record(None);
        }
        let (agent, mut all) = (subject.agent.map(str::to_owned), alerts.open.lock());
        let key = (*detection, action, agent.clone());
        let open = all.entry(key.clone()).or_insert_with(|| Open {
            alert: Alert {
                id: random::id("alr"),
                detection: detection.to_string(),
                title: detection.title().to_owned(),
                owner: subject.agent.and_then(|name| Some(config.policy.agent(name)?.owner.clone())),
                agent,
                task_id: None,
                action: action.to_string(),
                details: Vec::new(),
                count: 0,
                first: now,
                last: now,
            },
            gather: if (*detection, action) == (Detection::FirstUse, Response::Alert) {
                GATHER_FIRST_USES
            } else {
                Duration::ZERO
            },
            kept: 0,
            told: 0,
        });
        let alert = &mut open.alert;
        (alert.count, alert.last, alert.task_id) = (alert.count + 1, now, subject.task_id.map(str::to_owned));
        let is_news = alert.details.len() < MOST_DETAILS && !alert.details.contains(&detail);
        if is_news || matches!(detection, Detection::FirstUse | Detection::Canary) {
            record(Some(&alert.id));
        }
        if is_news {
            alert.details.push(detail);
        }
        if alert.count == 1 {
            alerts.keep(open);
            if open.gather.is_zero() {
                self.tell(open);
            }
        }
        // No agent can cause these at will, so each is told.
        if key.2.is_none() {
            all.remove(&key);
        }
    }

    pub(super) fn tend_alerts(&self, now: Timestamp) {
        let (alerts, quiet) = (&self.containment.alerts, self.config().policy.detections().quiet);
        alerts.open.lock().retain(|_, open| {
            alerts.keep(open);
            let age = Duration::try_from(now.duration_since(open.alert.first)).unwrap_or_default();
            if open.told < open.alert.count && (age >= quiet || (open.told == 0 && age >= open.gather)) {
                self.tell(open);
            }
            age < quiet
        });
    }

    fn tell(&self, open: &mut Open) {
        open.told = open.alert.count;
        self.notifier
            .alert(&open.alert, self.config().policy.detections().channels(open.alert.owner.as_deref()));
    }
}
