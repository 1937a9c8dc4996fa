//! A service's `credential`. With no `type`, and none from a preset, it is `bearer`.

use serde::{Deserialize, Serialize};

use crate::problem::Fault;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Credential {
    Bearer { secret: String },
    Header { name: String, secret: String },
    Basic { user: String, secret: String },
    Query { name: String, secret: String },
}

impl Credential {
    /// The name of the secret.
    pub fn secret(&self) -> &str {
        match self {
            Self::Bearer { secret }
            | Self::Header { secret, .. }
            | Self::Basic { secret, .. }
            | Self::Query { secret, .. } => secret,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        match self {
            _ if !crate::grant::is_name(self.secret()) => Err(Fault::new("`secret` is the name of a secret")
                .help("store the value with `keyleash secret set NAME`")),
            Self::Header { name, .. } if name.parse::<http::HeaderName>().is_err() => {
                Err(Fault::new(format!("`{name}` is not a header's name")))
            }
            Self::Basic { user, .. } if user.contains(':') => {
                Err(Fault::new("a Basic user name cannot hold a colon"))
            }
            Self::Query { name, .. } if name.is_empty() => Err(Fault::new("a query credential needs a name")),
            _ => Ok(()),
        }
    }
}
