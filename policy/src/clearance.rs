//! Environments and data classes: which agents may reach a service, and which data may flow to it.

use crate::{Agent, Call, Decision, Denial, Link, Service};

impl Agent {
    /// Fails unless it may use the service at all, whatever it is granted.
    pub fn check_cleared(&self, service: &Service) -> Result<(), Denial> {
        let lacks = |what: String, key: &str| {
            let detail = format!("{} is not cleared for {what} of {}", self.name, service.name);
            let next_step = format!("Ask {}, who owns this agent, to add it to `{key}`.", self.owner);
            Err(Denial::not_granted(detail, next_step).by(&format!("agents.{}.{key}", self.name)))
        };
        if let Some(environment) = &service.environment
            && !self
                .environments
                .as_ref()
                .map_or(!is_production(environment), |own| own.contains(environment))
        {
            return lacks(format!("the `{environment}` environment"), "environments");
        }
        match service.data.iter().find(|class| !self.data.contains(class)) {
            Some(class) => lacks(format!("the `{class}` data"), "data"),
            None => Ok(()),
        }
    }
}

/// `production` and `prod`, alone or as a word of a name such as `eu-prod`.
fn is_production(environment: &str) -> bool {
    environment.split(['-', '_', '.']).any(|word| matches!(word, "production" | "prod"))
}

impl Service {
    pub fn may_receive(&self, class: &str) -> bool {
        self.data.iter().chain(&self.cleared_for).any(|own| own == class)
    }
}

impl Call<'_> {
    /// As [`Call::decide`], for a task that has read `exposed`: classes that the service may not receive.
    pub fn decide_after(&self, chain: &[Link<'_>], exposed: &[String]) -> Decision {
        let decision = self.decide(chain);
        if exposed.is_empty() {
            return decision;
        }
        let service = &self.service().name;
        self.escalate(
            decision,
            format!("services.{service}.cleared_for: the task has read {}", exposed.join(", ")),
        )
    }
}
