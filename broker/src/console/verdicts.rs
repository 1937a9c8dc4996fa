//! A week of people's answers. They lie thinly spread through the audit log, so it is read once and then
//! followed.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use keyleash_approval_ui::Verdict;
use keyleash_sdk::AuditQuery;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::audit::Audit;
use crate::broker::Broker;
use crate::refusal::Refused;

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
const CATCH_UP_EVERY: Duration = Duration::from_secs(60);
const KINDS: [(&str, bool); 2] = [("approve", true), ("reject", false)];

#[derive(Default)]
pub struct Verdicts(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// One for each of [`KINDS`].
    cursors: [Option<u64>; 2],
    verdicts: Vec<Verdict>,
}

#[derive(Deserialize)]
struct Answered {
    time: Timestamp,
    user: String,
    agent: String,
    rule: String,
    waited_ms: i64,
}

impl Verdicts {
    pub async fn of_last_week(&self, audit: &Audit) -> Refused<Vec<Verdict>> {
        let mut seen = self.0.lock().await;
        seen.catch_up(audit).await?;
        Ok(seen.verdicts.clone())
    }
}

/// Keeps the backlog short, so that no page has to wait for it.
pub async fn follow_verdicts(broker: Arc<Broker>) {
    loop {
        // The next page that needs them shows the error.
        broker.verdicts.0.lock().await.catch_up(&broker.audit).await.ok();
        tokio::time::sleep(CATCH_UP_EVERY).await;
    }
}

impl Seen {
    async fn catch_up(&mut self, audit: &Audit) -> Refused<()> {
        let since = Timestamp::now() - WEEK;
        self.verdicts.retain(|verdict| verdict.time >= since);
        for ((kind, approved), cursor) in KINDS.into_iter().zip(&mut self.cursors) {
            let query =
                AuditQuery { kind: Some(kind.to_owned()), limit: Some(1000), ..AuditQuery::default() };
            loop {
                let since = cursor.is_none().then_some(since);
                let page = audit.query(&AuditQuery { cursor: *cursor, since, ..query.clone() }).await?;
                let answers =
                    page.records.iter().filter_map(|record| serde_json::from_str(record.get()).ok());
                self.verdicts.extend(answers.map(|Answered { time, user, agent, rule, waited_ms }| {
                    Verdict {
                        user,
                        agent,
                        rule,
                        approved,
                        time,
                        waited: SignedDuration::from_millis(waited_ms),
                    }
                }));
                *cursor = Some(page.next);
                if page.complete {
                    break;
                }
            }
        }
        Ok(())
    }
}
