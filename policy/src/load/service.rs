//! Compiles `[services.NAME]`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Report, containment, mounts, operation, tunnel};
use crate::mount::Mount;
use crate::preset::{self, Preset};
use crate::problem::Fault;
use crate::settings::{Matches, OperationTable, Period, ServiceTable};
use crate::spanned::Spanned;
use crate::{Authority, Credential, Policy, Service};
use crate::{Pin, Tier, mcp};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const PROTECTED_REFS: [&str; 3] = ["refs/heads/main", "refs/heads/master", "refs/tags/*"];
const DEFAULT_MAX_BODY: usize = 1 << 20;

pub(super) fn load(
    policy: &mut Policy,
    name: &Spanned<String>,
    mut table: ServiceTable,
    stated_hold: Option<Period>,
    report: &mut Report<'_>,
) -> Service {
    let index = policy.services.len();
    // A hold that the file states, for the service or for all, comes before a preset's.
    table.hold = table.hold.or(stated_hold.filter(|_| table.preset.is_some()));
    complete(policy, name, &mut table, report);
    let is_local = crate::local::complete(name, &mut table);
    report.check(name, tunnel::complete(name, &mut table));
    let mounts = mounts::load(index, name, &table, report);
    let protected_refs = protected_refs(&table, report);
    let port = mounts.first().map_or(443, |mount| mount.get_ref().port);
    let connect_to = table
        .connect_to
        .as_ref()
        .and_then(|text| report.check(text, Authority::parse(text.get_ref(), port).map_err(Fault::new)));
    let credential =
        table.credential.as_ref().and_then(|keys| report.check(keys, credential(keys.get_ref().clone())));
    for mount in &mounts {
        report.check(mount, tunnel::check_mount(policy, mount.get_ref(), table.uninspected));
        if let Some(name) = &table.client_certificate {
            report.check(name, check_client_certificate(name.get_ref(), mount.get_ref()));
        }
        if credential.is_some() || table.client_certificate.is_some() {
            report.check(mount, mounts::check_can_hold_secret(mount.get_ref(), connect_to.as_ref()));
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
    let mounts: Vec<Mount> = mounts.into_iter().filter(|_| !is_local).map(Spanned::into_inner).collect();
    let (mut seen, mut seen_urls) = (BTreeSet::new(), BTreeSet::new());
    let origins =
        mounts.iter().filter_map(Mount::origin).filter(|origin| seen.insert(origin.clone())).collect();
    let host_param = table.host_param.unwrap_or(false);
    let mut service = Service {
        urls: mounts.iter().map(Mount::to_string).filter(|url| seen_urls.insert(url.clone())).collect(),
        index,
        is_local,
        name: report.name(name),
        preset: table.preset.map(Spanned::into_inner),
        origins,
        base_path: mounts
            .iter()
            .find(|mount| mount.origin().is_some())
            .map(|mount| mount.base_path.clone())
            .unwrap_or_default(),
        connect_to,
        private: table.private,
        reason: table.reason,
        trace_context: table.trace_context,
        uninspected: table.uninspected,
        ca_file: table.ca_file,
        client_certificate: table.client_certificate.map(Spanned::into_inner),
        credential,
        env: table.env.map(Spanned::into_inner),
        placeholder: table.placeholder,
        base_url_env: table.base_url_env.map(Spanned::into_inner),
        timeout: report.nonzero(table.timeout.as_ref(), DEFAULT_TIMEOUT),
        idle_timeout: report.nonzero(table.idle_timeout.as_ref(), DEFAULT_TIMEOUT),
        hold: table.hold.map(|period| period.0),
        environment: containment::labels(table.environment.as_slice(), report).pop(),
        data: containment::labels(&table.data, report),
        cleared_for: containment::labels(&table.cleared_for, report),
        model_api: table.model_api.unwrap_or(false),
        max_body: table
            .max_body
            .map_or(DEFAULT_MAX_BODY, |size| usize::try_from(size.0).unwrap_or(usize::MAX)),
        operations: Vec::new(),
        keeps_encoded_slashes: table.keeps_encoded_slashes.unwrap_or(false),
        router: Default::default(),
        git_router: Default::default(),
        git_user: table.git_user,
        protected_refs,
        host_param,
    };
    let from_hosts = mounts.iter().filter(|mount| !mount.is_virtual).filter_map(Mount::param_name);
    let shared: Vec<String> = from_hosts.chain(host_param.then_some("host")).map(str::to_owned).collect();
    let teachers = table.operations.values().filter(|operation| operation.ids.is_some());
    let learned: Vec<String> = teachers.flat_map(|operation| operation.params.keys()).cloned().collect();
    for (name, table) in table.operations {
        report.name(&name);
        report.check(&name, operation::add(&mut service, name.get_ref(), table, &shared, &learned));
    }
    service
}

/// Adds what a preset and the protocols bring. Presets are part of the policy, so they enter its digest.
fn complete(policy: &mut Policy, name: &Spanned<String>, table: &mut ServiceTable, report: &mut Report<'_>) {
    let mut fill = |preset: Result<Preset, Fault>, table: &mut ServiceTable, place: Spanned<()>| {
        if let Some(preset) =
            report.check(&place, preset.and_then(|preset| preset.fill(table, &place).map(|()| preset)))
        {
            for digest in [&mut policy.digest, &mut policy.shared_digest] {
                *digest = super::digest([digest.as_str(), preset.source]);
            }
        }
    };
    if let Some(preset) = table.preset.clone() {
        fill(Preset::find(preset.get_ref()), table, Spanned::new(preset.span(), ()));
    }
    if let Some(protocol) = table.protocol.clone() {
        fill(Ok(preset::GIT), table, Spanned::new(protocol.span(), ()));
    }
    let matches = table
        .operations
        .values()
        .filter_map(|operation| operation.matches.clone())
        .flat_map(Matches::into_list);
    let endpoints: BTreeSet<String> = matches
        .filter_map(|text| Some(text.trim().strip_prefix("mcp ")?.split_whitespace().next()?.to_owned()))
        .collect();
    if !endpoints.is_empty() {
        table.operations.entry(Spanned::new(name.span(), mcp::SESSION.into())).or_insert(OperationTable {
            matches: Some(Matches::Several(
                endpoints.iter().map(|path| format!("mcp {path} {}", mcp::SESSION)).collect(),
            )),
            tier: Some(Tier::Read),
            incidental: Some(true),
            ..OperationTable::default()
        });
    }
}

fn protected_refs(table: &ServiceTable, report: &mut Report<'_>) -> Vec<Pin> {
    let pin =
        |name: &str| match Pin::parse(&format!("ref={name}")) {
            Ok(pin) if name.starts_with("refs/") => Ok(pin),
            Ok(_) => Err(Fault::new(format!("`{name}` is not a ref's full name"))
                .help(format!("write refs/heads/{name}"))),
            Err(why) => Err(Fault::new(why)),
        };
    match &table.protected_refs {
        Some(names) => names.iter().filter_map(|name| report.check(name, pin(name.get_ref()))).collect(),
        None => PROTECTED_REFS.into_iter().filter_map(|name| pin(name).ok()).collect(),
    }
}

fn credential(mut keys: toml::Table) -> Result<Credential, Fault> {
    keys.entry("type").or_insert("bearer".into());
    let credential: Credential =
        keys.try_into().map_err(|error: toml::de::Error| Fault::from_serde(error.message()))?;
    credential.check()?;
    Ok(credential)
}

fn check_client_certificate(name: &str, mount: &Mount) -> Result<(), Fault> {
    if mount.scheme == crate::Scheme::Http {
        return Err(Fault::new("a client certificate needs TLS").help("use https://"));
    }
    crate::settings::check_secret_name("client_certificate", name)
}

pub(crate) fn check_variable(name: &str) -> Result<(), Fault> {
    let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_valid {
        Ok(())
    } else {
        Err(Fault::new(format!("`{}` is not the name of an environment variable", name.escape_debug())))
    }
}
