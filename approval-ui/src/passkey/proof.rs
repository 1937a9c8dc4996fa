//! Evidence that a passkey approved one exact request, which can be checked with nothing else at hand.

use aws_lc_rs::digest::{Digest, SHA256, digest};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents,
    UnparsedPublicKey,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyleash_sdk::{Approval, User};
use serde::{Deserialize, Serialize};
use url::Url;
use webauthn_rs::prelude::{COSEKey, COSEKeyType, ECDSACurve, PublicKeyCredential};

/// Goes into each proof, so that a reader needs no manual. Another recipe would be another format.
const RECIPE: &str =
    "sha256(\"keyleash-approval-v1\\n{user}\\n{approval_id}\\n{digest}\\n{also_allow}\\n{nonce}\")";

/// The flags of authenticator data that say a person was present and was verified.
const PRESENT_AND_VERIFIED: u8 = 0b101;

/// A WebAuthn assertion, with what it means. Binary fields are base64url.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PasskeyProof {
    #[serde(flatten)]
    statement: Statement,
    /// How the challenge in `client_data_json` derives from the statement.
    challenge: String,
    origin: String,
    credential_id: String,
    public_key: PublicKey,
    authenticator_data: String,
    client_data_json: String,
    signature: String,
}

/// What the approver signs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Statement {
    user: String,
    approval_id: String,
    digest: String,
    also_allow: u32,
    nonce: String,
}

/// A JSON Web Key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kty")]
pub enum PublicKey {
    #[serde(rename = "EC")]
    Curve { crv: String, x: String, y: String },
    #[serde(rename = "RSA")]
    Rsa { n: String, e: String },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    #[error("the proof is malformed, or of an unknown format")]
    Malformed,
    #[error("the proof is for another person or request")]
    OtherRequest,
    #[error("the passkey signed another challenge")]
    OtherChallenge,
    #[error("the passkey signed for another site")]
    OtherSite,
    #[error("the authenticator did not verify its user")]
    Unverified,
    #[error("the signature does not match the public key")]
    BadSignature,
}

#[derive(Deserialize)]
struct ClientData {
    #[serde(rename = "type")]
    kind: String,
    challenge: String,
    origin: String,
}

impl PasskeyProof {
    pub(super) fn new(
        statement: Statement,
        site: &Url,
        key: PublicKey,
        signed: &PublicKeyCredential,
    ) -> Self {
        Self {
            statement,
            challenge: RECIPE.into(),
            origin: site.origin().ascii_serialization(),
            credential_id: encode(&signed.raw_id),
            public_key: key,
            authenticator_data: encode(&signed.response.authenticator_data),
            client_data_json: encode(&signed.response.client_data_json),
            signature: encode(&signed.response.signature),
        }
    }

    /// Checks that [`Self::public_key`] signed this user's approval of this request. That the key is the
    /// user's is shown by the audit record of its enrolment.
    pub fn check(&self, user: &str, approval_id: &str, request_digest: &str) -> Result<(), ProofError> {
        let said = &self.statement;
        require(self.challenge == RECIPE, ProofError::Malformed)?;
        let same = said.user == user && said.approval_id == approval_id && said.digest == request_digest;
        require(same, ProofError::OtherRequest)?;

        let client_json = decode(&self.client_data_json)?;
        let client: ClientData = serde_json::from_slice(&client_json).map_err(|_| ProofError::Malformed)?;
        let challenge = encode(said.challenge().as_ref());
        require(client.kind == "webauthn.get" && client.challenge == challenge, ProofError::OtherChallenge)?;

        let authenticator = decode(&self.authenticator_data)?;
        let Some((site_hash, [flags, ..])) = authenticator.split_first_chunk::<32>() else {
            return Err(ProofError::Malformed);
        };
        let site = Url::parse(&self.origin).map_err(|_| ProofError::Malformed)?;
        let host_hash = digest(&SHA256, site.host_str().unwrap_or_default().as_bytes());
        require(client.origin == self.origin && site_hash == host_hash.as_ref(), ProofError::OtherSite)?;
        require(flags & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED, ProofError::Unverified)?;

        let message = [&authenticator, digest(&SHA256, &client_json).as_ref()].concat();
        self.public_key.verify(&message, &decode(&self.signature)?)
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public_key
    }
}

impl Statement {
    pub(super) fn new(user: &User, approval: &Approval, also_allow: u32, nonce: String) -> Self {
        let (approval_id, digest) = (approval.id.clone(), approval.digest.clone());
        Self { user: user.name.clone(), approval_id, digest, also_allow, nonce }
    }

    pub(super) fn challenge(&self) -> Digest {
        let Self { user, approval_id, digest: request, also_allow, nonce } = self;
        let text = format!("keyleash-approval-v1\n{user}\n{approval_id}\n{request}\n{also_allow}\n{nonce}");
        digest(&SHA256, text.as_bytes())
    }
}

impl PublicKey {
    pub(super) fn from_cose(key: &COSEKey) -> Option<Self> {
        match &key.key {
            COSEKeyType::EC_EC2(point) => {
                let crv = match point.curve {
                    ECDSACurve::SECP256R1 => "P-256",
                    ECDSACurve::SECP384R1 => "P-384",
                    ECDSACurve::SECP521R1 => return None,
                };
                Some(Self::Curve { crv: crv.into(), x: encode(&point.x), y: encode(&point.y) })
            }
            COSEKeyType::RSA(rsa) => Some(Self::Rsa { n: encode(&rsa.n), e: encode(&rsa.e) }),
            COSEKeyType::EC_OKP(_) => None,
        }
    }

    fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), ProofError> {
        let verified = match self {
            Self::Curve { crv, x, y } => {
                let algorithm = match crv.as_str() {
                    "P-256" => &ECDSA_P256_SHA256_ASN1,
                    "P-384" => &ECDSA_P384_SHA384_ASN1,
                    _ => return Err(ProofError::Malformed),
                };
                let uncompressed_point = [vec![4], decode(x)?, decode(y)?].concat();
                UnparsedPublicKey::new(algorithm, uncompressed_point).verify(message, signature)
            }
            Self::Rsa { n, e } => RsaPublicKeyComponents { n: decode(n)?, e: decode(e)? }.verify(
                &RSA_PKCS1_2048_8192_SHA256,
                message,
                signature,
            ),
        };
        verified.map_err(|_| ProofError::BadSignature)
    }
}

fn require(holds: bool, otherwise: ProofError) -> Result<(), ProofError> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn encode(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

fn decode(text: &str) -> Result<Vec<u8>, ProofError> {
    URL_SAFE_NO_PAD.decode(text).map_err(|_| ProofError::Malformed)
}

#[cfg(test)]
#[path = "proof_tests.rs"]
mod tests;
