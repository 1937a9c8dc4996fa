//! Compiles `uninspected = true`: a service whose one operation is a tunnel to its hosts.

use crate::mount::Mount;
use crate::problem::Fault;
use crate::settings::{Matches, OperationTable, ServiceTable};
use crate::spanned::Spanned;
use crate::{Authority, Policy, Scheme, Tier};

/// The operation's name, and its `match`.
pub(super) const TUNNEL: &str = "tunnel";

/// A tunnel can send anything, so like a WebSocket it is no read.
pub(super) fn complete(name: &Spanned<String>, table: &mut ServiceTable) -> Result<(), Fault> {
    if !table.uninspected {
        let mut matches =
            table.operations.values().filter_map(|it| it.matches.clone()).flat_map(Matches::into_list);
        return match matches.any(|text| text.trim() == TUNNEL) {
            true => {
                Err(Fault::new("a tunnel is not a `match`").help("set `uninspected = true` on the service"))
            }
            false => Ok(()),
        };
    }
    if table.credential.is_some()
        || table.client_certificate.is_some()
        || table.ca_file.is_some()
        || !table.operations.is_empty()
    {
        return Err(Fault::new("an uninspected service has no credential, `ca_file`, preset or operations")
            .help("the gateway cannot see into its tunnels"));
    }
    let operation = OperationTable {
        matches: Some(Matches::One(TUNNEL.into())),
        tier: Some(Tier::Write),
        ..Default::default()
    };
    table.operations.insert(Spanned::new(name.span(), TUNNEL.into()), operation);
    Ok(())
}

/// Called before `mount` is added. A tunnel reaches all of a host, past any other service's rules there.
pub(super) fn check_mount(policy: &Policy, mount: &Mount, uninspected: bool) -> Result<(), Fault> {
    let origin = mount.origin();
    if uninspected && (origin.is_none() || mount.scheme != Scheme::Https || !mount.base_path.is_empty()) {
        return Err(Fault::new("an uninspected service names whole https:// hosts, with no pattern or path"));
    }
    let others = origin.iter().flat_map(|origin| policy.mounts.at(&origin.authority));
    let mut others =
        others.filter(|other| other.hosts == mount.hosts).filter_map(|it| policy.services.get(it.service));
    match others.find(|other| uninspected || other.uninspected) {
        Some(other) => Err(Fault::new(format!(
            "an uninspected service cannot share a host, and `{}` has this one",
            other.name
        ))),
        None => Ok(()),
    }
}

impl Policy {
    /// Whether a `CONNECT` to this host leads to the host itself. If so it is a call to `/`, to be decided.
    pub fn is_uninspected(&self, authority: &Authority) -> bool {
        let service = self.mounts.at(authority).first().and_then(|mount| self.services.get(mount.service));
        service.is_some_and(|service| service.uninspected)
    }
}
