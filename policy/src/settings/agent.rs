//! `[agents.NAME]`

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};

use super::{BudgetTable, Expiry, Period, Rate};
use crate::spanned::Spanned;
use crate::{Grant, Tier};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct AgentTable {
    pub owner: String,
    pub identity: Vec<Spanned<super::IdentityTable>>,
    pub allow: Vec<Spanned<RuleEntry>>,
    pub ask: Vec<Spanned<RuleEntry>>,
    pub deny: Vec<Spanned<RuleEntry>>,
    pub approve_from: Option<Tier>,
    pub require_scope: bool,
    pub ttl: Option<Spanned<Period>>,
    pub max_task: Option<Spanned<Period>>,
    pub max_depth: Option<Spanned<u32>>,
    #[schemars(schema_with = "crate::schema::budget")]
    pub budget: BudgetTable,
    #[schemars(schema_with = "crate::schema::budget")]
    pub daily: BudgetTable,
    pub environments: Option<Vec<Spanned<String>>>,
    pub data: Vec<Spanned<String>>,
    pub expires: Option<Expiry>,
    pub rate: Option<Rate>,
    pub sandbox: Option<Spanned<super::Sandbox>>,
}

/// A grant, or a table with a grant and more.
pub(crate) struct RuleEntry(pub RuleTable);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleTable {
    pub grant: Grant,
    pub when: Option<String>,
    pub expires: Option<Expiry>,
    #[serde(default)]
    pub unattended: bool,
}

// By hand, because an untagged enum would hide which key was misspelt.
impl<'de> Deserialize<'de> for RuleEntry {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(RuleVisitor).map(Self)
    }
}

crate::schema::read_as!(RuleEntry, crate::schema::text_or::<RuleTable>);

struct RuleVisitor;

impl<'de> Visitor<'de> for RuleVisitor {
    type Value = RuleTable;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a grant, or a table with `grant` and `when`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<RuleTable, E> {
        Ok(RuleTable {
            grant: text.parse().map_err(E::custom)?,
            when: None,
            expires: None,
            unattended: false,
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<RuleTable, A::Error> {
        RuleTable::deserialize(MapAccessDeserializer::new(access))
    }
}
