//! The compiled policy.

use std::collections::HashMap;
use std::sync::Arc;

use crate::mount::Mounts;
use crate::settings::Sso;
use crate::{Agent, Approvals, Channel, Problems, Server, Service};

#[derive(Debug, Default)]
pub struct Policy {
    pub(crate) digest: String,
    pub(crate) warnings: Problems,
    pub(crate) server: Server,
    pub(crate) sso: Option<Sso>,
    pub(crate) approvals: Approvals,
    pub(crate) channels: Vec<Channel>,
    /// Sorted by name, like `agents`.
    pub(crate) services: Vec<Arc<Service>>,
    pub(crate) agents: Vec<Arc<Agent>>,
    pub(crate) agent_index: HashMap<String, usize>,
    pub(crate) mounts: Mounts,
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

    pub fn warnings(&self) -> &Problems {
        &self.warnings
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn sso(&self) -> Option<&Sso> {
        self.sso.as_ref()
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

    pub fn agents(&self) -> &[Arc<Agent>] {
        &self.agents
    }

    pub fn agent(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(*self.agent_index.get(name)?)
    }
}
