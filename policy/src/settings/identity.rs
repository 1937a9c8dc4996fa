//! `[[agents.NAME.identity]]`

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

/// A JWT by which the agent can prove who it is: a platform's, or one that it signs itself.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct IdentityTable {
    /// The platform, exactly as its JWTs spell `iss`. Its keys are found by OpenID discovery.
    pub issuer: Option<String>,
    /// What `aud` must hold. With `public_key`, the gateway's own URL by default.
    pub audience: Option<String>,
    /// Claims that must have these values. A name that starts with `/` is a JSON pointer.
    pub claims: BTreeMap<String, String>,
    /// Where the issuer's keys are, in place of discovery.
    pub jwks_url: Option<String>,
    /// A file with the issuer's keys, in place of discovery.
    pub jwks_file: Option<PathBuf>,
    /// For `private_key_jwt`: the agent's P-256, RSA or Ed25519 public key, in PEM.
    pub public_key: Option<PathBuf>,
    /// Dial this address for the keys.
    pub connect_to: Option<String>,
    /// Let the issuer's name resolve to a private address.
    pub private: bool,
    /// Trusted beside the system's roots.
    pub ca_file: Option<PathBuf>,
}
