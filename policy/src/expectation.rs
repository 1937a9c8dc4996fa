//! What the policy's author expects it to decide.

use crate::{Effect, Example, Grant, Link, Operation, Policy, Scope};

#[derive(Debug)]
pub struct Test {
    pub name: String,
    pub agent: String,
    pub scope: Option<Scope>,
    pub subject: TestSubject,
    pub expect: Effect,
    /// Whether `keyleash verify` really sends it.
    pub probe: bool,
}

#[derive(Debug)]
pub enum TestSubject {
    Request(Box<Example>),
    /// The most that any call of each of them can get.
    Operations(Grant),
}

impl Test {
    pub(crate) fn chain(&self) -> [Link<'_>; 1] {
        [Link { agent: &self.agent, scope: self.scope.as_ref() }]
    }

    /// Why it fails, if it does.
    pub fn failure(&self, policy: &Policy) -> Option<String> {
        let found = match &self.subject {
            TestSubject::Request(example) => {
                let found = policy.explain(example, &self.chain());
                let why = found.detail.unwrap_or(found.rule);
                (found.decision != self.expect).then(|| format!("got {} ({why})", found.decision))
            }
            TestSubject::Operations(grant) => {
                policy.operations().filter(|operation| grant.covers(operation)).find_map(|operation| {
                    let standing = policy.standing(&self.agent, operation);
                    (standing.best() != self.expect).then(|| format!("{operation} gets {standing}"))
                })
            }
        };
        found.map(|found| format!("{}: expected {}, but {found}", self.name, self.expect))
    }

    pub fn is_about(&self, policy: &Policy, operation: &Operation) -> bool {
        match &self.subject {
            TestSubject::Operations(grant) => grant.covers(operation),
            TestSubject::Request(example) => policy.explain(example, &self.chain()).is_of(operation),
        }
    }
}

impl Policy {
    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    pub fn failed_tests(&self) -> Vec<String> {
        self.tests.iter().filter_map(|test| test.failure(self)).collect()
    }
}
