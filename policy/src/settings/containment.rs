//! `budget`, `daily`, `expires`, `[sums.NAME]`, `[windows.NAME]` and `[detections]`

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::Period;
use crate::Response;
use crate::spanned::Spanned;

/// Amounts by name. A size is a number of bytes, or text such as `32MiB`.
pub(crate) type BudgetTable = BTreeMap<Spanned<String>, Value>;

/// For each grant, the expression that gives a call's amount.
pub(crate) type SumTable = BTreeMap<Spanned<String>, Spanned<String>>;

/// A detection's name and its setting, beside `notify`, `owners` and `quiet`.
pub(crate) type DetectionsTable = BTreeMap<Spanned<String>, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DetectionTable {
    pub action: Option<Response>,
    pub count: Option<usize>,
    pub within: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WindowTable {
    pub from: When,
    pub until: When,
    pub zone: Option<Spanned<String>>,
    pub agents: Option<Vec<Spanned<String>>>,
    pub services: Option<Vec<Spanned<String>>>,
    pub environments: Option<Vec<Spanned<String>>>,
    pub reason: Option<String>,
}

/// A date or a time, quoted or not.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub(crate) struct When(pub String);

impl TryFrom<Value> for When {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text.trim().to_owned())),
            Value::Datetime(time) => Ok(Self(time.to_string())),
            _ => Err("expected a date or a time"),
        }
    }
}

impl When {
    /// A date alone means the start of that day. `zone` counts unless the text has an offset.
    pub fn moment(&self, zone: &TimeZone) -> Result<Timestamp, String> {
        let local = || zone.to_timestamp(self.0.parse::<DateTime>().ok()?).ok();
        self.0.parse().ok().or_else(local).ok_or_else(|| {
            format!("`{}` is not a date such as 2027-06-30 or 2027-06-30T18:00:00Z", self.0.escape_debug())
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "When")]
#[schemars(with = "When")]
pub(crate) struct Expiry(pub Timestamp);

impl TryFrom<When> for Expiry {
    type Error = String;

    fn try_from(when: When) -> Result<Self, String> {
        when.moment(&TimeZone::UTC).map(Self)
    }
}
