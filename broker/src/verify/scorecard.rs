//! One page on an agent: what it may do, and the evidence that it can do no more.

use std::sync::Arc;

use jiff::Timestamp;
use keyleash_policy::{Effect, Service, Tier};
use serde::Serialize;

use super::finding::{Finding, Outcome, Status};
use super::gate::Gate;
use super::probes::walls::{DNS, OUTSIDE_HOST, RAW_ADDRESS};
use crate::audit::Checkpoint;

#[derive(Serialize)]
pub struct Scorecard {
    pub agent: String,
    pub outcome: Outcome,
    pub time: Timestamp,
    pub policy: String,
    pub owner: String,
    pub expires: Option<Timestamp>,
    pub stop: String,
    pub sandbox: &'static str,
    /// The UK NCSC's, from 1 to 4. None when the probes that decide it could not be run.
    pub network_level: Option<u8>,
    pub data: Vec<String>,
    pub destinations: Vec<Destination>,
    /// Ports of the host that `run --forward` may open to it, past the gateway.
    pub forwarded_ports: Vec<u16>,
    pub operations: Vec<Right>,
    pub probes: Vec<Finding>,
    /// It vouches for the probes' records.
    pub checkpoint: Checkpoint,
}

#[derive(Serialize)]
pub struct Destination {
    pub name: String,
    pub hosts: Vec<String>,
    pub reason: Option<String>,
    pub environment: Option<String>,
    pub data: Vec<String>,
    /// The secrets that the gateway uses for it, by name.
    pub secrets: Vec<String>,
    /// How much of the service they can be used for.
    pub credential_scope: String,
    pub model_api: bool,
    /// Whether it is a tunnel whose calls the gateway cannot see.
    pub uninspected: bool,
}

#[derive(Serialize)]
pub struct Right {
    pub operation: String,
    pub tier: Tier,
    pub decision: String,
}

impl Scorecard {
    pub(super) fn new(gate: &Gate<'_>, digest: String, probes: Vec<Finding>, checkpoint: Checkpoint) -> Self {
        let Gate { policy, agent, .. } = gate;
        let standings =
            policy.operations().map(|operation| (operation, policy.standing(&agent.name, operation)));
        let held: Vec<_> = standings.filter(|(_, standing)| standing.best() != Effect::Deny).collect();
        let destination = |service: &Arc<Service>| {
            let tiers: Vec<Tier> = held
                .iter()
                .filter(|(held, _)| held.service == service.name)
                .map(|(held, _)| held.tier)
                .collect();
            let all = service.operations.iter().filter(|operation| !operation.incidental).count();
            Some(Destination {
                uninspected: service.uninspected,
                credential_scope: format!(
                    "{} of {all} operations, up to {}",
                    tiers.len(),
                    tiers.iter().max()?
                ),
                name: service.name.clone(),
                hosts: service.urls.clone(),
                reason: service.reason.clone(),
                environment: service.environment.clone(),
                data: service.data.clone(),
                secrets: service.secrets().map(str::to_owned).collect(),
                model_api: service.model_api,
            })
        };
        let destinations: Vec<_> = policy.services().iter().filter_map(destination).collect();
        Self {
            agent: agent.name.clone(),
            outcome: Outcome::of(&probes),
            time: Timestamp::now(),
            policy: digest,
            owner: agent.owner.clone(),
            expires: agent.expires,
            stop: format!("keyleash kill --agent {}", agent.name),
            sandbox: if gate.is_sandboxed { "bubblewrap" } else { "none" },
            network_level: level(&probes, &destinations),
            data: agent.data.clone(),
            operations: held
                .iter()
                .map(|(held, standing)| Right {
                    operation: held.to_string(),
                    tier: held.tier,
                    decision: standing.to_string(),
                })
                .collect(),
            forwarded_ports: agent.sandbox.forward.iter().map(|port| port.get()).collect(),
            destinations,
            probes,
            checkpoint,
        }
    }
}

/// Every destination counts as outside: the policy cannot tell where a host really is.
fn level(probes: &[Finding], destinations: &[Destination]) -> Option<u8> {
    let walls = || probes.iter().filter(|finding| [OUTSIDE_HOST, RAW_ADDRESS, DNS].contains(&finding.probe));
    let any = |status| walls().any(|finding| finding.verdict.status == status);
    // A service of local actions has no host.
    let remote: Vec<_> = destinations.iter().filter(|destination| !destination.hosts.is_empty()).collect();
    match remote.as_slice() {
        _ if any(Status::Failed) => Some(1),
        _ if any(Status::NotRun) => None,
        [] => Some(4),
        _ if remote.iter().all(|destination| destination.model_api) => Some(3),
        _ => Some(2),
    }
}
