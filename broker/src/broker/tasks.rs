//! Looking at agents, tasks and tokens.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use keyleash_policy::{Agent, Service};
use keyleash_sdk::{AgentInfo, Role, SelfInfo, ServiceInfo, TaskInfo, TaskQuery, User};

use super::Broker;
use crate::identities::require_any;
use crate::refusal::Refused;
use crate::tokens::Node;

const OVERSEERS: &[Role] = &[Role::Admin, Role::Security];

impl Broker {
    pub fn list_agents(&self, user: &User) -> Refused<Vec<AgentInfo>> {
        require_any(user, OVERSEERS)?;
        let trees = self.tokens.tree().trees(&TaskQuery::default());
        let mut live_tasks: HashMap<&str, usize> = HashMap::new();
        for root in trees.iter().filter_map(|nodes| nodes.first()) {
            *live_tasks.entry(&root.agent).or_default() += 1;
        }
        let info = |agent: &Arc<Agent>| AgentInfo {
            name: agent.name.clone(),
            owner: agent.owner.clone(),
            killed: self.agents.stopped(&agent.name),
            has_key: self.agents.has_key(&agent.name),
            live_tasks: live_tasks.get(agent.name.as_str()).copied().unwrap_or(0),
        };
        Ok(self.config().policy.agents().iter().map(info).collect())
    }

    pub fn list_tasks(&self, user: &User, query: &TaskQuery) -> Refused<Vec<TaskInfo>> {
        require_any(user, OVERSEERS)?;
        let trees = self.tokens.tree().trees(query);
        Ok(trees.iter().filter_map(|nodes| Some(nodes.first()?.task.info(nodes))).collect())
    }

    /// What a token may know of itself.
    pub fn describe_token(&self, node: &Node) -> SelfInfo {
        let policy = &self.config().policy;
        let held = policy.held(&node.chain());
        let is_held = |service: &&Arc<Service>| held.iter().any(|grant| grant.service() == service.name);
        SelfInfo {
            agent: node.agent.clone(),
            task_id: node.task.id.clone(),
            token_id: node.id.clone(),
            depth: node.depth,
            purpose: node.purpose.clone(),
            grants: held.iter().map(ToString::to_string).collect(),
            budget: self.tokens.budgets.tab(node, policy).left(),
            expires: Timestamp::from_second(node.expiry()).unwrap_or_default(),
            expires_in: (node.expiry() - Timestamp::now().as_second()).try_into().unwrap_or(0),
            deadline: node.task.deadline,
            sandbox: policy
                .agent(&node.agent)
                .map(|agent| crate::gateway::sandbox_settings(&agent.sandbox))
                .unwrap_or_default(),
            services: policy.services().iter().filter(is_held).map(|service| service_info(service)).collect(),
        }
    }
}

fn service_info(service: &Service) -> ServiceInfo {
    ServiceInfo {
        name: service.name.clone(),
        origins: service
            .origins
            .iter()
            .map(|origin| format!("{}://{}", origin.scheme, origin.authority))
            .collect(),
        patterns: service.urls.iter().filter_map(|url| host_pattern(url)).collect(),
        env: service.env.clone(),
        placeholder: service.placeholder.clone(),
        base_url_env: service.base_url_env.clone(),
    }
}

/// `https://{bucket}.example.test/v1` gives `https://*.example.test:443`.
fn host_pattern(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split('/').next()?;
    let suffix = authority.strip_prefix('*').or(authority.split_once('}').map(|(_, suffix)| suffix))?;
    let port = if suffix.contains(':') {
        String::new()
    } else {
        format!(":{}", scheme.parse::<keyleash_policy::Scheme>().ok()?.default_port())
    };
    Some(format!("{scheme}://*{suffix}{port}"))
}
