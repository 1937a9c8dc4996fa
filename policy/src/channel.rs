//! A way of telling people, or programs, about approvals.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::Authority;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Channel {
    pub name: String,
    pub url: String,
    pub connect_to: Option<Authority>,
    pub private: bool,
    /// As written: relative to the policy file.
    pub ca_file: Option<PathBuf>,
    pub kind: ChannelKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChannelKind {
    Slack(Slack),
    Ntfy { topic: String, token_secret: Option<String> },
    Webhook { key_secret: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slack {
    pub channel: String,
    pub bot_secret: String,
    /// Without it, messages carry a link and no buttons.
    pub app_secret: Option<String>,
    /// Keyleash users by Slack member id, which is `WORKSPACE/MEMBER` outside the app's own workspace.
    pub users: BTreeMap<String, String>,
}

impl ChannelKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Slack(_) => "slack",
            Self::Ntfy { .. } => "ntfy",
            Self::Webhook { .. } => "webhook",
        }
    }

    /// The names of the secrets that it uses.
    pub fn secrets(&self) -> Vec<&str> {
        let names = match self {
            Self::Slack(slack) => [Some(&slack.bot_secret), slack.app_secret.as_ref()],
            Self::Ntfy { token_secret, .. } => [token_secret.as_ref(), None],
            Self::Webhook { key_secret } => [Some(key_secret), None],
        };
        names.into_iter().flatten().map(String::as_str).collect()
    }
}
