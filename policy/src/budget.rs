//! Limits on what an agent may spend, and what a call adds to a named sum.

use std::collections::BTreeMap;
use std::fmt;

use crate::expression::Expression;
use crate::grant::Stance;
use crate::{Action, Call, Denial, Grant, Policy};

/// Limits by name. What is not named has no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Budget(pub(crate) BTreeMap<String, u64>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Calls,
    Irreversible,
    BytesIn,
    BytesOut,
    ModelTokens,
    /// By its place among the policy's sums.
    Sum(usize),
}

#[derive(Debug)]
pub(crate) struct Sum {
    pub name: String,
    /// The first that matches an action gives its amount.
    pub terms: Vec<(Grant, Expression)>,
}

impl Budget {
    /// The largest limit, which every store can count to exactly.
    pub const LARGEST: u64 = 1_000_000_000_000_000;

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, limit)| (name.as_str(), *limit))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits: Vec<_> = self.iter().map(|(name, limit)| format!("{name} = {limit}")).collect();
        f.write_str(&if limits.is_empty() { "no limit".to_owned() } else { limits.join(", ") })
    }
}

impl Policy {
    /// Everything that a budget can name.
    pub fn measures(&self) -> impl Iterator<Item = (&str, Measure)> {
        let built_in = [
            ("calls", Measure::Calls),
            ("irreversible", Measure::Irreversible),
            ("bytes_in", Measure::BytesIn),
            ("bytes_out", Measure::BytesOut),
            ("model_tokens", Measure::ModelTokens),
        ];
        let sums = self.sums.iter().enumerate().map(|(index, sum)| (sum.name.as_str(), Measure::Sum(index)));
        built_in.into_iter().chain(sums)
    }

    pub fn measure(&self, name: &str) -> Option<Measure> {
        self.measures().find(|(known, _)| *known == name).map(|(_, measure)| measure)
    }
}

impl Sum {
    fn term(&self, action: &Action<'_>) -> Option<&Expression> {
        self.terms.iter().find(|(grant, _)| grant.matches(action, Stance::Restrict)).map(|(_, amount)| amount)
    }
}

impl Call<'_> {
    /// What the call adds to a sum: the most, under any reading of its path.
    pub fn amount(&self, sum: usize) -> Result<u64, Denial> {
        let Some(sum) = self.policy.sums.get(sum) else { return Ok(0) };
        let add = |total: u64, action| Ok(total.saturating_add(self.amount_of(sum, action)?));
        self.readings().try_fold(0, |most, reading| Ok(reading.actions.iter().try_fold(0, add)?.max(most)))
    }

    pub(crate) fn adds_to_a_sum(&self) -> bool {
        let actions = || self.readings().flat_map(|reading| &reading.actions);
        self.policy.sums.iter().any(|sum| actions().any(|action| sum.term(action).is_some()))
    }

    fn amount_of(&self, sum: &Sum, action: &Action<'_>) -> Result<u64, Denial> {
        let Some(expression) = sum.term(action) else { return Ok(0) };
        let rule = || format!("sums.{}", sum.name);
        let value = self.content.evaluate(expression, action).map_err(|denial| denial.by(&rule()))?;
        value
            .and_then(|value| whole(&value).ok_or_else(|| "it is not a number of zero or more".into()))
            .map_err(|why| {
                let detail = format!("`{}` counts towards `{}`, but {why}", expression.as_str(), sum.name);
                Denial::not_granted(detail, "State the amount in the request.").by(&rule())
            })
    }
}

/// A fraction rounds up. A form's numbers are strings.
fn whole(value: &cel::Value) -> Option<u64> {
    let round_up = |number: f64| (number >= 0.0).then(|| number.ceil() as u64);
    match value {
        cel::Value::Int(number) => u64::try_from(*number).ok(),
        cel::Value::UInt(number) => Some(*number),
        cel::Value::Float(number) => round_up(*number),
        // Where a dot groups thousands, three digits after it are no fraction.
        cel::Value::String(text) if text.split_once('.').is_none_or(|(_, fraction)| fraction.len() < 3) => {
            let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            round_up(text.parse().ok().filter(|_| is_plain)?)
        }
        _ => None,
    }
}
