//! The OAuth endpoints' replies and names.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const CLIENT_CREDENTIALS: &str = "client_credentials";
pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const ACCESS_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";
pub const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
pub const JWT_TYPE: &str = "urn:ietf:params:oauth:token-type:jwt";

/// What a caller may choose about a new token.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenOptions {
    /// Grants; none means all that the agent or the parent has.
    pub scope: Vec<String>,
    /// Seconds.
    pub ttl: Option<u64>,
    /// Limits for this token and all below it, within those that bind it anyway.
    pub budget: BTreeMap<String, u64>,
    pub purpose: Option<String>,
    /// For a task's root only.
    pub labels: BTreeMap<String, String>,
    /// How the launcher confines the agent: its own word, kept on record.
    pub sandbox: Option<String>,
}

/// One limit of a `budget`, as a form or a command line spells it: `calls=100`.
pub fn parse_limit(text: &str) -> Result<(String, u64), &'static str> {
    let limit = text.split_once('=').and_then(|(name, limit)| Some((name.to_owned(), limit.parse().ok()?)));
    limit.ok_or("write each limit of a `budget` as NAME=NUMBER")
}

impl TokenOptions {
    /// These grants and no more. With none, minting fails rather than giving all.
    pub fn scope(grants: impl IntoIterator<Item: Into<String>>) -> Self {
        let scope: Vec<String> = grants.into_iter().map(Into::into).collect();
        let is_empty = scope.iter().all(String::is_empty);
        Self { scope: if is_empty { vec!["(empty)".to_owned()] } else { scope }, ..Self::default() }
    }

    pub fn purpose(self, purpose: impl Into<String>) -> Self {
        Self { purpose: Some(purpose.into()), ..self }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokenReply {
    pub access_token: String,
    pub issued_token_type: String,
    pub token_type: String,
    /// Seconds.
    pub expires_in: u64,
    pub scope: String,
    pub task_id: String,
    pub token_id: String,
}

impl fmt::Debug for TokenReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenReply")
            .field("task_id", &self.task_id)
            .field("token_id", &self.token_id)
            .finish_non_exhaustive()
    }
}

/// An RFC 6749 error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
    pub error_description: String,
    /// Keyleash's own, more exact, code.
    pub code: crate::Code,
}
