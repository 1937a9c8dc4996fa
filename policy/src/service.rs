//! A downstream API and its operations.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expression::Expression;
use crate::route::Router;
use crate::summary::Summary;
use crate::{Authority, Credential, Origin, Pin};

#[derive(Debug)]
pub struct Service {
    /// Its place in [`Policy::services`](crate::Policy::services).
    pub index: usize,
    pub name: String,
    /// Its operations are local actions: it has no address, and nothing is sent.
    pub is_local: bool,
    pub preset: Option<String>,
    /// Every URL and pattern of URLs that it answers at.
    pub urls: Vec<String>,
    /// The first is the one that base-URL mode reaches. Patterns of hosts are not listed, so it may be empty.
    pub origins: Vec<Origin>,
    /// The path of the first origin's URL: empty, or with a leading slash and no trailing one.
    pub base_path: String,
    pub connect_to: Option<Authority>,
    pub private: bool,
    /// Why agents need it, for the scorecard.
    pub reason: Option<String>,
    /// Whether its calls carry the task's W3C `traceparent`.
    pub trace_context: bool,
    /// Whether its one operation is a tunnel that the gateway does not look into.
    pub uninspected: bool,
    /// As written: relative to the policy file.
    pub ca_file: Option<PathBuf>,
    pub credential: Option<Credential>,
    /// The name of the secret that holds a certificate chain and its key.
    pub client_certificate: Option<String>,
    /// The variable that holds the placeholder key.
    pub env: Option<String>,
    /// The placeholder key, for clients that check its shape.
    pub placeholder: Option<String>,
    pub base_url_env: Option<String>,
    /// The longest wait for a reply's headers.
    pub timeout: Duration,
    /// The longest silence in a body.
    pub idle_timeout: Duration,
    /// Replaces `approvals.hold` for this service.
    pub hold: Option<Duration>,
    /// The most bytes of a decoded body that are read for a rule or an approver.
    pub max_body: usize,
    pub environment: Option<String>,
    /// The classes of data that it holds, and any more that it may be sent.
    pub data: Vec<String>,
    pub cleared_for: Vec<String>,
    /// Whether its replies report tokens as OpenAI's and Anthropic's do.
    pub model_api: bool,
    /// Sorted by name.
    pub operations: Vec<Operation>,
    pub(crate) keeps_encoded_slashes: bool,
    pub(crate) host_param: bool,
    pub(crate) git_user: Option<String>,
    pub(crate) protected_refs: Vec<Pin>,
    pub(crate) router: Router,
    pub(crate) git_router: Router,
}

impl Service {
    pub fn has_credential(&self) -> bool {
        self.credential.is_some() || self.client_certificate.is_some()
    }

    /// The names of the secrets that it uses.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.credential.iter().flat_map(Credential::secrets).chain(self.client_certificate.as_deref())
    }

    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.get(self.operations.binary_search_by(|known| known.name.as_str().cmp(name)).ok()?)
    }

    /// The paths of its MCP endpoints, below `base_path`.
    pub fn mcp_paths(&self) -> impl Iterator<Item = &str> {
        let matches = self.operation(crate::mcp::SESSION).into_iter().flat_map(|session| &session.matches);
        matches.filter_map(|text| text.split_whitespace().nth(1))
    }

    /// Where `/s/{service}{rest}` leads: the origin and the upstream's path. `rest` is empty or starts with a slash.
    pub fn locate(&self, rest: &str) -> Option<(&Origin, String)> {
        let path = [self.base_path.as_str(), rest].concat();
        Some((self.origins.first()?, if path.is_empty() { "/".into() } else { path }))
    }
}

#[derive(Debug)]
pub struct Operation {
    pub service: String,
    pub name: String,
    pub tier: Tier,
    /// Its `match`, as written.
    pub matches: Vec<String>,
    pub websocket: bool,
    /// Whether a `Range` request may carry the credential.
    pub range: bool,
    /// Whether the reply's cookies reach the agent.
    pub cookies: bool,
    /// Needed on the way to other operations, so any grant on the service covers it.
    pub incidental: bool,
    /// What it needs of a GitHub App's token, such as `contents:write`.
    pub permission: Option<String>,
    /// The names that a grant can pin, besides any arguments.
    pub params: Vec<String>,
    /// Whether it is a GraphQL field or an MCP method, whose arguments are parameters too.
    pub takes_arguments: bool,
    /// What it matches inside a protocol.
    pub(crate) keys: Vec<String>,
    /// The argument that holds an opaque id.
    pub(crate) id: Option<String>,
    /// The subfields of its reply that hold ids.
    pub(crate) ids: Vec<String>,
    pub(crate) summary: Option<Summary>,
    /// Tells it from other operations with the same `match`.
    pub(crate) when: Option<Expression>,
    /// Parameters that are worked out from the request.
    pub(crate) derived: Vec<(String, Expression)>,
}

impl Operation {
    /// The summary's template, as written.
    pub fn summary(&self) -> Option<&str> {
        self.summary.as_ref().map(Summary::as_str)
    }

    pub(crate) fn may_have(&self, param: &str) -> bool {
        self.takes_arguments || self.params.iter().any(|known| known == param)
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.when.iter().chain(self.derived.iter().map(|(_, expression)| expression))
    }
}

/// Displays as `service:operation`.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service, self.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Read,
    /// Can be undone.
    Write,
    /// Cannot be undone, or has an effect outside.
    Irreversible,
}

impl Tier {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Irreversible => "irreversible",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
