//! What a task's tree has spent, for each agent whose budget binds it.

use std::collections::BTreeMap;

use keyleash_policy::{Agent, Policy};
use keyleash_sdk::Code;
use serde::{Deserialize, Serialize};

use super::{Node, Task};
use crate::refusal::{Refusal, Refused};
use crate::store::{Change, Record, Store};

/// The most that is reserved at once, and so the most that a crash forfeits.
const LARGEST_BLOCK: u64 = 1000;

#[derive(Default)]
pub struct Ledger {
    /// By agent, then by budget.
    meters: BTreeMap<String, BTreeMap<String, Meter>>,
    /// How many reservations were made, and how many of them are known to be on disk.
    reservations: u64,
    durable: u64,
}

#[derive(Clone, Copy, Default)]
struct Meter {
    used: u64,
    reserved: u64,
}

/// What counts as spent after a restart.
#[derive(Serialize, Deserialize)]
pub struct Reserved(BTreeMap<String, BTreeMap<String, u64>>);

impl Record for Reserved {
    const TABLE: &'static str = "budgets";
}

/// Proof that a call has been paid for.
pub struct Spent(());

struct Charge<'a> {
    agent: &'a str,
    budget: &'static str,
    limit: Option<u64>,
    amount: u64,
}

impl Node {
    /// Charges every agent up the tree, or none, for one call with this many irreversible actions.
    pub async fn spend(&self, policy: &Policy, irreversible: usize, store: &Store) -> Refused<Spent> {
        let awaited = {
            let mut ledger = self.task.ledger.lock();
            self.charges(policy, irreversible).try_for_each(|charge| ledger.check(&charge))?;
            // Not `any`, which would stop charging at the first reservation.
            if self.charges(policy, irreversible).filter(|charge| ledger.charge(charge)).count() > 0 {
                ledger.reservations += 1;
                store.commit([ledger.change(&self.task, |meter| meter.reserved)]);
            }
            (ledger.durable < ledger.reservations).then_some(ledger.reservations)
        };
        if let Some(reservation) = awaited {
            store.flush().durable().await?;
            let mut ledger = self.task.ledger.lock();
            ledger.durable = ledger.durable.max(reservation);
        }
        Ok(Spent(()))
    }

    /// So that nobody is asked about a call that could not run.
    pub fn check_budget(&self, policy: &Policy, irreversible: usize) -> Refused<()> {
        let ledger = self.task.ledger.lock();
        self.charges(policy, irreversible).try_for_each(|charge| ledger.check(&charge))
    }

    pub fn budget_left(&self, policy: &Policy) -> BTreeMap<String, u64> {
        let ledger = self.task.ledger.lock();
        let mut left = BTreeMap::new();
        for charge in self.charges(policy, 1) {
            if let Some(own) = ledger.left(&charge) {
                left.entry(charge.budget.to_owned())
                    .and_modify(|least| *least = own.min(*least))
                    .or_insert(own);
            }
        }
        left
    }

    fn charges<'a>(&'a self, policy: &'a Policy, irreversible: usize) -> impl Iterator<Item = Charge<'a>> {
        self.agents()
            .filter_map(|name| policy.agent(name))
            .flat_map(move |agent| charges(agent, irreversible))
    }
}

fn charges(agent: &Agent, irreversible: usize) -> impl Iterator<Item = Charge<'_>> {
    let charge = |budget, limit, amount| Charge { agent: &agent.name, budget, limit, amount };
    let irreversible =
        (irreversible > 0).then(|| charge("irreversible", agent.budget.irreversible, irreversible as u64));
    std::iter::once(charge("calls", agent.budget.calls, 1)).chain(irreversible)
}

impl Task {
    /// Gives back the unused part of each block, for a clean stop.
    pub(super) fn settle(&self) -> Option<Change> {
        let mut ledger = self.ledger.lock();
        ledger
            .meters
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(|meter| meter.reserved = meter.used);
        (!ledger.meters.is_empty()).then(|| ledger.change(self, |meter| meter.used))
    }
}

impl Ledger {
    fn left(&self, charge: &Charge<'_>) -> Option<u64> {
        let limit = charge.limit?;
        let meter = self.meters.get(charge.agent).and_then(|meters| meters.get(charge.budget));
        Some(limit.saturating_sub(meter.map_or(0, |meter| meter.used)))
    }

    fn check(&self, charge: &Charge<'_>) -> Refused<()> {
        let Charge { agent, budget, limit, amount } = charge;
        match (self.left(charge), limit) {
            (Some(left), Some(limit)) if left < *amount => Err(Refusal::new(
                Code::BudgetExhausted,
                format!("this task has {left} left of its `{budget}` budget of {limit}, and this call needs {amount}"),
            )
            .rule(format!("agents.{agent}.budget.{budget}"))),
            _ => Ok(()),
        }
    }

    /// Counts with no limit too, in case a reload brings one. Returns whether it reserved a new block.
    fn charge(&mut self, charge: &Charge<'_>) -> bool {
        let Some(meter) = self.meters.get_mut(charge.agent).and_then(|meters| meters.get_mut(charge.budget))
        else {
            self.meters
                .entry(charge.agent.to_owned())
                .or_default()
                .insert(charge.budget.to_owned(), Meter::default());
            return self.charge(charge);
        };
        meter.used += charge.amount;
        let Some(limit) = charge.limit.filter(|_| meter.used > meter.reserved) else { return false };
        meter.reserved = meter.used + (limit / 100).min(LARGEST_BLOCK);
        true
    }

    fn change(&self, task: &Task, amount: fn(&Meter) -> u64) -> Change {
        Change::put(&task.id, &Reserved(map_meters(&self.meters, amount)))
    }
}

impl From<Reserved> for Ledger {
    fn from(Reserved(amounts): Reserved) -> Self {
        Self { meters: map_meters(&amounts, |&used| Meter { used, reserved: used }), ..Self::default() }
    }
}

type ByAgent<T> = BTreeMap<String, BTreeMap<String, T>>;

fn map_meters<T, U>(meters: &ByAgent<T>, convert: impl Fn(&T) -> U) -> ByAgent<U> {
    let of_agent = |meters: &BTreeMap<String, T>| {
        meters.iter().map(|(name, meter)| (name.clone(), convert(meter))).collect()
    };
    meters.iter().map(|(agent, meters)| (agent.clone(), of_agent(meters))).collect()
}
