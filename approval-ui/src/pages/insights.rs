//! Traffic over time, and what approvals cost the people who give them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use axum::Extension;
use axum::extract::{Query, State};
use jiff::{SignedDuration, Timestamp};
use keyleash_sdk::{Activity, ChannelStatus};
use serde::Deserialize;

use crate::guard::Viewer;
use crate::reply::{Page, Section};
use crate::routes::Broker;
use crate::{Verdict, filters};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Fewer approvals than this say little about a rule.
const TUNING_SAMPLE: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Period {
    Hour,
    #[default]
    Day,
    Week,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    period: Period,
}

#[derive(Template)]
#[template(path = "insights.html")]
struct Insights<'a> {
    period: Period,
    step: &'a str,
    since: Timestamp,
    charts: [Chart; 3],
    loads: Vec<Load<'a>>,
    candidates: Vec<Candidate<'a>>,
    channels: Vec<ChannelStatus>,
}

struct Chart {
    name: &'static str,
    total: u64,
    peak: u64,
    bars: Vec<Bar>,
}

struct Bar {
    start: Timestamp,
    count: u64,
    /// Of the peak, and never so little that it cannot be seen.
    percent: u64,
}

struct Load<'a> {
    user: &'a str,
    answers: usize,
    median: String,
    percent_approved: usize,
}

struct Candidate<'a> {
    agent: &'a str,
    rule: &'a str,
    approvals: usize,
}

pub async fn page(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(Wanted { period }): Query<Wanted>,
) -> Page {
    let (length, minutes, step) = match period {
        Period::Hour => (SignedDuration::from_hours(1), 1, "a minute"),
        Period::Day => (DAY, 30, "half an hour"),
        Period::Week => (WEEK, 180, "three hours"),
    };
    let now = Timestamp::now();
    let (activity, verdicts) = tokio::try_join!(
        broker.activity(now - length, SignedDuration::from_mins(minutes)),
        broker.verdicts(),
    )?;
    let view = Insights {
        period,
        step,
        since: activity.first().map_or(now, |first| first.start),
        charts: [
            Chart::new("Calls", &activity, |stretch| stretch.calls),
            Chart::new("Refusals", &activity, |stretch| stretch.refusals),
            Chart::new("Approvals asked for", &activity, |stretch| stretch.approvals),
        ],
        loads: loads(&verdicts, now - DAY),
        candidates: candidates(&verdicts),
        channels: broker.channels(),
    };
    viewer.page(&broker, Some(Section::INSIGHTS), "Insights", view)
}

impl Chart {
    fn new(name: &'static str, activity: &[Activity], count: fn(&Activity) -> u64) -> Self {
        let peak = activity.iter().map(count).max().unwrap_or(0);
        let bar = |stretch: &Activity| {
            let count = count(stretch);
            Bar {
                start: stretch.start,
                count,
                percent: if count == 0 { 0 } else { (count * 100 / peak).max(3) },
            }
        };
        Self { name, total: activity.iter().map(count).sum(), peak, bars: activity.iter().map(bar).collect() }
    }
}

fn loads(verdicts: &[Verdict], since: Timestamp) -> Vec<Load<'_>> {
    let mut by_user: BTreeMap<&str, Vec<&Verdict>> = BTreeMap::new();
    for verdict in verdicts.iter().filter(|verdict| verdict.time >= since) {
        by_user.entry(&verdict.user).or_default().push(verdict);
    }
    let mut loads = Vec::new();
    for (user, mut own) in by_user {
        own.sort_by_key(|verdict| verdict.waited);
        let waited = |index: usize| own.get(index).map_or(SignedDuration::ZERO, |verdict| verdict.waited);
        let median = match ((waited((own.len() - 1) / 2) + waited(own.len() / 2)) / 2).as_secs() {
            ..1 => "under 1 s".into(),
            seconds @ ..60 => format!("{seconds} s"),
            seconds => format!("{} min {} s", seconds / 60, seconds % 60),
        };
        let approved = own.iter().filter(|verdict| verdict.approved).count();
        loads.push(Load { user, answers: own.len(), median, percent_approved: approved * 100 / own.len() });
    }
    loads.sort_by_key(|load| Reverse(load.answers));
    loads
}

/// The rules that people were often asked about and never said no to.
fn candidates(verdicts: &[Verdict]) -> Vec<Candidate<'_>> {
    let mut by_rule: BTreeMap<(&str, &str), Vec<bool>> = BTreeMap::new();
    for verdict in verdicts {
        by_rule.entry((&verdict.agent, &verdict.rule)).or_default().push(verdict.approved);
    }
    by_rule.retain(|_, answers| answers.len() >= TUNING_SAMPLE && !answers.contains(&false));
    let mut found: Vec<_> = by_rule
        .into_iter()
        .map(|((agent, rule), all)| Candidate { agent, rule, approvals: all.len() })
        .collect();
    found.sort_by_key(|candidate| Reverse(candidate.approvals));
    found
}

#[cfg(test)]
#[path = "insights_tests.rs"]
mod tests;
