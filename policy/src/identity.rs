//! Which JWTs stand for an agent. Signatures and times are the broker's to check.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::problem::Fault;
use crate::settings::IdentityTable;
use crate::{Authority, Origin, Scheme};

/// It signs for every repository on GitHub.
const GITHUB_ACTIONS: &str = "https://token.actions.githubusercontent.com";
const GITHUB_OWNERS: [&str; 3] = ["repository_id", "repository_owner", "repository_owner_id"];
const GITHUB_REPOSITORIES: [&str; 3] = ["repository", "sub", "workflow_ref"];

#[derive(Debug, Clone)]
pub struct Identity {
    pub keys: KeySource,
    /// None only for a key of the agent's own, where it means the gateway's URL.
    audience: Option<String>,
    /// With `iss`, where that is pinned.
    claims: BTreeMap<String, String>,
}

/// Paths are as written: relative to the policy file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum KeySource {
    /// The agent's own key, so each JWT is good once.
    PublicKey(PathBuf),
    File(PathBuf),
    Remote(RemoteKeys),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RemoteKeys {
    /// The key set's, or with `discover` the issuer's.
    pub url: String,
    pub discover: bool,
    pub connect_to: Option<Authority>,
    pub private: bool,
    pub ca_file: Option<PathBuf>,
}

impl Identity {
    pub(crate) fn compile(agent: &str, table: &IdentityTable) -> Result<Self, Fault> {
        let IdentityTable { issuer, audience, jwks_url, jwks_file, public_key, .. } = table;
        let keys = match (public_key, jwks_file, jwks_url, issuer) {
            (Some(file), None, None, None) if table.claims.is_empty() => KeySource::PublicKey(file.clone()),
            (Some(_), ..) => return Err(Fault::new("with `public_key`, the only other key is `audience`")),
            (_, Some(_), Some(_), _) => return Err(Fault::new("give `jwks_url` or `jwks_file`, not both")),
            (_, Some(file), ..) => KeySource::File(file.clone()),
            (_, _, Some(url), _) => KeySource::Remote(RemoteKeys::compile(url, false, table)?),
            (.., Some(issuer)) => KeySource::Remote(RemoteKeys::compile(issuer, true, table)?),
            _ => return Err(Fault::new("an identity needs an `issuer` or a `public_key`")),
        };
        let mut claims = table.claims.clone();
        if public_key.is_some() {
            claims.extend(["iss", "sub"].map(|name| (name.to_owned(), agent.to_owned())));
        } else {
            check_pins(table)?;
            claims.extend(issuer.clone().map(|issuer| ("iss".to_owned(), issuer)));
        }
        Ok(Self { keys, audience: audience.clone(), claims })
    }

    pub fn is_own_key(&self) -> bool {
        matches!(self.keys, KeySource::PublicKey(_))
    }

    /// The name of the first claim that is not as pinned. `gateway` is the gateway's own URL.
    pub fn mismatch(&self, claims: &Value, gateway: &str) -> Option<&str> {
        let differs = |name: &str, pinned: &str| {
            let value = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
            !value.is_some_and(|value| fits(pinned, value))
        };
        let pins = self.claims.get_key_value("iss").into_iter().chain(&self.claims);
        let mut wrong = pins.filter(|(name, pinned)| differs(name, pinned)).map(|(name, _)| name.as_str());
        wrong.next().or_else(|| (!self.is_audience(claims.get("aud"), gateway)).then_some("aud"))
    }

    fn is_audience(&self, claim: Option<&Value>, gateway: &str) -> bool {
        let wanted = self.audience.as_deref().unwrap_or(gateway);
        let named = claim
            .map_or(&[][..], |claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
        match named {
            // Older clients name the endpoint. A second audience could replay the JWT here.
            [Value::String(only)] if self.is_own_key() => {
                let rest = only.strip_prefix(wanted.trim_end_matches('/'));
                matches!(rest, Some("" | "/" | "/oauth/token" | "/oauth/revoke" | "/oauth/introspect"))
            }
            _ => !self.is_own_key() && named.iter().any(|audience| audience == wanted),
        }
    }
}

impl RemoteKeys {
    fn compile(url: &str, discover: bool, table: &IdentityTable) -> Result<Self, Fault> {
        let invalid =
            |error| Fault::new(format!("`{url}`: {error}")).help("or name the keys with `jwks_file`");
        let (origin, _) = Origin::split_url(url).map_err(invalid)?;
        let connect_to = table.connect_to.as_ref().map(|text| Authority::parse(text, origin.authority.port));
        let connect_to =
            connect_to.transpose().map_err(|error| Fault::new(format!("`connect_to`: {error}")))?;
        let keys = Self {
            url: url.to_owned(),
            discover,
            connect_to,
            private: table.private,
            ca_file: table.ca_file.clone(),
        };
        if !keys.may_fetch(url) {
            return Err(
                Fault::new("the issuer's keys would cross the network in the clear").help("use https://")
            );
        }
        Ok(keys)
    }

    /// Whether nobody on the way could swap what `url` gives.
    pub fn may_fetch(&self, url: &str) -> bool {
        Origin::split_url(url).is_ok_and(|(Origin { scheme, authority }, _)| {
            scheme == Scheme::Https || self.connect_to.as_ref().unwrap_or(&authority).host.is_loopback()
        })
    }
}

fn fits(pinned: &str, value: &Value) -> bool {
    match (value, pinned.strip_suffix('*')) {
        (Value::String(text), Some(prefix)) => text.starts_with(prefix),
        (Value::String(text), None) => text == pinned,
        (Value::Number(_) | Value::Bool(_), _) => {
            pinned.parse::<Value>().is_ok_and(|pinned| pinned == *value)
        }
        _ => false,
    }
}

/// A platform signs for many workloads, and for many listeners.
fn check_pins(IdentityTable { issuer, audience, claims, .. }: &IdentityTable) -> Result<(), Fault> {
    if audience.as_ref().is_none_or(String::is_empty) {
        return Err(Fault::new("missing key `audience`").help("for example: audience = \"keyleash\""));
    }
    if claims.keys().all(|name| ["iss", "aud"].contains(&name.trim_start_matches('/'))) {
        return Err(Fault::new("with no `claims`, every workload of the issuer would be this agent")
            .help("for example: claims = { sub = \"system:serviceaccount:agents:support\" }"));
    }
    let is_loose =
        |pinned: &&String| pinned.ends_with('*') && !pinned.ends_with("/*") && !pinned.ends_with(":*");
    if let Some(pinned) = claims.values().find(is_loose) {
        return Err(Fault::new(format!("`{pinned}` would also match longer names"))
            .help("put `*` after a `/` or a `:`"));
    }
    let pins = |name: &str, test: fn(&str) -> bool| claims.get(name).is_some_and(|pinned| test(pinned));
    if issuer.is_none() && !pins("sub", |pinned| pinned.starts_with("spiffe://") && pinned != "spiffe://*") {
        return Err(
            Fault::new("missing key `issuer`").help("only a SPIFFE ID in `claims.sub` can do without")
        );
    }
    let names_owner = GITHUB_OWNERS.iter().any(|name| claims.contains_key(*name))
        || GITHUB_REPOSITORIES.iter().any(|name| pins(name, |pinned| pinned.contains('/')));
    if issuer.as_deref() == Some(GITHUB_ACTIONS) && !names_owner {
        return Err(Fault::new("anybody's repository could have these claims").help("pin `repository_id`"));
    }
    Ok(())
}
