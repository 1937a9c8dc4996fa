//! The MCP tool definitions that a person has reviewed.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use keyleash_sdk::{Code, Role, User};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{Audit, Subject};
use crate::broker::Broker;
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};
use crate::tokens::Node;

/// A task that an admin starts with this label, set to a service's name, is shown all of its tools.
pub const REVIEW_LABEL: &str = "mcp-review";

/// What a model or a person is shown of a tool. The rest differs between revisions of the protocol.
const REVIEWED: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

/// By tool.
pub type Fingerprints = BTreeMap<String, String>;

/// By service.
pub struct Pins(Table<Pinned>);

#[derive(Clone, Serialize, Deserialize)]
struct Pinned {
    tools: Fingerprints,
    /// Those that the server has since listed with another definition.
    changed: BTreeSet<String>,
}

impl Record for Pinned {
    const TABLE: &'static str = "mcp_pins";
}

pub fn fingerprint(definition: &Value) -> String {
    let mut reviewed: Value = REVIEWED.map(|key| definition.get(key).cloned()).into_iter().collect();
    reviewed.sort_all_objects();
    hex::encode(digest(&SHA256, reviewed.to_string().as_bytes()))
}

pub(super) fn is_review(node: &Node, service: &str, broker: &Broker) -> bool {
    let is_admin = |name: &String| {
        broker.users.list().iter().any(|user| user.name == *name && user.roles.contains(&Role::Admin))
    };
    node.task.labels.get(REVIEW_LABEL).is_some_and(|label| label == service)
        && node.task.started_by.as_ref().is_some_and(is_admin)
}

impl Pins {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Table::open(store).map(Self)
    }

    pub(super) fn covers(&self, service: &str) -> bool {
        self.0.read().contains_key(service)
    }

    pub(super) fn check(&self, service: &str, tool: &str) -> Refused<()> {
        let how = match self.0.read().get(service) {
            Some(pinned) if pinned.changed.contains(tool) => "has changed",
            Some(pinned) if !pinned.tools.contains_key(tool) => "is new",
            _ => return Ok(()),
        };
        Err(Refusal::new(
            Code::NotGranted,
            format!("this tool {how} since the tools of {service} were reviewed"),
        )
        .rule("pinned tools")
        .next_step(format!("ask an admin to review it with `keyleash mcp pin {service}`")))
    }

    /// Whether a listed tool may be shown. One that has changed stays withheld, even if it changes back.
    pub(super) fn admit(&self, audit: &Audit, service: &str, tool: &str, definition: &Value) -> bool {
        let mut table = self.0.write();
        let Some(pinned) = table.get(service) else { return true };
        let Some(reviewed) = pinned.tools.get(tool).filter(|_| !pinned.changed.contains(tool)) else {
            return false;
        };
        if *reviewed == fingerprint(definition) {
            return true;
        }
        let mut pinned = pinned.clone();
        pinned.changed.insert(tool.to_owned());
        table.put(service, pinned);
        audit.record(
            &Subject { service: Some(service), ..Subject::new("mcp_tool_changed") },
            &json!({ "detail": tool }),
        );
        false
    }
}

impl Broker {
    /// None if the service is not pinned.
    pub fn pinned_tools(&self, user: &User, service: &str) -> Refused<Option<Fingerprints>> {
        require_any(user, &[Role::Admin])?;
        Ok(self.pins.0.read().get(service).map(|pinned| pinned.tools.clone()))
    }

    /// With no `tools`, the service is no longer pinned.
    pub async fn pin_tools(&self, user: &User, service: &str, tools: Option<Fingerprints>) -> Refused<()> {
        require_any(user, &[Role::Admin])?;
        self.config().policy.service(service).ok_or_else(|| Refusal::not_found("service", service))?;
        self.writable()?;
        let subject = Subject {
            service: Some(service),
            ..Subject::new(if tools.is_some() { "mcp_pin" } else { "mcp_unpin" })
        };
        self.audit.record(&subject.user(&user.name), &json!({ "tools": tools }));
        match tools {
            Some(tools) => self.pins.0.write().put(service, Pinned { tools, changed: BTreeSet::new() }),
            None => self.pins.0.write().remove(service),
        };
        self.flush().await
    }
}
