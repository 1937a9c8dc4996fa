//! `[notify.NAME]`

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::spanned::Spanned;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChannelTable {
    #[serde(rename = "type")]
    pub kind: ChannelType,
    pub url: Option<Spanned<String>>,
    pub connect_to: Option<Spanned<String>>,
    #[serde(default)]
    pub private: bool,
    pub ca_file: Option<PathBuf>,
    pub channel: Option<Spanned<String>>,
    pub bot_token: Option<Spanned<SecretName>>,
    pub app_token: Option<Spanned<SecretName>>,
    pub users: Option<Spanned<BTreeMap<Spanned<String>, String>>>,
    pub topic: Option<Spanned<String>>,
    pub token: Option<Spanned<SecretName>>,
    pub key: Option<Spanned<SecretName>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChannelType {
    Slack,
    Ntfy,
    Webhook,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the name of a secret, as in { secret = \"NAME\" }")]
pub(crate) struct SecretName {
    pub secret: String,
}
