//! The compiled policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::Authority;
use crate::budget::Sum;
use crate::expiry::Present;
use crate::mount::Mounts;
use crate::settings::Sso;
use crate::settings::{Endpoint, SecretSource};
use crate::{Agent, Approvals, Channel, Detections, Problems, Server, Service, Window};

#[derive(Debug, Default)]
pub struct Policy {
    pub(crate) digest: String,
    pub(crate) shared_digest: String,
    pub(crate) source: String,
    pub(crate) audit: crate::settings::AuditSettings,
    pub(crate) tests: Vec<crate::Test>,
    pub(crate) warnings: Problems,
    pub(crate) server: Server,
    pub(crate) sso: Option<Sso>,
    pub(crate) approvals: Approvals,
    pub(crate) sums: Vec<Sum>,
    pub(crate) windows: Vec<Window>,
    pub(crate) detections: Detections,
    pub(crate) present: Arc<Present>,
    pub(crate) can_expire: bool,
    pub(crate) channels: Vec<Channel>,
    /// Sorted by name, like `agents`.
    pub(crate) services: Vec<Arc<Service>>,
    pub(crate) agents: Vec<Arc<Agent>>,
    pub(crate) agent_index: HashMap<String, usize>,
    pub(crate) mounts: Mounts,
    pub(crate) secret_sources: BTreeMap<String, SecretSource>,
}

impl Policy {
    pub fn parse(source: &str) -> Result<Self, Problems> {
        crate::load::load(source)
    }

    /// A policy that denies everything.
    pub fn empty() -> Self {
        Self { digest: crate::load::digest([""]), ..Self::default() }
    }

    /// SHA-256, in hex, of the file and the presets that it uses. Line ends and a byte order mark do not count.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The same without `[server]`, in which the nodes of a cluster may differ.
    pub fn shared_digest(&self) -> &str {
        &self.shared_digest
    }

    pub fn warnings(&self) -> &Problems {
        &self.warnings
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn sso(&self) -> Option<&Sso> {
        self.sso.as_ref()
    }

    pub fn audit(&self) -> &crate::settings::AuditSettings {
        &self.audit
    }

    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    pub fn detections(&self) -> &Detections {
        &self.detections
    }

    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    pub fn services(&self) -> &[Arc<Service>] {
        &self.services
    }

    pub fn service(&self, name: &str) -> Option<&Arc<Service>> {
        self.services.get(self.services.binary_search_by(|known| known.name.as_str().cmp(name)).ok()?)
    }

    /// The secrets that are kept outside Keyleash, by name.
    pub fn secret_sources(&self) -> &BTreeMap<String, SecretSource> {
        &self.secret_sources
    }

    /// The services whose OAuth tokens come from that host, each with its endpoint.
    pub fn token_endpoints(&self, authority: &Authority) -> impl Iterator<Item = (&Service, &Endpoint)> {
        let all = self
            .services
            .iter()
            .filter_map(|service| Some((&**service, service.credential.as_ref()?.token_url()?)));
        all.filter(move |(_, endpoint)| endpoint.origin.authority == *authority)
    }

    pub fn agents(&self) -> &[Arc<Agent>] {
        &self.agents
    }

    pub fn agent(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(*self.agent_index.get(name)?)
    }
}
