//! `expires`, on agents and grants. The policy has no clock, so its holder tells it the time.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{SignedDuration, Timestamp};

use crate::{Agent, Denial, Policy, Rule};

const WARNING_TIME: SignedDuration = SignedDuration::from_hours(14 * 24);

/// The latest Unix second that a policy has been told of, shared by all of it that can expire.
#[derive(Debug, Default)]
pub(crate) struct Present(AtomicI64);

impl Present {
    fn is_past(&self, expires: Option<Timestamp>) -> bool {
        expires.is_some_and(|time| time.as_second() <= self.0.load(Ordering::Relaxed))
    }
}

impl Policy {
    /// From here on, whatever has expired by `now` denies.
    pub fn expire(&self, now: Timestamp) {
        if self.present.0.load(Ordering::Relaxed) < now.as_second() {
            self.present.0.fetch_max(now.as_second(), Ordering::Relaxed);
        }
    }

    /// Whether anything in it has an `expires`.
    pub fn can_expire(&self) -> bool {
        self.can_expire
    }

    /// What has expired, or will within two weeks.
    pub fn expiry_warnings(&self, now: Timestamp) -> Vec<String> {
        let dated = self.agents.iter().flat_map(|agent| {
            let rules =
                agent.rules().iter().filter_map(|rule| Some((format!("`{}`", rule.name), rule.expires?)));
            agent.expires.map(|time| (format!("the agent `{}`", agent.name), time)).into_iter().chain(rules)
        });
        let warning = |(what, time): (String, Timestamp)| match time.duration_since(now) {
            left if left <= SignedDuration::ZERO => Some(format!("{what} expired at {time}, and denies")),
            left if left <= WARNING_TIME => Some(format!("{what} expires at {time}")),
            _ => None,
        };
        dated.filter_map(warning).collect()
    }
}

impl Agent {
    pub fn check_current(&self) -> Result<(), Denial> {
        match self.expires {
            Some(time) if self.rules.present.is_past(self.expires) => Err(self
                .expired(format!("the agent {}", self.name), time)
                .by(&format!("agents.{}.expires", self.name))),
            _ => Ok(()),
        }
    }

    pub(crate) fn refuse_lapsed(&self, rule: &Rule) -> Denial {
        self.expired(format!("the grant {}", rule.grant), rule.expires.unwrap_or_default()).by(&rule.name)
    }

    fn expired(&self, what: String, time: Timestamp) -> Denial {
        let next_step = format!("Ask {}, who owns this agent, to extend it.", self.owner);
        Denial::not_granted(format!("{what} expired at {time}"), next_step)
    }
}

impl crate::agent::Rules {
    pub(crate) fn has_lapsed(&self, rule: &Rule) -> bool {
        self.present.is_past(rule.expires)
    }
}
