//! The public keys by which agents' JWTs are checked. A reload forgets them all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::Request;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use keyleash_policy::{KeySource, Policy, RemoteKeys};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::broker::read_ca;
use crate::home::Home;
use crate::outbound::{Dialler, Route, Upstream};

/// A key that its issuer withdraws works for this long at most, while the issuer answers.
const FRESH: Duration = Duration::from_secs(300);
const USABLE_IN_AN_OUTAGE: Duration = Duration::from_secs(3600);
/// Anybody can name an unknown key, so that alone must not keep the issuer busy.
const BETWEEN_LOADS: Duration = Duration::from_secs(2);
const MOST_KEYS: usize = 100;

pub struct KeySets(HashMap<KeySource, KeySet>);

struct KeySet {
    origin: Origin,
    held: ArcSwapOption<Keys>,
    /// When keys were last asked for, and why that failed. Locked while they are.
    attempt: Mutex<Option<(Instant, Option<String>)>>,
}

enum Origin {
    Pem(PathBuf),
    File(PathBuf),
    Remote(RemoteKeys, Upstream),
}

pub struct Keys {
    loaded: Instant,
    /// Each with its `kid`.
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl KeySets {
    /// Reads the files at once, so that a bad one fails the policy.
    pub fn new(policy: &Policy, home: &Home, dialler: &Arc<Dialler>) -> anyhow::Result<Self> {
        let mut sets = HashMap::new();
        for agent in policy.agents() {
            for identity in &agent.identities {
                if !sets.contains_key(&identity.keys) {
                    let set = KeySet::new(&identity.keys, home, dialler);
                    sets.insert(
                        identity.keys.clone(),
                        set.with_context(|| format!("agents.{}.identity", agent.name))?,
                    );
                }
            }
        }
        Ok(Self(sets))
    }

    /// Loads the keys again when they are old, or lack `kid`.
    pub async fn get(&self, source: &KeySource, kid: Option<&str>) -> anyhow::Result<Arc<Keys>> {
        let set = self.0.get(source).context("the policy has changed")?;
        let younger = |age| set.held.load_full().filter(|keys| keys.loaded.elapsed() < age);
        let fitting = |age| younger(age).filter(|keys| keys.named(kid).next().is_some());
        if let Some(keys) = fitting(FRESH) {
            return Ok(keys);
        }
        let mut attempt = match (set.attempt.try_lock(), fitting(USABLE_IN_AN_OUTAGE)) {
            (Ok(attempt), _) => attempt,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => set.attempt.lock().await,
        };
        if attempt.as_ref().is_none_or(|(time, _)| time.elapsed() >= BETWEEN_LOADS) {
            // Noted first, or a caller that hangs up could start any number of loads.
            *attempt = Some((Instant::now(), None));
            let loaded = set.origin.load().await.map(|keys| set.held.store(Some(keys.into())));
            *attempt = Some((Instant::now(), loaded.err().map(|error| format!("{error:#}"))));
        }
        match attempt.as_ref().and_then(|(_, failure)| failure.as_ref()) {
            Some(failure) => fitting(USABLE_IN_AN_OUTAGE).ok_or_else(|| anyhow!("{failure}")),
            None => younger(USABLE_IN_AN_OUTAGE).context("they are still being fetched"),
        }
    }
}

impl KeySet {
    fn new(source: &KeySource, home: &Home, dialler: &Arc<Dialler>) -> anyhow::Result<Self> {
        let origin = match source {
            KeySource::PublicKey(file) => Origin::Pem(home.beside_policy(file)),
            KeySource::File(file) => Origin::File(home.beside_policy(file)),
            KeySource::Remote(remote) => {
                let extra_ca_pem = read_ca(remote.ca_file.as_deref(), home)?;
                let route =
                    Route { connect_to: remote.connect_to.clone(), private: remote.private, extra_ca_pem };
                Origin::Remote(remote.clone(), Upstream::new(dialler.clone(), route)?)
            }
        };
        let held = match &origin {
            Origin::Pem(file) => Some(read(file, Keys::from_pem)?),
            Origin::File(file) => Some(read(file, Keys::from_jwks)?),
            Origin::Remote(..) => None,
        };
        Ok(Self { origin, held: ArcSwapOption::from_pointee(held), attempt: Mutex::default() })
    }
}

impl Origin {
    async fn load(&self) -> anyhow::Result<Keys> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        let (remote, upstream) = match self {
            Self::Pem(file) => return read(file, Keys::from_pem),
            Self::File(file) => return read(file, Keys::from_jwks),
            Self::Remote(remote, upstream) => (remote, upstream),
        };
        let get = async |url: &str| {
            ensure!(remote.may_fetch(url), "{url} is not an https:// URL");
            let reply = upstream
                .fetch(Request::get(url).body(Bytes::new())?)
                .await
                .with_context(|| url.to_owned())?;
            ensure!(reply.status().is_success(), "{url} answered {}", reply.status());
            Ok(reply.into_body())
        };
        if !remote.discover {
            return Keys::from_jwks(&get(&remote.url).await?);
        }
        let url = format!("{}/.well-known/openid-configuration", remote.url.trim_end_matches('/'));
        let found: Discovery = serde_json::from_slice(&get(&url).await?).context(url)?;
        ensure!(found.issuer == remote.url, "its discovery document names another issuer");
        Keys::from_jwks(&get(&found.jwks_uri).await?)
    }
}

impl Keys {
    /// A key with no `kid` fits any JWT, and a JWT with none any key.
    pub fn named<'a>(&'a self, kid: Option<&'a str>) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = move |own: &Option<String>| kid.is_none() || own.is_none() || own.as_deref() == kid;
        self.keys.iter().filter(move |(own, _)| fits(own)).map(|(_, key)| key)
    }

    fn from_pem(pem: &[u8]) -> anyhow::Result<Self> {
        ensure!(
            memchr::memmem::find(pem, b"PRIVATE KEY").is_none(),
            "it is a private key; give the public one"
        );
        let parsers = [DecodingKey::from_ec_pem, DecodingKey::from_rsa_pem, DecodingKey::from_ed_pem];
        let key =
            parsers.iter().find_map(|parse| parse(pem).ok()).context("it is not a public key in PEM")?;
        Ok(Self { loaded: Instant::now(), keys: vec![(None, key)] })
    }

    /// Keys of other kinds and uses are passed over. A SPIFFE bundle has those.
    fn from_jwks(json: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let signs = |key: &Value| key.get("use").is_none_or(|usage| usage == "sig" || usage == "jwt-svid");
        let parse = |key: Value| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            // A shared secret in a published set would let any reader sign.
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, key))
        };
        let set: Set = serde_json::from_slice(json).context("it is not a JSON Web Key Set")?;
        let keys: Vec<_> = set.keys.into_iter().filter(signs).filter_map(parse).collect();
        ensure!(keys.len() <= MOST_KEYS, "it has over {MOST_KEYS} keys");
        Ok(Self { loaded: Instant::now(), keys })
    }
}

fn read(file: &Path, parse: fn(&[u8]) -> anyhow::Result<Keys>) -> anyhow::Result<Keys> {
    let load = || parse(std::fs::read_to_string(file)?.trim_start_matches('\u{feff}').as_bytes());
    load().with_context(|| format!("cannot use {}", file.display()))
}
