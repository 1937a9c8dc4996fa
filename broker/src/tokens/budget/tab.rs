//! Every limit that binds one token, and charging a call to all of them or to none.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;
use keyleash_policy::{Call, Measure, Policy};
use keyleash_sdk::Code;

use super::meter::{Meter, Terms};
use crate::refusal::{Refusal, Refused};

pub struct Tab {
    pub(super) policy: Weak<Policy>,
    /// The day that its daily lines belong to, if it has any.
    pub(super) day: Option<i64>,
    /// Sorted by meter, which is the order in which they are locked.
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    pub meter: Arc<Meter>,
    pub measure: Measure,
    pub name: String,
    /// None when it only counts, in case a reload brings a limit.
    pub limit: Option<u64>,
    pub payer: Payer,
}

pub(super) enum Payer {
    Task { agent: String },
    Day { agent: String },
    Token,
}

/// What is known of a call's price before it is sent.
pub struct Cost {
    irreversible: u64,
    bytes_out: u64,
    asks_a_model: bool,
    /// By sum, for those that it adds to.
    sums: Vec<(usize, u64)>,
}

/// Proof that a call has been paid for.
pub struct Spent(());

impl Tab {
    pub fn limits(&self, measure: Measure) -> bool {
        self.limited().any(|(line, _)| line.measure == measure)
    }

    pub fn cost(
        &self,
        call: &Call<'_>,
        asks_a_model: bool,
        bytes_out: impl FnOnce() -> u64,
    ) -> Refused<Cost> {
        let mut sums = Vec::new();
        for line in &self.lines {
            if let Measure::Sum(index) = line.measure {
                sums.extend(Some((index, call.amount(index)?)).filter(|(_, amount)| *amount > 0));
            }
        }
        let bytes_out = if self.limits(Measure::BytesOut) { bytes_out() } else { 0 };
        Ok(Cost { irreversible: call.irreversible_actions() as u64, bytes_out, asks_a_model, sums })
    }

    pub async fn spend(&self, cost: &Cost) -> Refused<Spent> {
        while !take(&self.lines, cost) {
            Box::pin(self.top_up(cost)).await?;
        }
        Ok(Spent(()))
    }

    /// So that nobody is asked about a call that could not run. It reserves nothing.
    pub async fn check(&self, cost: &Cost) -> Refused<()> {
        self.refresh().await?;
        let is_short = |(line, terms): &(&Line, Terms)| {
            line.meter.dial.lock().left(terms.limit) < cost.needs(line.measure)
        };
        self.limited().find(is_short).map_or(Ok(()), |(line, terms)| Err(line.exhausted(terms.limit)))
    }

    /// Counts what has happened already. Fails when that has passed a limit.
    pub fn add(&self, measure: Measure, amount: u64) -> Refused<()> {
        let mut outcome = Ok(());
        for (line, terms) in self.limited().filter(|(line, _)| line.measure == measure) {
            if !line.meter.add(amount, terms) {
                outcome = Err(line.exhausted(terms.limit));
            }
        }
        outcome
    }

    pub fn check_room(&self, measure: Measure, amount: u64) -> Refused<()> {
        for (line, terms) in self.limited().filter(|(line, _)| line.measure == measure) {
            if line.meter.dial.lock().left(terms.limit) < amount {
                return Err(line.exhausted(terms.limit));
            }
        }
        Ok(())
    }

    /// Spends all that is left under the tightest limit.
    pub fn use_up(&self, measure: Measure) {
        let lines = self.limited().filter(|(line, _)| line.measure == measure);
        let left = lines.map(|(line, terms)| line.meter.dial.lock().left(terms.limit)).min();
        self.add(measure, left.unwrap_or(0)).ok();
    }

    pub async fn refresh(&self) -> Refused<()> {
        try_join_all(self.limited().map(|(line, _)| line.meter.refresh())).await.map(drop)
    }

    /// The least that is left under each name, as far as this node has heard.
    pub fn left(&self) -> BTreeMap<String, u64> {
        let mut left = BTreeMap::new();
        for (line, terms) in self.limited() {
            let least = left.entry(line.name.clone()).or_insert(u64::MAX);
            *least = line.meter.dial.lock().left(terms.limit).min(*least);
        }
        left
    }

    /// The tightest limit on any one task.
    pub fn ceiling(&self, name: &str) -> Option<u64> {
        let binds = |line: &&Line| line.name == name && !matches!(line.payer, Payer::Day { .. });
        self.lines.iter().filter(binds).filter_map(|line| line.limit).min()
    }

    async fn top_up(&self, cost: &Cost) -> Refused<()> {
        let needed = self.limited().filter(|(line, _)| cost.needs(line.measure) > 0);
        try_join_all(needed.map(|(line, terms)| line.top_up(cost.needs(line.measure), terms))).await.map(drop)
    }

    fn limited(&self) -> impl Iterator<Item = (&Line, Terms)> {
        self.lines
            .iter()
            .filter_map(|line| Some((line, Terms { limit: line.limit?, block: block(line.measure) })))
    }
}

/// Each meter stays locked until those after it have agreed, so no other call sees half a charge.
fn take(lines: &[Line], cost: &Cost) -> bool {
    let Some((line, rest)) = lines.split_first() else { return true };
    let needed = cost.needs(line.measure);
    if needed == 0 {
        return take(rest, cost);
    }
    let mut dial = line.meter.dial.lock();
    let is_paid = line.limit.is_none_or(|limit| dial.covers(needed, limit)) && take(rest, cost);
    if is_paid && !matches!(line.measure, Measure::BytesIn | Measure::ModelTokens) {
        dial.used += needed;
    }
    is_paid
}

fn block(measure: Measure) -> u64 {
    match measure {
        Measure::Calls => 10_000,
        Measure::BytesIn | Measure::BytesOut => 256 << 20,
        Measure::ModelTokens => 10_000,
        Measure::Irreversible | Measure::Sum(_) => 0,
    }
}

impl Cost {
    /// Of what is counted only afterwards, a call needs some to be left.
    fn needs(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Calls | Measure::BytesIn => 1,
            Measure::Irreversible => self.irreversible,
            Measure::BytesOut => self.bytes_out,
            Measure::ModelTokens => self.asks_a_model.into(),
            Measure::Sum(index) => {
                self.sums.iter().find(|(sum, _)| *sum == index).map_or(0, |(_, amount)| *amount)
            }
        }
    }
}

impl Line {
    async fn top_up(&self, amount: u64, terms: Terms) -> Refused<()> {
        if self.meter.top_up(amount, terms).await? { Ok(()) } else { Err(self.exhausted(terms.limit)) }
    }

    fn exhausted(&self, limit: u64) -> Refusal {
        let (name, left) = (&self.name, self.meter.dial.lock().left(limit));
        let (payer, kind, rule) = match &self.payer {
            Payer::Task { agent } => {
                ("this task".to_owned(), "budget", format!("agents.{agent}.budget.{name}"))
            }
            Payer::Day { agent } => {
                (format!("the agent `{agent}`"), "daily limit", format!("agents.{agent}.daily.{name}"))
            }
            Payer::Token => ("this token".to_owned(), "budget", format!("token budget: {name}")),
        };
        let detail = match left {
            0 => format!("{payer} has spent its `{name}` {kind} of {limit}"),
            _ => {
                format!("{payer} has {left} left of its `{name}` {kind} of {limit}, and the call needs more")
            }
        };
        let refusal = Refusal::new(Code::BudgetExhausted, detail).rule(rule);
        match self.payer {
            Payer::Day { .. } => {
                refusal.next_step("stop until 00:00 UTC, or tell the agent's owner; a new task will not help")
            }
            Payer::Task { .. } | Payer::Token => refusal,
        }
    }
}
