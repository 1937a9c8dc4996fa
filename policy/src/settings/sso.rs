//! `[sso]`: signing in to the console through an OpenID Connect provider.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::problem::Fault;
use crate::{Authority, Origin, Scheme};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sso {
    /// What the sign-in button calls the provider.
    pub name: Option<String>,
    /// As the provider spells it, since tokens are compared with it letter for letter.
    pub issuer: String,
    pub client_id: String,
    /// None for a public client.
    pub client_secret: Option<ClientSecret>,
    /// Asked for beside `openid`.
    #[serde(default = "usual_scopes")]
    pub scopes: Vec<String>,
    #[serde(default = "email")]
    pub name_claim: String,
    #[serde(default = "groups")]
    pub groups_claim: String,
    pub roles: RoleGroups,
    connect_to: Option<String>,
    #[serde(default)]
    pub private: bool,
    /// As written: relative to the policy file.
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a stored secret, as in `{ secret = \"sso-client\" }`")]
pub struct ClientSecret {
    pub secret: String,
}

/// The provider's groups that give each role.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RoleGroups {
    pub approver: Vec<String>,
    pub security: Vec<String>,
    pub admin: Vec<String>,
}

impl Sso {
    pub fn connect_to(&self) -> Option<Authority> {
        self.addresses().ok()?.1
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        let (issuer, connect_to) = self.addresses()?;
        let dialled = connect_to.as_ref().unwrap_or(&issuer.authority);
        if issuer.scheme == Scheme::Http && !dialled.host.is_loopback() {
            return Err(Fault::new("sign-ins would cross the network in the clear").help("use https://"));
        }
        if self.roles == RoleGroups::default() {
            return Err(Fault::new("no group has a role, so nobody could sign in")
                .help("write `roles = { approver = [\"GROUP\"] }`"));
        }
        Ok(())
    }

    fn addresses(&self) -> Result<(Origin, Option<Authority>), Fault> {
        let (issuer, _) =
            Origin::split_url(&self.issuer).map_err(|error| Fault::new(format!("`issuer`: {error}")))?;
        let connect_to = self.connect_to.as_ref().map(|text| Authority::parse(text, issuer.authority.port));
        Ok((issuer, connect_to.transpose().map_err(|error| Fault::new(format!("`connect_to`: {error}")))?))
    }
}

fn usual_scopes() -> Vec<String> {
    vec!["profile".into(), email()]
}

fn email() -> String {
    "email".into()
}

fn groups() -> String {
    "groups".into()
}
