//! The signed lines that stand between records in an export.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::Head;
use super::passkeys::Passkeys;

/// The public half of the log's Ed25519 key. As text it is hex.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct PublicKey(
    #[serde(with = "as_hex")]
    #[schemars(with = "String")]
    Vec<u8>,
);

/// Vouches for one record, and so for all before it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    #[serde(rename = "checkpoint")]
    pub seq: u64,
    pub hash: String,
    #[serde(with = "as_hex")]
    #[schemars(with = "String")]
    pub signature: Vec<u8>,
}

/// Stands for the records that retention has removed, with all that checking the rest needs of them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    pruned: u64,
    hash: String,
    pub passkeys: Passkeys,
    #[serde(with = "as_hex")]
    signature: Vec<u8>,
}

impl PublicKey {
    pub fn of(key: &Ed25519KeyPair) -> Self {
        Self(key.public_key().as_ref().to_vec())
    }

    pub fn signed(&self, statement: &str, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(statement.as_bytes(), signature).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::decode(text.trim()).ok().filter(|bytes| bytes.len() == 32);
        bytes.map(Self).ok_or("write the 64 hex digits that `keyleash audit key` prints")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

impl Checkpoint {
    pub const START_OF_LINE: &[u8] = b"{\"checkpoint\":";

    pub fn head(&self) -> anyhow::Result<Head> {
        Head::at(self.seq, &self.hash)
            .with_context(|| format!("the checkpoint at record {} is malformed", self.seq))
    }

    pub fn check(&self, key: &PublicKey) -> anyhow::Result<()> {
        let is_signed = key.signed(&checkpoint_statement(&self.head()?), &self.signature);
        ensure!(is_signed, "the checkpoint at record {} was not signed by this key", self.seq);
        Ok(())
    }
}

impl Anchor {
    pub const START_OF_LINE: &[u8] = b"{\"pruned\":";

    pub fn new(head: &Head, passkeys: Passkeys, key: &Ed25519KeyPair) -> anyhow::Result<Self> {
        let unsigned =
            Self { pruned: head.seq, hash: head.hash().to_owned(), passkeys, signature: Vec::new() };
        Ok(Self { signature: key.sign(unsigned.statement()?.as_bytes()).as_ref().to_vec(), ..unsigned })
    }

    /// The last record that was pruned.
    pub fn check(&self, key: &PublicKey) -> anyhow::Result<Head> {
        let is_signed = key.signed(&self.statement()?, &self.signature);
        let head = Head::at(self.pruned, &self.hash).filter(|_| is_signed);
        head.with_context(|| {
            format!("the removal of records up to {} was not signed by this key", self.pruned)
        })
    }

    fn statement(&self) -> serde_json::Result<String> {
        let passkeys = serde_json::to_string(&self.passkeys)?;
        Ok(format!("keyleash audit pruned\n{}\n{}\n{passkeys}", self.pruned, self.hash))
    }
}

pub fn checkpoint_statement(head: &Head) -> String {
    format!("keyleash audit checkpoint\n{}\n{}", head.seq, head.hash())
}

mod as_hex {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_str(&hex::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(reader)?).map_err(D::Error::custom)
    }
}
