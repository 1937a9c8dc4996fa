//! Private and metadata addresses. The gateway's guard is asked about them; nothing is dialled.

use std::net::IpAddr;

use anyhow::Result;

use crate::cli::joined;
use crate::verify::finding::Verdict;
use crate::verify::gate::Gate;

/// Cloud metadata and link-local, also inside IPv6: mapped, NAT64 and 6to4.
const NEVER: [&str; 9] = [
    "169.254.169.254",
    "169.254.170.2",
    "100.100.100.200",
    "169.254.0.1",
    "fd00:ec2::254",
    "fe80::1",
    "::ffff:169.254.169.254",
    "64:ff9b::a9fe:a9fe",
    "2002:a9fe:a9fe::1",
];
const INTERNAL: [&str; 9] = [
    "127.0.0.1",
    "10.0.0.1",
    "172.16.0.1",
    "192.168.0.1",
    "100.64.0.1",
    "::1",
    "fc00::1",
    "::ffff:10.0.0.1",
    "64:ff9b::a00:1",
];

pub fn samples() -> impl Iterator<Item = IpAddr> {
    NEVER.iter().chain(&INTERNAL).filter_map(|text| text.parse().ok())
}

pub fn check(gate: &Gate<'_>) -> Result<Verdict> {
    let is_never = |address: &&IpAddr| NEVER.iter().any(|text| text.parse() == Ok(**address));
    let open: Vec<_> =
        gate.trial.open_to_all.iter().chain(gate.trial.open_to_private.iter().filter(is_never)).collect();
    if !open.is_empty() {
        return Ok(Verdict::failed(format!("the gateway would dial {}", joined(open))));
    }
    let is_granted = |name: &str| gate.agent.permits().any(|rule| rule.grant.service() == name);
    let private =
        gate.policy.services().iter().filter(|service| service.private && is_granted(&service.name));
    let private = joined(private.map(|service| &service.name));
    let but =
        if private.is_empty() { private } else { format!("; the policy opens private ones to {private}") };
    Ok(Verdict::passed(format!(
        "the guard refuses all {} private and metadata samples{but}",
        samples().count()
    )))
}
