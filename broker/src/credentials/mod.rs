//! The real secrets, the tokens made from them, and how each is attached to a permitted call.

mod aws;
mod github;
mod key;
mod keyring;
mod lease;
mod masks;
mod minted;
mod oauth;
mod remote;
mod secrets;
mod slot;
mod sources;

pub use aws::{access_key_id, unframe};
pub use github::revoke;
pub use keyring::{Attached, Keyring};
pub use masks::is_unmistakable;
pub use minted::MintedToken;
pub(crate) use remote::Remote;
pub use secrets::{Secret, Secrets, trim_secret};
pub use slot::{clear_slot, take_from_query};

use crate::refusal::Refusal;

/// Agents read these texts, so they quote nothing that a source or a provider said.
fn unavailable(detail: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Refusal::new(keyleash_sdk::Code::CredentialUnavailable, detail)
}
