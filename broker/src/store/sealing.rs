//! Encryption of what the store must not hold in the clear.

use anyhow::{Context, anyhow};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Change, Record, Store};
use crate::random;

pub struct MasterKey(LessSafeKey);

/// Nonce, ciphertext and tag, in base64.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(String);

/// One of the gateway's own private keys.
#[derive(Serialize, Deserialize)]
struct OwnKey(Sealed);

impl Record for OwnKey {
    const TABLE: &'static str = "keys";
}

impl MasterKey {
    pub fn generate() -> Zeroizing<String> {
        Zeroizing::new(BASE64_STANDARD.encode(random::bytes::<32>()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok().map(Zeroizing::new);
        let key = bytes.and_then(|bytes| UnboundKey::new(&AES_256_GCM_SIV, &bytes).ok());
        Ok(Self(LessSafeKey::new(key.context("the master key must be 32 bytes in base64")?)))
    }

    /// The result opens only for the same table and name, so that records cannot be swapped.
    pub fn seal<R: Record>(&self, name: &str, value: &[u8]) -> anyhow::Result<Sealed> {
        let nonce = random::bytes::<NONCE_LEN>();
        let mut text = Zeroizing::new(Vec::with_capacity(value.len() + AES_256_GCM_SIV.tag_len()));
        text.extend_from_slice(value);
        self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            binding::<R>(name),
            &mut *text,
        )?;
        Ok(Sealed(BASE64_STANDARD.encode([&nonce, text.as_slice()].concat())))
    }

    pub fn open<R: Record>(&self, name: &str, sealed: &Sealed) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        let mut bytes = Zeroizing::new(BASE64_STANDARD.decode(&sealed.0)?);
        let opened = bytes.split_first_chunk_mut().and_then(|(nonce, text)| {
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), binding::<R>(name), text).ok()
        });
        let wrong = || {
            anyhow!(
                "the master key does not open `{name}`: it is another home's key, or the store was altered"
            )
        };
        Ok(Zeroizing::new(opened.ok_or_else(wrong)?.to_vec()))
    }

    /// The gateway's private key of that name, made on first use.
    pub async fn own_key(
        &self,
        store: &Store,
        name: &str,
        make: impl FnOnce() -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        if let Some((_, OwnKey(sealed))) = store.load()?.iter().find(|(id, _)| id == name) {
            return self.open::<OwnKey>(name, sealed);
        }
        let key = Zeroizing::new(make()?);
        store.commit([Change::put(name, &OwnKey(self.seal::<OwnKey>(name, &key)?))]).durable().await?;
        Ok(key)
    }
}

fn binding<R: Record>(name: &str) -> Aad<String> {
    Aad::from(format!("{}/{name}", R::TABLE))
}
