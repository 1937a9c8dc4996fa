//! A service's `credential`. With no `type`, and none from a preset, it is `bearer`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Endpoint;
use crate::problem::Fault;

/// Every `secret` is the name of one.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Credential {
    Bearer { secret: String },
    Header { name: String, secret: String },
    Basic { user: String, secret: String },
    Query { name: String, secret: String },
    OauthClient(OauthClient),
    OauthUser(OauthUser),
    Google(Google),
    GithubApp(GithubApp),
    Aws(Aws),
}

/// The client credentials grant.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OauthClient {
    pub token_url: Endpoint,
    pub client_id: String,
    /// The client secret.
    pub secret: String,
    #[serde(default)]
    pub client_auth: ClientAuth,
    pub scope: Option<String>,
    /// More fields for the token request.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

/// A person's consent, kept as a refresh token.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OauthUser {
    pub token_url: Endpoint,
    /// Only `keyleash connect` needs it.
    pub authorize_url: Option<String>,
    pub client_id: String,
    /// The name of a secret. A public client has none.
    pub client_secret: Option<String>,
    /// The refresh token.
    pub secret: String,
    #[serde(default)]
    pub client_auth: ClientAuth,
    pub scope: Option<String>,
    /// More fields for the authorization request.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

/// Where a client secret goes in a token request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Google {
    /// The service account's JSON key file.
    pub secret: String,
    pub scope: String,
    /// The user to act as, under domain-wide delegation.
    pub subject: Option<String>,
    #[serde(default = "Endpoint::google")]
    pub token_url: Endpoint,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GithubApp {
    pub app_id: u64,
    pub installation_id: u64,
    /// The app's private key.
    pub secret: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    /// The name that requests are signed for, such as `s3`.
    pub service: String,
    /// With none, the region that the client signed for.
    pub region: Option<String>,
    /// With none, the secret is JSON as a `credential_process` prints it.
    pub access_key_id: Option<String>,
    pub secret: String,
}

impl Credential {
    /// The name of the secret.
    pub fn secret(&self) -> &str {
        match self {
            Self::Bearer { secret }
            | Self::Header { secret, .. }
            | Self::Basic { secret, .. }
            | Self::Query { secret, .. }
            | Self::OauthClient(OauthClient { secret, .. })
            | Self::OauthUser(OauthUser { secret, .. })
            | Self::Google(Google { secret, .. })
            | Self::GithubApp(GithubApp { secret, .. })
            | Self::Aws(Aws { secret, .. }) => secret,
        }
    }

    /// The names of all the secrets that it uses.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let client_secret = match self {
            Self::OauthUser(user) => user.client_secret.as_deref(),
            _ => None,
        };
        [self.secret()].into_iter().chain(client_secret)
    }

    /// Where OAuth access tokens come from.
    pub fn token_url(&self) -> Option<&Endpoint> {
        match self {
            Self::OauthClient(OauthClient { token_url, .. })
            | Self::OauthUser(OauthUser { token_url, .. })
            | Self::Google(Google { token_url, .. }) => Some(token_url),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        check_secret_name("secret", self.secret())?;
        match self {
            Self::Header { name, .. } if name.parse::<http::HeaderName>().is_err() => {
                Err(Fault::new(format!("`{name}` is not a header's name")))
            }
            Self::Basic { user, .. } if user.contains(':') => {
                Err(Fault::new("a Basic user name cannot hold a colon"))
            }
            Self::Query { name, .. } if name.is_empty() => Err(Fault::new("a query credential needs a name")),
            Self::OauthUser(user) => user.check(),
            Self::Aws(aws) => aws.check(),
            _ => Ok(()),
        }
    }
}

impl OauthUser {
    fn check(&self) -> Result<(), Fault> {
        if let Some(url) = &self.authorize_url {
            Endpoint::at(url).map_err(|error| Fault::new(format!("`authorize_url`: {error}")))?;
        }
        match &self.client_secret {
            Some(name) if *name == self.secret => {
                Err(Fault::new("`secret` names the refresh token, so `client_secret` must name another"))
            }
            Some(name) => check_secret_name("client_secret", name),
            None => Ok(()),
        }
    }
}

impl Aws {
    fn check(&self) -> Result<(), Fault> {
        let mut parts = [&self.service].into_iter().chain(&self.region).chain(&self.access_key_id);
        match parts.find(|part| !crate::grant::is_name(part)) {
            Some(part) => {
                Err(Fault::new(format!("`{}` cannot be part of an AWS signature", part.escape_debug())))
            }
            None => Ok(()),
        }
    }
}

/// The message leaves the value out: it may be the secret itself.
pub(crate) fn check_secret_name(key: &str, name: &str) -> Result<(), Fault> {
    if crate::grant::is_name(name) {
        return Ok(());
    }
    Err(Fault::new(format!("`{key}` is the name of a secret"))
        .help("store the value with `keyleash secret set NAME`"))
}
