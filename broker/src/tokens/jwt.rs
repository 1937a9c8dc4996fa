//! The JWT names a node and says no more: grants stay on the server, so its size never grows.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::jwk::{Jwk, JwkSet, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use keyleash_sdk::Code;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::random;
use crate::refusal::{Refusal, Refused};

const TYPE: &str = "at+jwt";
const AUDIENCE: &str = "keyleash";

#[derive(Clone, Serialize, Deserialize)]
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
    header: Header,
    /// How every token starts.
    prefix: Finder<'static>,
    private: EncodingKey,
    public: DecodingKey,
    jwk: Jwk,
    validation: Validation,
}

impl Signer {
    /// A new private key, as PKCS #8.
    pub fn generate() -> anyhow::Result<Vec<u8>> {
        Ok(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?.as_ref().to_vec())
    }

    pub fn new(pkcs8: &[u8], issuer: &str) -> anyhow::Result<Self> {
        let private = EncodingKey::from_ec_der(pkcs8);
        let mut jwk = Jwk::from_encoding_key(&private, Algorithm::ES256)?;
        jwk.common.key_id = Some(jwk.thumbprint(ThumbprintHash::SHA256)?.chars().take(8).collect());
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        let header = Header {
            typ: Some(TYPE.to_owned()),
            kid: jwk.common.key_id.clone(),
            ..Header::new(Algorithm::ES256)
        };
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_audience(&[AUDIENCE]);
        // The caller checks expiry, without leeway, and still learns whose token it was.
        validation.validate_exp = false;
        let sample = jsonwebtoken::encode(&header, &(), &private)?;
        let prefix = Finder::new(sample.split_inclusive('.').next().unwrap_or(&sample)).into_owned();
        Ok(Self {
            issuer: issuer.to_owned(),
            header,
            prefix,
            private,
            public: DecodingKey::from_jwk(&jwk)?,
            jwk,
            validation,
        })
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
        jsonwebtoken::encode(&self.header, &claims, &self.private)
            .map_err(|error| Refusal::new(Code::StoreUnavailable, format!("the signing key failed: {error}")))
    }

    pub fn verify(&self, jwt: &[u8]) -> Refused<Claims> {
        match jsonwebtoken::decode(jwt, &self.public, &self.validation) {
            Ok(token) if token.header.typ.as_deref() == Some(TYPE) => Ok(token.claims),
            _ => Err(Refusal::new(Code::TokenInvalid, "the token is not a JWT that this gateway signed")),
        }
    }

    /// Whether `text` holds one of this gateway's tokens, valid or not.
    pub fn is_in(&self, text: &[u8]) -> bool {
        text.len() > self.prefix.needle().len() && self.prefix.find(text).is_some()
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub fn public_keys(&self) -> JwkSet {
        JwkSet { keys: vec![self.jwk.clone()] }
    }
}
