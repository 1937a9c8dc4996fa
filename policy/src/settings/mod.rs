//! The policy file as serde reads it. Every table denies unknown fields, which is all that it takes to
//! get an error with a line and a suggestion.

mod agent;
mod approvals;
mod audit;
mod containment;
mod credential;
mod endpoint;
mod identity;
mod notify;
mod sandbox;
mod server;
mod service;
mod source;
mod sso;
mod test;
mod units;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::spanned::Spanned;

pub(crate) use agent::{AgentTable, RuleEntry};
pub(crate) use approvals::{ApprovalRuleTable, ApprovalsTable};
pub use audit::{AuditSettings, Collector, Retention};
pub(crate) use containment::{
    BudgetTable, DetectionTable, DetectionsTable, Expiry, SumTable, When, WindowTable,
};
pub(crate) use credential::check_secret_name;
pub use credential::{Aws, ClientAuth, Credential, GithubApp, Google, OauthClient, OauthUser};
pub use endpoint::Endpoint;
pub(crate) use identity::IdentityTable;
pub(crate) use notify::{ChannelTable, ChannelType, SecretName};
pub use sandbox::{ParentProxy, Sandbox};
pub use server::{Server, Tls};
pub(crate) use service::{Matches, OperationTable, ServiceTable};
pub(crate) use source::SourceTable;
pub use source::{SecretPlace, SecretSource, VaultSecret};
pub use sso::Sso;
pub(crate) use test::TestTable;
pub use units::{Bytes, Period, Rate, parse_duration};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub version: Option<Spanned<i64>>,
    pub server: Option<Spanned<Server>>,
    pub sso: Option<Spanned<Sso>>,
    #[serde(default)]
    pub approvals: ApprovalsTable,
    #[serde(default)]
    pub audit: AuditSettings,
    #[serde(default)]
    pub tests: Vec<Spanned<TestTable>>,
    #[serde(default)]
    pub secrets: BTreeMap<Spanned<String>, SourceTable>,
    #[serde(default)]
    pub sums: BTreeMap<Spanned<String>, SumTable>,
    #[serde(default)]
    pub windows: BTreeMap<Spanned<String>, WindowTable>,
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::detections")]
    pub detections: DetectionsTable,
    #[serde(default)]
    pub services: BTreeMap<Spanned<String>, ServiceTable>,
    #[serde(default)]
    pub agents: BTreeMap<Spanned<String>, AgentTable>,
    #[serde(default)]
    pub notify: BTreeMap<Spanned<String>, ChannelTable>,
}
