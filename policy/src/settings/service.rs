//! `[services.NAME]`

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Bytes, Period};
use crate::Tier;
use crate::spanned::Spanned;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ServiceTable {
    pub preset: Option<Spanned<String>>,
    pub protocol: Option<Spanned<ServiceProtocol>>,
    pub url: Option<Spanned<String>>,
    pub hosts: Option<Vec<Spanned<String>>>,
    pub api_paths: Option<Vec<String>>,
    pub virtual_hosts: Option<String>,
    pub host_param: Option<bool>,
    pub git_url: Option<Spanned<String>>,
    pub git_user: Option<String>,
    pub protected_refs: Option<Vec<Spanned<String>>>,
    pub connect_to: Option<Spanned<String>>,
    pub private: bool,
    pub reason: Option<String>,
    pub trace_context: bool,
    pub uninspected: bool,
    pub ca_file: Option<PathBuf>,
    #[schemars(schema_with = "crate::schema::credential")]
    pub credential: Option<Spanned<toml::Table>>,
    pub client_certificate: Option<Spanned<String>>,
    pub env: Option<Spanned<String>>,
    pub placeholder: Option<String>,
    pub base_url_env: Option<Spanned<String>>,
    pub timeout: Option<Spanned<Period>>,
    pub idle_timeout: Option<Spanned<Period>>,
    pub hold: Option<Period>,
    pub max_body: Option<Bytes>,
    pub environment: Option<Spanned<String>>,
    pub data: Vec<Spanned<String>>,
    pub cleared_for: Vec<Spanned<String>>,
    pub model_api: Option<bool>,
    pub keeps_encoded_slashes: Option<bool>,
    pub operations: BTreeMap<Spanned<String>, OperationTable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct OperationTable {
    #[serde(rename = "match")]
    pub matches: Option<Matches>,
    pub tier: Option<Tier>,
    pub summary: Option<String>,
    pub when: Option<String>,
    pub params: BTreeMap<String, String>,
    pub websocket: Option<bool>,
    pub range: Option<bool>,
    pub cookies: Option<bool>,
    pub incidental: Option<bool>,
    pub id: Option<String>,
    pub ids: Option<Vec<String>>,
    pub permission: Option<String>,
}

/// GraphQL and MCP need no key: an operation's `match` names them.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ServiceProtocol {
    Git,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`match` is a string such as \"GET /v1/items/{id}\", or a list of them")]
pub(crate) enum Matches {
    One(String),
    Several(Vec<String>),
}

impl Matches {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Several(list) => list,
        }
    }
}
