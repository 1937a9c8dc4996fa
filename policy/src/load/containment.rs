//! Compiles budgets, sums, clearances, windows and detections.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use toml::Value;

use super::Report;
use super::agent::check_grant;
use crate::budget::Sum;
use crate::expression::Expression;
use crate::problem::Fault;
use crate::settings::{BudgetTable, Bytes, DetectionTable, DetectionsTable, Period, SumTable, WindowTable};
use crate::spanned::Spanned;
use crate::window::Schedule;
use crate::{Agent, Budget, Detection, Detections, Grant, Measure, Policy, Window};

const LARGEST_THRESHOLD: usize = 10_000;

pub(super) fn sum(policy: &Policy, name: &Spanned<String>, table: SumTable, report: &mut Report<'_>) -> Sum {
    if policy.measure(name.get_ref()).is_some() {
        report.error(
            name,
            Fault::new(format!("`{name}` is a built-in budget")).help("give the sum another name"),
        );
    }
    if table.is_empty() {
        let fault = Fault::new(format!("the sum `{name}` counts nothing"));
        report.error(name, fault.help("add a line such as \"billing:refunds.create\" = \"body.amount\""));
    }
    let term = |(text, amount): (Spanned<String>, Spanned<String>)| {
        let grant: Grant = report.check(&text, text.get_ref().parse().map_err(Fault::new))?;
        check_grant(policy, &text, &grant, false, report);
        Some((grant, report.check(&amount, Expression::parse(amount.get_ref()))?))
    };
    Sum { terms: table.into_iter().filter_map(term).collect(), name: report.name(name) }
}

pub(super) fn budget(policy: &Policy, table: BudgetTable, report: &mut Report<'_>) -> Budget {
    let limit = |name: &str, value: Value| {
        let unknown = || {
            Fault::new(format!("unknown key `{name}`")).nearest(name, policy.measures().map(|(name, _)| name))
        };
        let limit = match (policy.measure(name).ok_or_else(unknown)?, value) {
            (Measure::BytesIn | Measure::BytesOut, Value::String(size)) => {
                Some(Bytes::try_from(size).map_err(Fault::new)?.0)
            }
            (_, value) => value.as_integer().and_then(|number| u64::try_from(number).ok()),
        };
        limit.filter(|limit| *limit <= Budget::LARGEST).ok_or_else(|| {
            Fault::new(format!("`{name}` must be a whole number from 0 to {}", Budget::LARGEST))
        })
    };
    let line = |(name, value): (Spanned<String>, Value)| {
        Some((name.get_ref().clone(), report.check(&name, limit(name.get_ref(), value))?))
    };
    Budget(table.into_iter().filter_map(line).collect())
}

/// Environments and data classes, in lower case, sorted and without repeats.
pub(super) fn labels(names: &[Spanned<String>], report: &mut Report<'_>) -> Vec<String> {
    let labels: BTreeSet<_> = names.iter().map(|name| report.name(name).to_ascii_lowercase()).collect();
    labels.into_iter().collect()
}

/// A grant that its agent is not cleared for could never be used.
pub(super) fn check_clearance(
    policy: &Policy,
    name: &Spanned<String>,
    agent: &Agent,
    report: &mut Report<'_>,
) {
    let granted: BTreeSet<_> = agent.permits().map(|rule| rule.grant.service()).collect();
    for service in granted.into_iter().filter_map(|service| policy.service(service)) {
        if let Err(denial) = agent.check_cleared(service) {
            let fault = Fault::new(format!("{denial}, so its grants there deny"));
            report.warn(name, fault.help(format!("list it in {}", denial.rule)));
        }
    }
}

pub(super) fn window(
    policy: &Policy,
    name: &Spanned<String>,
    table: WindowTable,
    report: &mut Report<'_>,
) -> Option<Window> {
    let mut list = |what: &str, names: Option<Vec<Spanned<String>>>, known: BTreeSet<&str>| {
        if names.as_ref()?.is_empty() {
            report.error(
                name,
                Fault::new(format!("the window `{name}` lists no {what}"))
                    .help("leave the key out to cover all"),
            );
        }
        Some(
            names?
                .iter()
                .filter_map(|given| report.check(given, one_of(what, given.get_ref(), &known)))
                .collect(),
        )
    };
    let agents = list("agent", table.agents, policy.agents.iter().map(|agent| agent.name.as_str()).collect());
    let services = list(
        "service",
        table.services,
        policy.services.iter().map(|service| service.name.as_str()).collect(),
    );
    let lower = |name: Spanned<String>| Spanned::new(name.span(), name.get_ref().to_ascii_lowercase());
    let environments = list(
        "environment",
        table.environments.map(|names| names.into_iter().map(lower).collect()),
        policy.services.iter().filter_map(|service| service.environment.as_deref()).collect(),
    );
    let zone = match &table.zone {
        Some(zone) => {
            let unknown = |_| {
                Fault::new(format!("this system knows no time zone `{zone}`"))
                    .help("write one such as Europe/London; it needs tzdata")
            };
            report.check(zone, TimeZone::get(zone.get_ref()).map_err(unknown))?
        }
        None => TimeZone::UTC,
    };
    let schedule = report.check(name, Schedule::parse(&table.from, &table.until, zone))?;
    Some(Window { name: report.name(name), agents, services, environments, reason: table.reason, schedule })
}

pub(super) fn detections(policy: &Policy, table: DetectionsTable, report: &mut Report<'_>) -> Detections {
    let mut detections = Detections::default();
    for (key, value) in table {
        report.check(&key, set(&mut detections, policy, key.get_ref(), value));
    }
    detections
}

fn set(detections: &mut Detections, policy: &Policy, key: &str, value: Value) -> Result<(), Fault> {
    let known: BTreeSet<_> = policy.channels.iter().map(|channel| channel.name.as_str()).collect();
    let channels = |value| {
        read::<Vec<String>>(value)?
            .iter()
            .map(|name| one_of("channel", name, &known))
            .collect::<Result<Vec<_>, Fault>>()
    };
    match key {
        "quiet" => detections.quiet = read::<Period>(value)?.0,
        "notify" => detections.notify = Some(channels(value)?),
        "owners" => {
            let owners: BTreeSet<_> = policy.agents.iter().map(|agent| agent.owner.as_str()).collect();
            for (owner, value) in read::<BTreeMap<String, Value>>(value)? {
                detections.owners.insert(one_of("owner", &owner, &owners)?, channels(value)?);
            }
        }
        _ => {
            let names = Detection::ALL.map(|detection| detection.to_string());
            let found = Detection::ALL.into_iter().zip(&names).find(|(_, name)| *name == key);
            let keys = names.iter().map(String::as_str).chain(["quiet", "notify", "owners"]);
            let (detection, _) =
                found.ok_or_else(|| Fault::new(format!("unknown key `{key}`")).nearest(key, keys))?;
            tune(detections, detection, value)?;
        }
    }
    Ok(())
}

/// The value is an action, or a table with one and a threshold.
fn tune(detections: &mut Detections, detection: Detection, value: Value) -> Result<(), Fault> {
    let DetectionTable { action, count, within } = if value.is_str() {
        DetectionTable { action: Some(read(value)?), count: None, within: None }
    } else {
        read(value)?
    };
    detections.responses.extend(action.map(|action| (detection, action)));
    if count.is_none() && within.is_none() {
        return Ok(());
    }
    let once = || Fault::new(format!("`{detection}` acts the first time, so it has no `count` or `within`"));
    let threshold = detections.thresholds.get_mut(&detection).ok_or_else(once)?;
    threshold.count = count.unwrap_or(threshold.count);
    threshold.within = within.map_or(threshold.within, |period| period.0);
    if !(1..=LARGEST_THRESHOLD).contains(&threshold.count) || threshold.within.is_zero() {
        return Err(Fault::new(format!(
            "`count` must be from 1 to {LARGEST_THRESHOLD}, and `within` more than zero"
        )));
    }
    Ok(())
}

fn read<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
    value.try_into().map_err(|error: toml::de::Error| Fault::from_serde(error.message()))
}

fn one_of(what: &str, given: &str, known: &BTreeSet<&str>) -> Result<String, Fault> {
    if known.contains(given) {
        return Ok(given.to_owned());
    }
    Err(Fault::new(format!("unknown {what} `{given}`")).nearest(given, known.iter().copied()))
}
