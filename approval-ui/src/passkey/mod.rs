//! Passkeys: making one, signing with one, and the proof that a signed approval leaves behind.

mod ceremony;
mod proof;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

pub(crate) use ceremony::{Passkeys, Signed};
pub use proof::{PasskeyProof, ProofError, PublicKey};

/// The public half of a passkey, with its signature counter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Credential(webauthn_rs::prelude::Passkey);

impl Credential {
    pub fn id(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.0.cred_id())
    }

    /// None for a kind of key that a proof cannot carry; such a passkey is never enrolled.
    pub fn public_key(&self) -> Option<PublicKey> {
        PublicKey::from_cose(self.0.get_public_key())
    }
}
