//! A downstream API and its operations.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::expression::Expression;
use crate::route::Router;
use crate::summary::Summary;
use crate::{Authority, Credential, Origin};

#[derive(Debug)]
pub struct Service {
    /// Its place in [`Policy::services`](crate::Policy::services).
    pub index: usize,
    pub name: String,
    /// The first is the one that base-URL mode reaches. Patterns of hosts are not listed, so it may be empty.
    pub origins: Vec<Origin>,
    /// The path of the first origin's URL: empty, or with a leading slash and no trailing one.
    pub base_path: String,
    pub connect_to: Option<Authority>,
    pub private: bool,
    /// As written: relative to the policy file.
    pub ca_file: Option<PathBuf>,
    pub credential: Option<Credential>,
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
    /// Sorted by name.
    pub operations: Vec<Operation>,
    pub(crate) keeps_encoded_slashes: bool,
    pub(crate) router: Router,
}

impl Service {
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.get(self.operations.binary_search_by(|known| known.name.as_str().cmp(name)).ok()?)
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
    /// The names that a grant can pin.
    pub params: Vec<String>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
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
