//! Protocols that put the operation in the body. Each reads a request as a list of [`Intent`]s, and from
//! there grants, pins and approvals work as for plain HTTP.

pub mod git;
pub(crate) mod graphql;
pub mod mcp;

use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    GitRefs,
    GitFetch,
    GitPush,
    Graphql,
    /// A message that a client posts.
    Mcp,
    /// The GET that opens a session's stream, or the DELETE that ends the session.
    McpSession,
}

impl Protocol {
    pub fn is_git(self) -> bool {
        matches!(self, Self::GitRefs | Self::GitFetch | Self::GitPush)
    }

    pub(crate) fn reads_body(self) -> bool {
        matches!(self, Self::GitPush | Self::Graphql | Self::Mcp)
    }
}

/// What an operation matches inside a protocol.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Target {
    pub protocol: Protocol,
    /// Compared with [`Intent::key`]; empty for plain HTTP.
    pub key: String,
    /// A GraphQL field matches only if it selects nothing but these.
    pub only: Option<Vec<String>>,
}

impl Target {
    pub fn new(protocol: Protocol, key: impl Into<String>) -> Self {
        Self { protocol, key: key.into(), only: None }
    }

    pub fn fits(&self, intent: &Intent) -> bool {
        self.key == intent.key
            && self.only.as_ref().is_none_or(|only| intent.selected.iter().all(|name| only.contains(name)))
    }
}

/// One thing that a request asks for, before it is matched to an operation.
#[derive(Debug, Clone, Default)]
pub(crate) struct Intent {
    pub key: String,
    pub named: Vec<(&'static str, String)>,
    pub arguments: Map<String, Value>,
    /// The names of a GraphQL field's subfields.
    pub selected: Vec<String>,
    /// For each path in the operation's `ids`: the keys under which the reply will hold it.
    pub id_paths: Vec<Vec<String>>,
}

impl Intent {
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.named.push((name, value.into()));
        self
    }
}
