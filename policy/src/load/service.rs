//! Compiles `[services.NAME]`.

use std::time::Duration;

use toml::Spanned;

use super::{Report, operation};
use crate::mount::{Hosts, Mount};
use crate::problem::Fault;
use crate::settings::ServiceTable;
use crate::{Authority, Credential, Policy, Scheme, Service};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_MAX_BODY: usize = 1 << 20;

pub(super) fn load(
    policy: &mut Policy,
    name: &Spanned<String>,
    table: ServiceTable,
    report: &mut Report<'_>,
) -> Service {
    let index = policy.services.len();
    let mounts = mounts(index, name, &table, report);
    let port = mounts.first().map_or(443, |mount| mount.get_ref().port);
    let connect_to = table
        .connect_to
        .as_ref()
        .and_then(|text| report.check(text, Authority::parse(text.get_ref(), port).map_err(Fault::new)));
    let credential =
        table.credential.as_ref().and_then(|keys| report.check(keys, credential(keys.get_ref().clone())));
    for mount in &mounts {
        if credential.is_some() {
            report.check(mount, check_can_hold_secret(mount.get_ref(), connect_to.as_ref()));
        }
        if let Err(other) = policy.mounts.insert(mount.get_ref().clone()) {
            let other = policy.services.get(other).map_or(name.get_ref(), |service| &service.name);
            report.error(mount, Fault::new(format!("the service `{other}` already has this host and path")));
        }
    }
    for variable in table.env.iter().chain(&table.base_url_env) {
        report.check(variable, check_variable(variable.get_ref()));
    }
    if table.operations.is_empty() {
        report
            .warn(name, Fault::new(format!("`{name}` has no operations, so every request to it is denied")));
    }
    let mounts: Vec<Mount> = mounts.into_iter().map(Spanned::into_inner).collect();
    let mut service = Service {
        index,
        name: report.name(name),
        origins: mounts.iter().filter_map(Mount::origin).collect(),
        base_path: mounts
            .iter()
            .find(|mount| mount.origin().is_some())
            .map(|mount| mount.base_path.clone())
            .unwrap_or_default(),
        connect_to,
        private: table.private,
        ca_file: table.ca_file,
        credential,
        env: table.env.map(Spanned::into_inner),
        placeholder: table.placeholder,
        base_url_env: table.base_url_env.map(Spanned::into_inner),
        timeout: report.nonzero(table.timeout.as_ref(), DEFAULT_TIMEOUT),
        idle_timeout: report.nonzero(table.idle_timeout.as_ref(), DEFAULT_TIMEOUT),
        hold: table.hold.map(|period| period.0),
        max_body: table
            .max_body
            .map_or(DEFAULT_MAX_BODY, |size| usize::try_from(size.0).unwrap_or(usize::MAX)),
        operations: Vec::new(),
        keeps_encoded_slashes: table.keeps_encoded_slashes.unwrap_or(false),
        router: Default::default(),
    };
    for (name, table) in table.operations {
        report.name(&name);
        report.check(&name, operation::add(&mut service, &mounts, name.get_ref(), table));
    }
    service
}

/// An entry of `hosts` is a URL, or a host that shares the scheme and path of `url`.
fn mounts(
    index: usize,
    name: &Spanned<String>,
    table: &ServiceTable,
    report: &mut Report<'_>,
) -> Vec<Spanned<Mount>> {
    let first = table.url.as_ref().and_then(|url| {
        Some(Spanned::new(url.span(), report.check(url, Mount::parse(index, url.get_ref()))?))
    });
    let (scheme, path) = first
        .as_ref()
        .map_or((Scheme::Https, ""), |mount| (mount.get_ref().scheme, &mount.get_ref().base_path));
    let mut mounts = Vec::from_iter(first.clone());
    for host in table.hosts.iter().flatten() {
        let url = if host.get_ref().contains('/') {
            host.get_ref().clone()
        } else {
            format!("{scheme}://{host}{path}")
        };
        mounts.extend(
            report.check(host, Mount::parse(index, &url)).map(|mount| Spanned::new(host.span(), mount)),
        );
    }
    if table.url.is_none() && table.hosts.as_ref().is_none_or(Vec::is_empty) {
        report.error(name, Fault::new(format!("the service `{name}` has no `url`")));
    }
    mounts
}

fn credential(mut keys: toml::Table) -> Result<Credential, Fault> {
    keys.entry("type").or_insert("bearer".into());
    let credential: Credential =
        keys.try_into().map_err(|error: toml::de::Error| Fault::from_serde(error.message()))?;
    credential.check()?;
    Ok(credential)
}

fn check_can_hold_secret(mount: &Mount, connect_to: Option<&Authority>) -> Result<(), Fault> {
    let is_local = match (connect_to, &mount.hosts) {
        (Some(Authority { host, .. }), _) | (None, Hosts::One(host)) => host.is_loopback(),
        (None, Hosts::Under { .. }) => false,
    };
    if mount.scheme == Scheme::Http && !is_local {
        return Err(Fault::new("the credential would cross the network in the clear").help("use https://"));
    }
    if let Hosts::Under { suffix, .. } = &mount.hosts
        && suffix.matches('.').count() < 2
    {
        return Err(Fault::new(format!(
            "anyone can own a host under `*{suffix}`, so it cannot get a credential"
        ))
        .help("name the hosts"));
    }
    Ok(())
}

fn check_variable(name: &str) -> Result<(), Fault> {
    let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_valid {
        Ok(())
    } else {
        Err(Fault::new(format!("`{}` is not the name of an environment variable", name.escape_debug())))
    }
}
