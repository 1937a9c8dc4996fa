//! Scheduled freezes.

use std::ops::Range;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::problem::Fault;
use crate::settings::When;

const DAY: i64 = 24 * 3600;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// It covers the calls that fit every list that it has.
#[derive(Debug)]
pub struct Window {
    pub name: String,
    pub agents: Option<Vec<String>>,
    pub services: Option<Vec<String>>,
    pub environments: Option<Vec<String>>,
    pub reason: Option<String>,
    pub(crate) schedule: Schedule,
}

#[derive(Debug)]
pub(crate) enum Schedule {
    Once(Range<Timestamp>),
    /// In seconds on the zone's wall clock, from midnight or from the start of Monday.
    Repeating {
        zone: TimeZone,
        period: i64,
        start: i64,
        length: i64,
    },
}

impl Window {
    /// Its start and end, if it is in force at `now`.
    pub fn around(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        match &self.schedule {
            Schedule::Once(span) => span.contains(&now).then(|| span.clone()),
            Schedule::Repeating { zone, period, start, length } => {
                let local = zone.to_datetime(Timestamp::from_second(now.as_second()).ok()?);
                let elapsed = (into_week(local.weekday(), local.time()) - start).rem_euclid(*period);
                let at = |seconds| {
                    zone.to_timestamp(local.checked_add(SignedDuration::from_secs(seconds)).ok()?).ok()
                };
                (elapsed < *length).then_some(at(-elapsed)?..at(length - elapsed)?)
            }
        }
    }
}

impl Schedule {
    pub fn parse(from: &When, until: &When, zone: TimeZone) -> Result<Self, Fault> {
        let forms = "write both as `22:00`, as `Fri 17:00`, or as `2027-12-20 18:00`";
        let schedule = match (repeating(&from.0), repeating(&until.0)) {
            (Some((period, start)), Some((same, end))) if period == same => {
                Self::Repeating { zone, period, start, length: (end - start).rem_euclid(period) }
            }
            (None, None) => {
                let moment = |when: &When| when.moment(&zone).map_err(|why| Fault::new(why).help(forms));
                Self::Once(moment(from)?..moment(until)?)
            }
            _ => return Err(Fault::new("`from` and `until` are not of one form").help(forms)),
        };
        match &schedule {
            Self::Once(span) if span.is_empty() => Err(Fault::new("`until` must come after `from`")),
            Self::Repeating { length: 0, .. } => Err(Fault::new("`from` and `until` are the same")),
            _ => Ok(schedule),
        }
    }
}

/// The period of `22:00` or `Fri 17:00`, and its place in that period.
fn repeating(text: &str) -> Option<(i64, i64)> {
    let second = |text: &str| {
        // A date with a time would parse as that time.
        let time: Time = text.trim().parse().ok().filter(|_| text.contains(':') && !text.contains('-'))?;
        Some(into_week(Weekday::Monday, time))
    };
    let Some((day, time)) = text.split_once(' ') else { return Some((DAY, second(text)?)) };
    let day = day.to_ascii_lowercase();
    let (day, _) = (0..).zip(DAYS).find(|(_, name)| day.len() >= 3 && name.starts_with(&day))?;
    Some((7 * DAY, day * DAY + second(time)?))
}

fn into_week(day: Weekday, time: Time) -> i64 {
    i64::from(day.to_monday_zero_offset()) * DAY + time.duration_since(Time::midnight()).as_secs()
}
