//! From the file's text to a [`Policy`], with every problem found on the way.

mod agent;
mod approvals;
mod containment;
mod matches;
mod mounts;
mod notify;
mod operation;
mod secrets;
mod service;
mod test;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};

pub(crate) use self::service::check_variable;
use crate::grant::is_name;
use crate::problem::Fault;
use crate::settings::{File, Period};
use crate::spanned::Spanned;
use crate::{Policy, Problem, Problems};

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_REPORTED: usize = 100;

pub(crate) fn load(source: &str) -> Result<Policy, Problems> {
    let fatal = |fault: Fault, source: &str, offset| Problems(vec![fault.at(source, offset)]);
    if source.len() > MAX_FILE_BYTES {
        return Err(fatal(Fault::new("a policy file is at most 16 MiB"), "", 0));
    }
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let file: File = toml::from_str(&source).map_err(|error| {
        fatal(Fault::from_serde(error.message()), &source, error.span().map_or(0, |span| span.start))
    })?;
    match &file.version {
        Some(version) if *version.get_ref() == 1 => {}
        Some(version) => {
            return Err(fatal(
                Fault::new("this Keyleash reads only version 1"),
                &source,
                version.span().start,
            ));
        }
        None => {
            return Err(fatal(
                Fault::new("missing key `version`").help("start the file with `version = 1`"),
                "",
                0,
            ));
        }
    }

    let mut report = Report { source: &source, errors: Vec::new(), warnings: Vec::new() };
    let mut policy = Policy { digest: digest([source.as_str()]), ..Policy::default() };
    policy.shared_digest = shared_digest(&source);
    if let Some(server) = file.server {
        report.check(&server, server.get_ref().check());
        policy.server = server.into_inner();
    }
    if let Some(sso) = file.sso {
        report.check(&sso, sso.get_ref().check());
        policy.sso = Some(sso.into_inner());
    }
    for (name, table) in file.services {
        let service = service::load(&mut policy, &name, table, file.approvals.hold, &mut report);
        policy.services.push(Arc::new(service));
    }
    policy.secret_sources = secrets::load(&policy, &file.secrets, &mut report);
    for (name, table) in file.sums {
        let sum = containment::sum(&policy, &name, table, &mut report);
        policy.sums.push(sum);
    }
    for (name, table) in file.agents {
        let agent = agent::load(&policy, &name, table, &mut report);
        containment::check_clearance(&policy, &name, &agent, &mut report);
        policy.can_expire |=
            agent.expires.is_some() || agent.rules().iter().any(|rule| rule.expires.is_some());
        policy.agent_index.insert(agent.name.clone(), agent.index);
        policy.agents.push(Arc::new(agent));
    }
    for (name, table) in file.notify {
        let channel = notify::load(&policy, &name, table, &mut report);
        policy.channels.push(channel);
    }
    for (name, table) in file.windows {
        let window = containment::window(&policy, &name, table, &mut report);
        policy.windows.extend(window);
    }
    policy.detections = containment::detections(&policy, file.detections, &mut report);
    policy.approvals = approvals::load(&policy, file.approvals, &mut report);
    policy.tests = test::load(&policy, file.tests, &mut report);
    (policy.audit, policy.source) = (file.audit, source.clone());

    report.errors.sort_by_key(|problem| (problem.line, problem.column));
    policy.warnings = Problems(report.warnings);
    if report.errors.is_empty() { Ok(policy) } else { Err(Problems(report.errors)) }
}

fn shared_digest(source: &str) -> String {
    let mut tables: toml::Table = source.parse().unwrap_or_default();
    tables.remove("server");
    digest([tables.to_string().as_str()])
}

pub(crate) fn digest<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut context = Context::new(&SHA256);
    texts.into_iter().for_each(|text| context.update(text.as_bytes()));
    hex::encode(context.finish())
}

/// Collects problems, so that one run of `check` shows them all.
pub(crate) struct Report<'s> {
    source: &'s str,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Report<'_> {
    pub fn error<P>(&mut self, place: &Spanned<P>, fault: Fault) {
        if self.errors.len() < MAX_REPORTED {
            self.errors.push(fault.at(self.source, place.span().start));
        }
    }

    pub fn warn<P>(&mut self, place: &Spanned<P>, fault: Fault) {
        if self.warnings.len() < MAX_REPORTED {
            self.warnings.push(fault.at(self.source, place.span().start));
        }
    }

    pub fn check<P, T>(&mut self, place: &Spanned<P>, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.error(place, fault)).ok()
    }

    fn name(&mut self, name: &Spanned<String>) -> String {
        if !is_name(name.get_ref()) {
            let fault = Fault::new(format!("`{}` is not a valid name", name.get_ref().escape_debug()));
            self.error(name, fault.help("use up to 128 ASCII letters, digits, `.`, `_` and `-`"));
        }
        name.get_ref().clone()
    }

    fn nonzero(&mut self, period: Option<&Spanned<Period>>, default: Duration) -> Duration {
        let Some(period) = period else { return default };
        if period.get_ref().0.is_zero() {
            self.error(period, Fault::new("this duration must be more than zero"));
        }
        period.get_ref().0
    }
}
