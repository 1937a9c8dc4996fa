//! `[[tests]]`

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Effect, Grant};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TestTable {
    pub name: Option<String>,
    pub agent: String,
    #[serde(default)]
    pub scope: Vec<String>,
    pub request: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Text, or a value that is sent as JSON.
    pub body: Option<serde_json::Value>,
    pub operations: Option<Grant>,
    pub expect: Effect,
    #[serde(default)]
    pub probe: bool,
}
