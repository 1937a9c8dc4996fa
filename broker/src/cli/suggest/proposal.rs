//! The change to the policy that answers each refusal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use http::HeaderMap;
use keyleash_policy::{Authority, Host, Origin, Policy, Request, Scheme, Service, Tier};
use keyleash_sdk::{Code, RefusedCall};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toml_edit::InlineTable;

use crate::cli::policy_draft::{PolicyDraft, preset_services, slug, unused_name};

/// Past this many grants for one operation, the parameters that vary are no longer pinned.
const MAX_GRANTS_OF_AN_OPERATION: usize = 5;
const MAX_NEW_SERVICES_AND_OPERATIONS: usize = 50;
const ESCAPED_IN_A_PIN: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'@');

type Params = BTreeMap<String, String>;

pub struct Proposal<'a> {
    pub draft: PolicyDraft,
    pub grants: Vec<String>,
    pub notes: BTreeSet<String>,
    agent: &'a str,
    /// The draft as it stands.
    policy: Policy,
    /// By service and selector.
    wanted: BTreeMap<(String, String), BTreeSet<Params>>,
    additions: usize,
}

/// The narrowest grant for a call whose operation is known.
pub fn wanted_grant(call: &RefusedCall) -> Option<String> {
    Some(grant(call.service.as_ref()?, call.operation.as_ref()?, &call.params))
}

impl<'a> Proposal<'a> {
    pub fn answering(refused: &[RefusedCall], agent: &'a str, draft: PolicyDraft) -> Result<Self> {
        let policy = draft.policy()?;
        let (grants, notes, wanted) = Default::default();
        let mut proposal = Self { draft, grants, notes, agent, policy, wanted, additions: 0 };
        for call in refused {
            let why_not = match (call.code, call.rule.as_deref()) {
                (Code::NotGranted | Code::HostNotAllowed, Some("default deny")) => {
                    match proposal.answer(call) {
                        Some(()) => continue,
                        None => "no rule can be suggested for it".to_owned(),
                    }
                }
                (_, Some("scope")) => "it is outside the task's --scope".to_owned(),
                (code, rule) => {
                    format!("{code}{}", rule.map(|rule| format!(", by {rule}")).unwrap_or_default())
                }
            };
            let target = format!("{} {}{}", call.method, call.host.as_deref().unwrap_or_default(), call.path);
            proposal
                .notes
                .insert(format!("stays refused: {:.160} ({why_not})", wanted_grant(call).unwrap_or(target)));
        }
        for ((service, selector), calls) in std::mem::take(&mut proposal.wanted) {
            for params in narrowest(calls) {
                proposal.add_grant(&service, &selector, &params);
            }
        }
        Ok(proposal)
    }

    fn answer(&mut self, call: &RefusedCall) -> Option<()> {
        if let (Some(service), Some(operation)) = (&call.service, &call.operation) {
            self.want(service, operation, call.params.clone());
            return Some(());
        }
        let authority = Authority { host: call.host.as_ref()?.parse().ok()?, port: call.port? };
        let service = self.service_at(&authority, &call.path).or_else(|| self.add_service(&authority))?;
        if service.uninspected {
            self.want(&service.name, "tunnel", Params::new());
        } else if call.method == "CONNECT" {
            self.notes
                .insert(format!("{authority} was refused before any request was seen; reads are a guess"));
            if service.operations.is_empty() {
                self.add_operation(&service, "get", "GET /{*path}", Tier::Read)?;
            }
            self.want(&service.name, "@read", Params::new());
        } else {
            let origin = service.origins.iter().find(|origin| origin.authority == authority)?;
            let (operation, params) =
                self.operation_of(origin, call).or_else(|| self.add_exact(&service, call))?;
            self.want(&service.name, &operation, params);
        }
        Some(())
    }

    fn want(&mut self, service: &str, selector: &str, params: Params) {
        self.wanted.entry((service.to_owned(), selector.to_owned())).or_default().insert(params);
    }

    fn service_at(&self, authority: &Authority, path: &str) -> Option<Arc<Service>> {
        let there = self.policy.services().iter().filter(|service| is_at(service, authority));
        there
            .max_by_key(|service| path.starts_with(&service.base_path).then_some(service.base_path.len()))
            .cloned()
    }

    fn operation_of(&self, origin: &Origin, call: &RefusedCall) -> Option<(String, Params)> {
        let (method, headers) = (call.method.parse().ok()?, HeaderMap::new());
        let request = Request {
            method: &method,
            origin,
            path: &call.path,
            query: None,
            headers: &headers,
            websocket: false,
        };
        let described = self.policy.describe(request).ok()?;
        let action = described.actions().first()?;
        Some((
            action.operation.name.clone(),
            action.named().map(|(name, value)| (name.into(), value.into())).collect(),
        ))
    }

    /// With no credential: which secret a host gets is never the agent's suggestion.
    fn add_service(&mut self, authority: &Authority) -> Option<Arc<Service>> {
        let Host::Name(host) = &authority.host else { return None };
        let preset = preset_services().find(|preset| is_at(preset, authority));
        let name = preset.as_ref().map_or_else(|| slug(host), |preset| preset.name.clone());
        let name = unused_name(&name, |name| self.policy.service(name).is_some());
        let scheme = if authority.port == 80 { Scheme::Http } else { Scheme::Https };
        let url = Origin { scheme, authority: authority.clone() }.to_string();
        self.add(|draft| match &preset {
            Some(preset) => draft.set(&["services", &name], "preset", &preset.name),
            None => draft.set(&["services", &name], "url", url),
        })?;
        self.policy.service(&name).cloned()
    }

    /// Only a person knows whether a change can be undone, so any is taken to be irreversible.
    fn add_exact(&mut self, service: &Service, call: &RefusedCall) -> Option<(String, Params)> {
        let is_literal =
            |path: &&str| path.bytes().all(|byte| byte.is_ascii_graphic() && !b"{}*".contains(&byte));
        let path = call.path.strip_prefix(&service.base_path).filter(is_literal)?;
        let (method, tier) = match call.method.as_str() {
            "GET" | "HEAD" => ("GET", Tier::Read),
            other => (other, Tier::Irreversible),
        };
        let name = unused_name(&slug(&format!("{method} {path}")), |name| service.operation(name).is_some());
        self.add_operation(service, &name, &format!("{method} {path}"), tier)?;
        Some((name, Params::new()))
    }

    fn add_operation(&mut self, service: &Service, name: &str, matches: &str, tier: Tier) -> Option<()> {
        let operation = InlineTable::from_iter([("match", matches), ("tier", tier.as_str())]);
        self.add(|draft| draft.set(&["services", &service.name, "operations"], name, operation))
    }

    fn add(&mut self, change: impl FnOnce(&mut PolicyDraft) -> Option<()>) -> Option<()> {
        self.additions += 1;
        (self.additions <= MAX_NEW_SERVICES_AND_OPERATIONS).then_some(())?;
        self.policy = self.draft.attempt(change)?;
        Some(())
    }

    fn add_grant(&mut self, service: &str, selector: &str, params: &Params) -> Option<()> {
        let text = grant(service, selector, params);
        let operation = self.policy.service(service)?.operation(selector);
        if self.policy.check_scope(&[], self.agent, &text.parse().ok()?).is_ok() {
            let mut rules = self.policy.agent(self.agent)?.permits();
            let condition = rules
                .find_map(|rule| rule.when().filter(|_| operation.is_some_and(|it| rule.grant.covers(it))))?;
            self.notes.insert(format!("stays refused: {text} (granted only when {condition})"));
            return None;
        }
        let list = if operation.is_some_and(|it| it.tier == Tier::Irreversible) { "ask" } else { "allow" };
        self.policy = self.draft.attempt(|draft| draft.append(&["agents", self.agent], list, &text))?;
        self.grants.push(text);
        Some(())
    }
}

fn is_at(service: &Service, authority: &Authority) -> bool {
    service.origins.iter().any(|origin| origin.authority == *authority)
}

fn narrowest(mut calls: BTreeSet<Params>) -> BTreeSet<Params> {
    while calls.len() > MAX_GRANTS_OF_AN_OPERATION {
        let variety =
            |name: &&String| calls.iter().map(|params| params.get(*name)).collect::<BTreeSet<_>>().len();
        let names: BTreeSet<&String> = calls.iter().flat_map(Params::keys).collect();
        let most_varied = names.into_iter().max_by_key(variety).cloned();
        let without = |params: Params| {
            params.into_iter().filter(|(name, _)| Some(name) != most_varied.as_ref()).collect()
        };
        calls = calls.into_iter().map(without).collect();
    }
    calls
}

fn grant(service: &str, selector: &str, params: &Params) -> String {
    let pins = params.iter().filter(|(_, value)| !value.is_empty());
    let pins = pins.map(|(name, value)| format!(",{name}={}", utf8_percent_encode(value, ESCAPED_IN_A_PIN)));
    format!("{service}:{selector}{}", pins.collect::<String>())
}
