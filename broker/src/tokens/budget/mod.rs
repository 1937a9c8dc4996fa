//! Budgets: for a task's whole tree, for an agent's day, and for what hangs below one token.

mod meter;
mod tab;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use keyleash_policy::{Agent, Budget, Measure, Policy};
use keyleash_sdk::{Code, TaskQuery, is_probe};
use parking_lot::Mutex;

use self::meter::Meter;
pub use self::tab::{Cost, Spent, Tab};
use self::tab::{Line, Payer};
use super::{Node, Task, Tokens};
use crate::refusal::{Refusal, Refused};
use crate::store::{Counter, Counters};

const DAY: i64 = 24 * 3600;

/// The meters of one task or one day, by counter.
#[derive(Default)]
pub struct Ledger(BTreeMap<String, Arc<Meter>>);

pub struct Budgets {
    counters: Counters,
    /// Days are counted in UTC, from 1970.
    today: Mutex<(i64, Ledger)>,
}

impl Budgets {
    pub fn new(counters: &Counters) -> Self {
        Self { counters: counters.clone(), today: Mutex::default() }
    }

    /// It is worked out once for each policy and day.
    pub fn tab(&self, node: &Node, policy: &Arc<Policy>) -> Arc<Tab> {
        let is_current = |tab: &&Arc<Tab>| {
            tab.policy.as_ptr() == Arc::as_ptr(policy) && tab.day.is_none_or(|day| day == today())
        };
        let mut kept = node.tab.lock();
        match kept.as_ref().filter(is_current) {
            Some(tab) => tab.clone(),
            None => kept.insert(Arc::new(self.open(node, policy))).clone(),
        }
    }

    /// Checks the budget that a new token asks to be held to.
    pub fn narrow(
        &self,
        policy: &Arc<Policy>,
        parent: Option<&Node>,
        agent: &Agent,
        wanted: &BTreeMap<String, u64>,
    ) -> Refused<BTreeMap<String, u64>> {
        for (name, limit) in wanted {
            if policy.measure(name).is_none() {
                let known: Vec<_> = policy.measures().map(|(name, _)| name).collect();
                return Err(Refusal::invalid(format!("a `budget` can name only {}", known.join(", "))));
            }
            let above = parent.and_then(|parent| self.tab(parent, policy).ceiling(name));
            let ceiling = above.into_iter().chain(agent.budget.get(name)).min().unwrap_or(Budget::LARGEST);
            if *limit > ceiling {
                let detail = format!("a `{name}` budget of {limit} is above the {ceiling} that can be given");
                return Err(Refusal::new(Code::InvalidScope, detail).rule(format!("token budget: {name}")));
            }
        }
        Ok(wanted.clone())
    }

    fn open(&self, node: &Node, policy: &Arc<Policy>) -> Tab {
        let (task, day, mut lines) = (&node.task, today(), Vec::new());
        let mut add = |payer: Payer, name: &str, limit: Option<u64>, meter: Arc<Meter>| {
            let line = |measure: Measure| Line { meter, measure, name: name.to_owned(), limit, payer };
            lines.extend(policy.measure(name).map(line));
        };
        for agent in node.agents().filter_map(|name| policy.agent(name)) {
            let always =
                ["calls", "irreversible"].into_iter().filter(|name| agent.budget.get(name).is_none());
            for name in agent.budget.iter().map(|(name, _)| name).chain(always) {
                let meter = self.task_meter(task, format!("agent/{}/{name}", agent.name));
                add(Payer::Task { agent: agent.name.clone() }, name, agent.budget.get(name), meter);
            }
            for (name, limit) in agent.daily.iter().filter(|_| !is_probe(&task.id)) {
                let meter = self.day_meter(day, format!("agent/{}/{name}", agent.name));
                add(Payer::Day { agent: agent.name.clone() }, name, Some(limit), meter);
            }
        }
        for above in node.lineage() {
            for (name, limit) in &above.budget {
                add(
                    Payer::Token,
                    name,
                    Some(*limit),
                    self.task_meter(task, format!("token/{}/{name}", above.id)),
                );
            }
        }
        lines.sort_by_key(|line| Arc::as_ptr(&line.meter));
        let is_daily = lines.iter().any(|line| matches!(line.payer, Payer::Day { .. }));
        Tab { policy: Arc::downgrade(policy), day: is_daily.then_some(day), lines }
    }

    fn task_meter(&self, task: &Task, name: String) -> Arc<Meter> {
        let expires = task.deadline.as_second().saturating_add(DAY);
        task.ledger.lock().meter(Counter { owner: task.id.clone(), name, expires }, &self.counters)
    }

    fn day_meter(&self, day: i64, name: String) -> Arc<Meter> {
        let (current, ledger) = &mut *self.today.lock();
        if *current < day {
            (*current, *ledger) = (day, Ledger::default());
            // Another node's clock may still be in yesterday.
            self.counters.forget(&day_name(day - 2));
        }
        ledger
            .meter(Counter { owner: day_name(*current), name, expires: (*current + 2) * DAY }, &self.counters)
    }
}

impl Tokens {
    /// Gives back the unused part of each block, for a clean stop.
    pub async fn settle_budgets(&self) -> Refused<()> {
        let trees = self.tree().trees(&TaskQuery { agent: None, all: true });
        let mut unused = self.budgets.today.lock().1.settle();
        for root in trees.iter().filter_map(|nodes| nodes.first()) {
            unused.extend(root.task.ledger.lock().settle());
        }
        self.budgets.counters.give_back(unused).await
    }
}

impl Ledger {
    fn meter(&mut self, counter: Counter, counters: &Counters) -> Arc<Meter> {
        self.0.entry(counter.name.clone()).or_insert_with(|| Meter::new(counter, counters)).clone()
    }

    fn settle(&self) -> Vec<(Arc<Counter>, u64)> {
        self.0.values().filter_map(Meter::settle).collect()
    }
}

fn today() -> i64 {
    Timestamp::now().as_second().div_euclid(DAY)
}

fn day_name(day: i64) -> String {
    format!("day_{day}")
}
