//! Compiles where a service lives: `url`, `hosts`, `api_paths`, `git_url` and `virtual_hosts`.

use super::Report;
use crate::mount::{Hosts, Mount};
use crate::problem::Fault;
use crate::settings::ServiceTable;
use crate::spanned::Spanned;
use crate::{Authority, Host, Scheme};

pub(super) fn load(
    index: usize,
    name: &Spanned<String>,
    table: &ServiceTable,
    report: &mut Report<'_>,
) -> Vec<Spanned<Mount>> {
    if table.url.is_none() && table.hosts.as_ref().is_none_or(Vec::is_empty) {
        report.error(name, Fault::new(format!("the service `{name}` has no `url`")));
    }
    let mut parse = |place: &Spanned<String>, url: &str| {
        Some(Spanned::new(place.span(), report.check(place, Mount::parse(index, url))?))
    };
    let first = table.url.as_ref().and_then(|url| parse(url, url.get_ref()));
    let mut mounts = Vec::from_iter(first.clone());

    // An entry of `hosts` is a URL, or a host that shares the scheme and path of `url`.
    let (scheme, path) = first
        .as_ref()
        .map_or((Scheme::Https, ""), |mount| (mount.get_ref().scheme, &mount.get_ref().base_path));
    for host in table.hosts.iter().flatten() {
        let url = if host.get_ref().contains('/') {
            host.get_ref().clone()
        } else {
            format!("{scheme}://{host}{path}")
        };
        mounts.extend(parse(host, &url));
    }
    if let (Some(url), Some(origin)) = (&table.url, first.as_ref().and_then(|mount| mount.get_ref().origin()))
    {
        mounts.extend(
            table
                .api_paths
                .iter()
                .flatten()
                .filter_map(|path| parse(url, &format!("{origin}/{}", path.trim_start_matches('/')))),
        );
    }
    if let Some(name) = &table.virtual_hosts {
        let under = mounts
            .iter()
            .filter_map(|mount| Some(Spanned::new(mount.span(), mount.get_ref().virtual_hosts(name)?)));
        mounts.extend(under.collect::<Vec<_>>());
    }
    // With a `git_url`, repositories are served there alone: an API's path could be made to look like one.
    if let Some(git) = table.git_url.as_ref().and_then(|url| parse(url, url.get_ref())) {
        let is_shared = mounts.contains(&git);
        for mount in &mut mounts {
            mount.get_mut().serves_git = *mount == git;
        }
        if !is_shared {
            mounts.push(Spanned::new(git.span(), git.into_inner().git_only()));
        }
    }
    mounts
}

pub(super) fn check_can_hold_secret(mount: &Mount, connect_to: Option<&Authority>) -> Result<(), Fault> {
    let is_local = match &mount.hosts {
        Hosts::One(host) => connect_to.map_or(host, |address| &address.host).is_loopback(),
        Hosts::Under { suffix, .. } => connect_to
            .map_or(mount.is_virtual && suffix == ".localhost", |address| Host::is_loopback(&address.host)),
    };
    if mount.scheme == Scheme::Http && !is_local {
        return Err(Fault::new("the credential would cross the network in the clear").help("use https://"));
    }
    // Virtual hosts are all run by the service itself.
    if let Hosts::Under { suffix, .. } = &mount.hosts
        && !mount.is_virtual
        && psl::suffix_str(&format!("any{suffix}")).is_none_or(|public| public.len() + 1 >= suffix.len())
    {
        return Err(Fault::new(format!(
            "anyone can own a host under `*{suffix}`, so it cannot get a credential"
        ))
        .help("name the hosts"));
    }
    Ok(())
}
