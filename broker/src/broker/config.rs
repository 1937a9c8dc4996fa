//! The policy in force and all that is made from it, swapped as one value.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use keyleash_policy::{Agent, Channel, Policy, Rate, Service};
use keyleash_sdk::Code;

use crate::credentials::{Keyring, Secrets};
use crate::evidence::collector_client;
use crate::home::Home;
use crate::identities::KeySets;
use crate::notify::Link;
use crate::outbound::{Dialler, Route, Upstream};
use crate::refusal::{Refusal, Refused};
use crate::tokens::Node;

const LARGEST_POLICY: u64 = 16 << 20;

pub struct Config {
    pub policy: Arc<Policy>,
    pub keyring: Keyring,
    /// The way to an HTTPS collector.
    pub collector: Option<Upstream>,
    pub channels: Arc<[Link]>,
    pub key_sets: KeySets,
    /// By service.
    upstreams: Vec<(Route, Upstream)>,
    /// By agent.
    rates: Vec<Option<Arc<DefaultDirectRateLimiter>>>,
}

pub fn read_policy(home: &Home) -> anyhow::Result<Policy> {
    let file = home.policy_file.display().to_string();
    let read = || {
        anyhow::ensure!(
            home.policy_file.metadata()?.len() <= LARGEST_POLICY,
            "it is over {LARGEST_POLICY} bytes"
        );
        Ok(std::fs::read_to_string(&home.policy_file)?)
    };
    let source = read().with_context(|| format!("cannot read the policy file {file}"))?;
    let policy = Policy::parse(&source).map_err(|problems| anyhow!(problems.render(&file, &source)))?;
    policy.expire(jiff::Timestamp::now());
    Ok(policy)
}

impl Config {
    /// Connections and rates that have not changed carry over from `old`.
    pub fn new(
        policy: Policy,
        old: Option<&Self>,
        home: &Home,
        dialler: &Arc<Dialler>,
        secrets: &Arc<Secrets>,
    ) -> anyhow::Result<Self> {
        let rate = |agent: &Arc<Agent>| {
            let same =
                old.and_then(|old| old.policy.agent(&agent.name).filter(|before| before.rate == agent.rate));
            same.and_then(|before| old?.rates.get(before.index)?.clone()).or_else(|| limiter(agent.rate?))
        };
        let upstream = |service: &Arc<Service>| {
            let route = route(service, home)?;
            let before = old.and_then(|old| old.upstreams.get(old.policy.service(&service.name)?.index));
            match before.filter(|(before, _)| *before == route) {
                Some(kept) => Ok(kept.clone()),
                None => Ok((route.clone(), connect(service, dialler, route)?)),
            }
        };
        let upstreams: Vec<_> = policy.services().iter().map(upstream).collect::<anyhow::Result<_>>()?;
        let (rates, policy) = (policy.agents().iter().map(rate).collect(), Arc::new(policy));
        let clients = upstreams.iter().map(|(_, upstream)| upstream);
        Ok(Self {
            keyring: Keyring::new(&policy, clients, secrets, home, dialler)?,
            channels: links(&policy, home, dialler)?,
            key_sets: KeySets::new(&policy, home, dialler)?,
            collector: collector_client(&policy, home, dialler)?,
            policy,
            upstreams,
            rates,
        })
    }

    /// Finds what would keep a policy that parses from coming into force.
    pub fn check(policy: &Policy, home: &Home) -> anyhow::Result<()> {
        let dialler = Dialler::new(Vec::new());
        links(policy, home, &dialler)?;
        KeySets::new(policy, home, &dialler)?;
        collector_client(policy, home, &dialler)?;
        Keyring::check_files(policy, home, &dialler)?;
        policy
            .services()
            .iter()
            .try_for_each(|service| connect(service, &dialler, route(service, home)?).map(drop))
    }

    pub fn service(&self, name: &str) -> Refused<&Service> {
        self.policy.service(name).map(|service| &**service).ok_or_else(|| Refusal::not_found("service", name))
    }

    pub fn agent(&self, name: &str) -> Refused<&Agent> {
        let unknown = || Refusal::new(Code::NotFound, format!("the policy in force has no agent `{name}`"));
        self.policy.agent(name).map(|agent| &**agent).ok_or_else(unknown)
    }

    pub fn channel(&self, name: &str) -> Option<&Link> {
        self.channels.iter().find(|link| link.settings.name == name)
    }

    pub fn upstream(&self, service: &Service) -> Refused<&Upstream> {
        self.upstreams
            .get(service.index)
            .map(|(_, upstream)| upstream)
            .ok_or_else(|| Refusal::not_found("service", &service.name))
    }

    /// An agent's rate is shared by all its tasks, and binds what it delegates too.
    pub fn check_rate(&self, node: &Node) -> Refused<()> {
        for agent in node.agents().filter_map(|name| self.policy.agent(name)) {
            if let Some(Some(limiter)) = self.rates.get(agent.index)
                && let Err(until) = limiter.check()
            {
                return Err(Refusal::new(
                    Code::RateLimited,
                    format!("the agent `{}` is calling faster than its rate", agent.name),
                )
                .rule(format!("agents.{}.rate", agent.name))
                .retry_after(until.wait_time_from(limiter.clock().now()).as_secs() + 1));
            }
        }
        Ok(())
    }

    /// Channels are listed too, as `notify.NAME`.
    pub fn services_using(&self, secret: &str) -> Vec<String> {
        let uses = |service: &&Arc<Service>| service.secrets().any(|used| used == secret);
        let services = self.policy.services().iter().filter(uses).map(|service| service.name.clone());
        let channels =
            self.policy.channels().iter().filter(|channel| channel.kind.secrets().contains(&secret));
        services.chain(channels.map(|channel| format!("notify.{}", channel.name))).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let failed = self.policy.failed_tests().into_iter().map(|failure| format!("a test fails: {failure}"));
        self.policy
            .warnings()
            .iter()
            .map(ToString::to_string)
            .chain(failed)
            .chain(self.keyring.warnings())
            .collect()
    }
}

fn route(service: &Service, home: &Home) -> anyhow::Result<Route> {
    let extra_ca_pem = read_ca(service.ca_file.as_deref(), home)
        .with_context(|| format!("services.{}.ca_file", service.name))?;
    Ok(Route { connect_to: service.connect_to.clone(), private: service.private, extra_ca_pem })
}

pub fn read_ca(file: Option<&Path>, home: &Home) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(path) = file.map(|file| home.beside_policy(file)) else { return Ok(None) };
    std::fs::read(&path).map(Some).with_context(|| format!("cannot read {}", path.display()))
}

fn links(policy: &Policy, home: &Home, dialler: &Arc<Dialler>) -> anyhow::Result<Arc<[Link]>> {
    let link = |channel: &Channel| {
        let extra_ca_pem = read_ca(channel.ca_file.as_deref(), home)?;
        let route = Route { connect_to: channel.connect_to.clone(), private: channel.private, extra_ca_pem };
        anyhow::Ok(Link { settings: channel.clone(), upstream: Upstream::new(dialler.clone(), route)? })
    };
    policy
        .channels()
        .iter()
        .map(|channel| link(channel).with_context(|| format!("notify.{}.ca_file", channel.name)))
        .collect()
}

fn connect(service: &Service, dialler: &Arc<Dialler>, route: Route) -> anyhow::Result<Upstream> {
    Upstream::new(dialler.clone(), route).with_context(|| format!("services.{}.ca_file", service.name))
}

fn limiter(Rate { count, per }: Rate) -> Option<Arc<DefaultDirectRateLimiter>> {
    let period = (per / count.get()).max(std::time::Duration::from_nanos(1));
    Some(Arc::new(RateLimiter::direct(Quota::with_period(period)?.allow_burst(count))))
}
