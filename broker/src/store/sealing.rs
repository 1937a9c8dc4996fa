//! Encryption of what the store must not hold in the clear.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroize::Zeroizing;

use super::{Plain, Record};
use crate::random;

const MARK: &str = "sealed:";

#[derive(Clone)]
pub struct MasterKey(Arc<LessSafeKey>);

/// `sealed:TABLE/NAME:BASE64`. The name is there so that a new master key can be given to any record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(String);

impl MasterKey {
    pub fn generate() -> Zeroizing<String> {
        Zeroizing::new(BASE64_STANDARD.encode(random::bytes::<32>()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok().map(Zeroizing::new);
        let key = bytes.and_then(|bytes| UnboundKey::new(&AES_256_GCM_SIV, &bytes).ok());
        Ok(Self(Arc::new(LessSafeKey::new(key.context("the master key must be 32 bytes in base64")?))))
    }

    /// The result opens only for the same table and name, so that records cannot be swapped.
    pub fn seal<R: Record>(&self, name: &str, value: &[u8]) -> anyhow::Result<Sealed> {
        self.seal_as(&binding::<R>(name), value)
    }

    pub fn open<R: Record>(&self, name: &str, Sealed(text): &Sealed) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        parts(text).and_then(|(_, bytes)| self.decrypt(&binding::<R>(name), &bytes)).ok_or_else(|| {
            anyhow!(
                "the master key does not open `{name}`: it is another home's key, or the store was altered"
            )
        })
    }

    /// Puts whatever this key has sealed in `record` under `new` instead.
    pub fn reseal(&self, record: &mut Plain, new: &Self) -> anyhow::Result<()> {
        let mut whole: Value = serde_json::from_str(&record.value)?;
        let mut values = vec![&mut whole];
        while let Some(value) = values.pop() {
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(members) => values.extend(members.values_mut()),
                Value::String(text) => {
                    if let Some((binding, bytes)) = parts(text)
                        && let Some(opened) = self.decrypt(binding, &bytes)
                    {
                        *text = new.seal_as(binding, &opened)?.0;
                    }
                }
                _ => {}
            }
        }
        record.value = whole.to_string();
        Ok(())
    }

    /// Nonce, ciphertext and tag.
    pub fn encrypt(&self, binding: &str, value: &[u8]) -> anyhow::Result<Vec<u8>> {
        let nonce = random::bytes::<NONCE_LEN>();
        let mut bytes = Vec::with_capacity(NONCE_LEN + value.len() + AES_256_GCM_SIV.tag_len());
        bytes.extend_from_slice(&nonce);
        bytes.extend_from_slice(value);
        let text = bytes.get_mut(NONCE_LEN..).unwrap_or_default();
        let tag = self.0.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(binding),
            text,
        )?;
        bytes.extend_from_slice(tag.as_ref());
        Ok(bytes)
    }

    pub fn decrypt(&self, binding: &str, bytes: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, text) = bytes.split_first_chunk()?;
        let mut text = Zeroizing::new(text.to_vec());
        let length = self
            .0
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(binding), &mut text)
            .ok()?
            .len();
        text.truncate(length);
        Some(text)
    }

    fn seal_as(&self, binding: &str, value: &[u8]) -> anyhow::Result<Sealed> {
        Ok(Sealed(format!("{MARK}{binding}:{}", BASE64_STANDARD.encode(self.encrypt(binding, value)?))))
    }
}

fn binding<R: Record>(name: &str) -> String {
    format!("{}/{name}", R::TABLE)
}

fn parts(text: &str) -> Option<(&str, Vec<u8>)> {
    let (binding, encoded) = text.strip_prefix(MARK)?.rsplit_once(':')?;
    Some((binding, BASE64_STANDARD.decode(encoded).ok()?))
}
