//! The real secrets, and how each is attached to a permitted call.

mod keyring;
mod secrets;
mod slot;

pub use keyring::Keyring;
pub use secrets::{Secret, Secrets};
pub use slot::{clear_slot, take_from_query};
