//! The JWT names a node and says no more: grants stay on the server, so its size never grows.

use arc_swap::ArcSwap;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, JwkSet, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use keyleash_sdk::Code;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::random;
use crate::refusal::{Refusal, Refused};

const SHORTER_THAN_ANY_TOKEN: usize = 200;
const TYPE: &str = "at+jwt";
const AUDIENCE: &str = "keyleash";

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: String,
    pub client_id: String,
    pub iat: i64,
    pub exp: i64,
    pub jti: String,
    pub task_id: String,
    pub token_id: String,
}

pub struct Signer {
    issuer: String,
    keys: ArcSwap<SigningKeys>,
    validation: Validation,
}

pub struct SigningKeys {
    current: Key,
    /// With the Unix second until which its tokens are accepted.
    former: Option<(Key, i64)>,
}

struct Key {
    header: Header,
    /// How each of its tokens starts.
    prefix: Finder<'static>,
    private: EncodingKey,
    public: DecodingKey,
    jwk: Jwk,
}

impl Signer {
    /// A new private key, as PKCS #8.
    pub fn generate() -> anyhow::Result<Vec<u8>> {
        Ok(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?.as_ref().to_vec())
    }

    pub fn new(keys: SigningKeys, issuer: &str) -> Self {
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_audience(&[AUDIENCE]);
        // The caller checks expiry, without leeway, and still learns whose token it was.
        validation.validate_exp = false;
        Self { issuer: issuer.to_owned(), keys: ArcSwap::from_pointee(keys), validation }
    }

    pub(super) fn install(&self, keys: SigningKeys) {
        self.keys.store(keys.into());
    }

    pub fn sign(&self, node: &Node, issued: i64, expires: i64) -> Refused<String> {
        let claims = Claims {
            iss: self.issuer.clone(),
            sub: node.agent.clone(),
            aud: AUDIENCE.to_owned(),
            client_id: node.agent.clone(),
            iat: issued,
            exp: expires,
            jti: hex::encode(random::bytes::<6>()),
            task_id: node.task.id.clone(),
            token_id: node.id.clone(),
        };
        let Key { header, private, .. } = &self.keys.load().current;
        jsonwebtoken::encode(header, &claims, private)
            .map_err(|error| Refusal::new(Code::StoreUnavailable, format!("the signing key failed: {error}")))
    }

    pub fn verify(&self, jwt: &[u8]) -> Refused<Claims> {
        let keys = self.keys.load();
        let key = keys.accepted().find(|key| jwt.starts_with(key.prefix.needle()));
        let token = key.and_then(|key| jsonwebtoken::decode(jwt, &key.public, &self.validation).ok());
        let invalid = || Refusal::new(Code::TokenInvalid, "the token is not a JWT that this gateway signed");
        token.map(|token| token.claims).ok_or_else(invalid)
    }

    /// Whether `text` holds one of this gateway's tokens, valid or not.
    pub fn is_in(&self, text: &[u8]) -> bool {
        text.len() > SHORTER_THAN_ANY_TOKEN
            && self.keys.load().accepted().any(|key| key.prefix.find(text).is_some())
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub fn public_keys(&self) -> JwkSet {
        JwkSet { keys: self.keys.load().accepted().map(|key| key.jwk.clone()).collect() }
    }
}

impl SigningKeys {
    /// Each as PKCS #8.
    pub fn new(current: &[u8], former: Option<(&[u8], i64)>) -> anyhow::Result<Self> {
        let former = former.map(|(key, until)| Key::new(key).map(|key| (key, until))).transpose()?;
        Ok(Self { current: Key::new(current)?, former })
    }

    fn accepted(&self) -> impl Iterator<Item = &Key> {
        let former = self.former.iter().filter(|(_, until)| Timestamp::now().as_second() < *until);
        std::iter::once(&self.current).chain(former.map(|(key, _)| key))
    }
}

impl Key {
    fn new(pkcs8: &[u8]) -> anyhow::Result<Self> {
        let private = EncodingKey::from_ec_der(pkcs8);
        let mut jwk = Jwk::from_encoding_key(&private, Algorithm::ES256)?;
        jwk.common.key_id = Some(jwk.thumbprint(ThumbprintHash::SHA256)?.chars().take(8).collect());
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        let header = Header {
            typ: Some(TYPE.to_owned()),
            kid: jwk.common.key_id.clone(),
            ..Header::new(Algorithm::ES256)
        };
        let sample = jsonwebtoken::encode(&header, &(), &private)?;
        let prefix = Finder::new(sample.split_inclusive('.').next().unwrap_or(&sample)).into_owned();
        Ok(Self { header, prefix, private, public: DecodingKey::from_jwk(&jwk)?, jwk })
    }
}
