//! Durations, sizes and rates as people write them.

use std::num::NonZeroU32;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::Deserialize;

/// Reads `25s`, `15m`, `1h 30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration =
        span.ok().and_then(|signed| Duration::try_from(signed).ok()).filter(|duration| *duration <= LONGEST);
    duration.ok_or_else(|| format!("`{text}` is not a duration such as 25s, 15m, 8h or 7d (at most 3650d)"))
}

/// A duration in the policy file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

/// A size in the policy file: `512KiB`, `32MiB` or `2GiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Bytes(pub u64);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let units = [
            ("KiB", 1 << 10),
            ("MiB", 1 << 20),
            ("GiB", 1 << 30),
            ("KB", 1000),
            ("MB", 1_000_000),
            ("GB", 1_000_000_000),
            ("B", 1),
        ];
        let size = units.into_iter().find_map(|(unit, scale)| {
            text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(scale)
        });
        size.map(Self).ok_or_else(|| format!("`{text}` is not a size such as 512KiB or 32MiB"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Rate {
    pub count: NonZeroU32,
    pub per: Duration,
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(count, per)| {
            let per =
                parse_duration(per.trim()).or_else(|_| parse_duration(&format!("1{}", per.trim()))).ok()?;
            Some(Self { count: count.trim().parse().ok()?, per })
        });
        rate.filter(|rate| !(rate.per / rate.count.get()).is_zero())
            .ok_or_else(|| format!("`{text}` is not a rate such as 50/s, 600/m or 100/10s"))
    }
}
