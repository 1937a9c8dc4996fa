//! Keyleash's console: the pages on which people answer held calls, watch agents and stop them.
//!
//! The pages reach the broker only through [`Backend`], which has no way to read a secret.

mod assets;
mod backend;
mod filters;
mod guard;
mod pages;
mod passkey;
mod reply;
mod routes;
mod sign_in;

pub use backend::*;
pub use passkey::{Credential, PasskeyProof, ProofError, PublicKey};
pub use routes::{ENROLL_PATH, SIGN_IN_LINK_PATH, SSO_CALLBACK_PATH, router};
