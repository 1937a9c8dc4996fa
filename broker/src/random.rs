//! Ids, and keys that are kept only as digests.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    #[expect(clippy::expect_used, reason = "AWS-LC aborts the process rather than report a failure")]
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has no randomness");
    bytes
}

/// Ids start with the time, so that new ones are neighbours in an index.
pub fn id(prefix: &str) -> String {
    format!("{prefix}_{:08x}{}", Timestamp::now().as_second(), hex::encode(bytes::<6>()))
}

/// The prefix lets a secret scanner know the key.
pub fn key(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(bytes::<24>()))
}

/// Keys are random and long, so a fast hash protects them, and comparing digests leaks nothing.
pub fn key_digest(key: &str) -> String {
    hex::encode(digest(&SHA256, key.as_bytes()))
}
