//! `[approvals]` and `[[approvals.rules]]`

use schemars::JsonSchema;
use serde::Deserialize;

use super::Period;
use crate::Grant;
use crate::spanned::Spanned;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ApprovalsTable {
    pub hold: Option<Period>,
    pub expires: Option<Spanned<Period>>,
    pub rules: Vec<ApprovalRuleTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApprovalRuleTable {
    #[serde(rename = "for")]
    pub grants: Spanned<Vec<Spanned<Grant>>>,
    pub when: Option<Spanned<String>>,
    pub approvers: Option<Spanned<Vec<String>>>,
    pub quorum: Option<std::num::NonZeroU32>,
    #[serde(default)]
    pub passkey: bool,
    #[serde(default)]
    pub not_requester: bool,
    pub hold: Option<Period>,
    #[serde(default)]
    pub notify: Vec<Spanned<String>>,
}
