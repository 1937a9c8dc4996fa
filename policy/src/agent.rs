//! An agent and its rules.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use schemars::JsonSchema;

use crate::expiry::Present;
use crate::expression::Expression;
use crate::{Budget, Grant, Operation, Rate, Selector, Tier};

#[derive(Debug)]
pub struct Agent {
    /// Its place in [`Policy::agents`](crate::Policy::agents).
    pub index: usize,
    pub name: String,
    pub owner: String,
    /// The JWTs that can stand in for its client secret.
    pub identities: Vec<crate::Identity>,
    pub ttl: Duration,
    /// The longest life that a caller may ask for: `ttl` where the file sets it, else an hour.
    pub max_ttl: Duration,
    pub max_task: Duration,
    pub max_depth: u32,
    /// For each task, shared by its whole tree.
    pub budget: Budget,
    /// For each day in UTC, shared by all its tasks.
    pub daily: Budget,
    /// None means every environment but production.
    pub environments: Option<Vec<String>>,
    /// The classes of data that it is cleared for.
    pub data: Vec<String>,
    pub expires: Option<Timestamp>,
    pub rate: Option<Rate>,
    pub require_scope: bool,
    pub approve_from: Tier,
    pub sandbox: crate::settings::Sandbox,
    pub(crate) rules: Rules,
}

impl Agent {
    /// Its `allow`, `ask` and `deny` lists, in that order.
    pub fn rules(&self) -> &[Rule] {
        &self.rules.all
    }

    /// The rules that let a call through, at once or after approval.
    pub fn permits(&self) -> impl Iterator<Item = &Rule> {
        self.rules().iter().filter(|rule| rule.effect != Effect::Deny && !self.rules.has_lapsed(rule))
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

impl std::fmt::Display for Effect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug)]
pub struct Rule {
    /// How decisions name it: `agents.support.allow: billing:@read`.
    pub name: Arc<str>,
    pub effect: Effect,
    pub grant: Grant,
    /// Exempt from `approve_from`.
    pub unattended: bool,
    pub expires: Option<Timestamp>,
    pub(crate) when: Option<Expression>,
}

impl Rule {
    pub fn when(&self) -> Option<&str> {
        self.when.as_ref().map(Expression::as_str)
    }
}

/// Indexed, so that a decision's cost does not grow with the number of grants.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    all: Vec<Rule>,
    by_operation: HashMap<String, Vec<usize>>,
    broad: Vec<usize>,
    /// Whether any rule has a condition.
    pub conditional: bool,
    pub present: Arc<Present>,
}

impl Rules {
    pub fn push(&mut self, rule: Rule) {
        match rule.grant.selector() {
            Selector::Operation(name) => {
                self.by_operation.entry(name.clone()).or_default().push(self.all.len())
            }
            Selector::Tier(_) | Selector::All => self.broad.push(self.all.len()),
        }
        self.conditional |= rule.when.is_some();
        self.all.push(rule);
    }

    pub fn covering<'s>(&'s self, operation: &Operation) -> impl Iterator<Item = &'s Rule> + Clone {
        self.ever_covering(operation).filter(|rule| !self.has_lapsed(rule))
    }

    /// With those that have expired.
    pub fn ever_covering<'s>(&'s self, operation: &Operation) -> impl Iterator<Item = &'s Rule> + Clone {
        let named = self.by_operation.get(&operation.name).into_iter().flatten();
        let rules = named.chain(&self.broad).filter_map(|&index| self.all.get(index));
        rules.filter(move |rule| rule.grant.covers(operation))
    }
}
