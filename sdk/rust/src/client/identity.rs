//! The ways in which an agent proves who it is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{Method, Uri};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::Error;
use super::transport::{Transport, malformed, segment};
use crate::AgentKey;
use crate::oauth::JWT_BEARER;

const ASSERTION_SECONDS: i64 = 60;
const ACTIONS_URL: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";

/// An agent of the gateway's policy, and its proof.
#[derive(Clone)]
pub struct Identity {
    pub agent: String,
    pub proof: Proof,
}

#[derive(Clone)]
pub enum Proof {
    /// From `keyleash agent key`.
    Secret(SecretString),
    /// A platform's JWT. Platforms rotate it, so it is read for each request.
    JwtFile(PathBuf),
    Jwt(Arc<dyn Fn() -> Result<String, Error> + Send + Sync>),
    /// The OIDC token of a job that has the permission `id-token: write`.
    GitHubActions {
        audience: String,
    },
    /// `private_key_jwt`, with a P-256 or RSA key in PEM. The audience is by default the gateway's URL.
    PrivateKey {
        file: PathBuf,
        audience: Option<String>,
    },
}

impl Identity {
    /// Reads `KEYLEASH_AGENT`, and what [`Proof::from_env`] does.
    pub fn from_env() -> Result<Self, Error> {
        Ok(Self { agent: required("KEYLEASH_AGENT")?, proof: Proof::from_env()? })
    }

    /// The fields that authenticate one token request.
    pub(super) async fn fields(&self, gateway: &str) -> Result<Vec<(&'static str, String)>, Error> {
        let client = ("client_id", self.agent.clone());
        let assertion = match &self.proof {
            Proof::Secret(secret) => {
                return Ok(vec![client, ("client_secret", secret.expose_secret().to_owned())]);
            }
            Proof::JwtFile(file) => read_text(file)?,
            Proof::Jwt(source) => source()?,
            Proof::GitHubActions { audience } => actions_token(audience).await?,
            Proof::PrivateKey { file, audience } => {
                sign(file, &self.agent, audience.as_deref().unwrap_or(gateway))?
            }
        };
        Ok(vec![client, ("client_assertion_type", JWT_BEARER.to_owned()), ("client_assertion", assertion)])
    }
}

impl Proof {
    /// The first of a secret, a JWT's file, a key's file and GitHub Actions that the environment offers.
    pub fn from_env() -> Result<Self, Error> {
        let audience = variable("KEYLEASH_AUDIENCE");
        if let Some(secret) = variable("KEYLEASH_AGENT_SECRET") {
            Ok(Self::Secret(secret.into()))
        } else if let Some(file) = variable("KEYLEASH_AGENT_JWT_FILE") {
            Ok(Self::JwtFile(file.into()))
        } else if let Some(file) = variable("KEYLEASH_AGENT_KEY_FILE") {
            Ok(Self::PrivateKey { file: file.into(), audience })
        } else if variable(ACTIONS_URL).is_some() {
            Ok(Self::GitHubActions { audience: audience.unwrap_or_else(|| "keyleash".to_owned()) })
        } else {
            Err(malformed("set KEYLEASH_AGENT_SECRET, KEYLEASH_AGENT_JWT_FILE or KEYLEASH_AGENT_KEY_FILE"))
        }
    }

    /// The file that must be kept from the agent's own programs.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::JwtFile(file) | Self::PrivateKey { file, .. } => Some(file),
            _ => None,
        }
    }
}

impl From<&AgentKey> for Identity {
    fn from(key: &AgentKey) -> Self {
        Self { agent: key.client_id.clone(), proof: Proof::Secret(key.client_secret.clone().into()) }
    }
}

impl From<&Self> for Identity {
    fn from(identity: &Self) -> Self {
        identity.clone()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("agent", &self.agent).finish_non_exhaustive()
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn required(name: &str) -> Result<String, Error> {
    variable(name).ok_or_else(|| malformed(format!("{name} is not set")))
}

pub(crate) fn read_text(file: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(file);
    let text = text.map_err(|error| malformed(format!("cannot read {}: {error}", file.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

async fn actions_token(audience: &str) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Reply {
        value: String,
    }
    let (url, bearer) = (required(ACTIONS_URL)?, required("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?);
    let joint = if url.parse::<Uri>().map_err(malformed)?.query().is_some() { '&' } else { '?' };
    let query = format!("{joint}audience={}", segment(audience));
    let reply: Result<Reply, _> =
        Transport::new(&url, None)?.call(Method::GET, &query).bearer(&bearer).reply().await;
    reply
        .map(|reply| reply.value)
        .map_err(|error| malformed(format!("GitHub Actions gave no OIDC token: {error}")))
}

fn sign(file: &Path, agent: &str, audience: &str) -> Result<String, Error> {
    let (pem, now) = (SecretString::from(read_text(file)?), jiff::Timestamp::now().as_second());
    let pem = pem.expose_secret().as_bytes();
    let claims = json!({
        "iss": agent, "sub": agent, "aud": audience, "iat": now, "exp": now + ASSERTION_SECONDS, "jti": random_hex()?,
    });
    let key = EncodingKey::from_ec_pem(pem).map(|key| (Algorithm::ES256, key));
    key.or_else(|_| EncodingKey::from_rsa_pem(pem).map(|key| (Algorithm::RS256, key)))
        .and_then(|(algorithm, key)| jsonwebtoken::encode(&Header::new(algorithm), &claims, &key))
        .map_err(|_| {
            malformed(format!("{} is not an unencrypted P-256 or RSA key in PKCS #8 PEM", file.display()))
        })
}

pub(crate) fn random_hex() -> Result<String, Error> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| malformed("the system gave no random bytes"))?;
    Ok(hex::encode(bytes))
}
