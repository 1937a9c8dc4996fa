//! `[audit]`

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Endpoint, Period, SecretName};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditSettings {
    /// With none, records are kept for ever.
    pub retention: Option<Retention>,
    pub collector: Option<Collector>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Period")]
#[schemars(with = "Period")]
pub struct Retention(pub std::time::Duration);

/// Where a copy of the log goes.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "CollectorTable")]
#[schemars(with = "CollectorTable")]
pub enum Collector {
    /// As written: relative to the policy file.
    File(PathBuf),
    Https {
        endpoint: Endpoint,
        token_secret: Option<String>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CollectorTable {
    file: Option<PathBuf>,
    url: Option<String>,
    connect_to: Option<String>,
    #[serde(default)]
    private: bool,
    ca_file: Option<PathBuf>,
    token: Option<SecretName>,
}

impl TryFrom<Period> for Retention {
    type Error = &'static str;

    fn try_from(Period(time): Period) -> Result<Self, Self::Error> {
        if time.is_zero() { Err("leave `retention` out to keep records for ever") } else { Ok(Self(time)) }
    }
}

impl TryFrom<CollectorTable> for Collector {
    type Error = String;

    fn try_from(table: CollectorTable) -> Result<Self, String> {
        match table {
            CollectorTable {
                file: Some(file),
                url: None,
                connect_to: None,
                private: false,
                ca_file: None,
                token: None,
            } => Ok(Self::File(file)),
            CollectorTable { file: None, url: Some(url), connect_to, private, ca_file, token } => {
                Ok(Self::Https {
                    endpoint: Endpoint::checked(super::endpoint::Table {
                        url,
                        connect_to,
                        private,
                        ca_file,
                    })?,
                    token_secret: token.map(|token| token.secret),
                })
            }
            _ => Err("a collector has either `file` alone, or a `url`".into()),
        }
    }
}
