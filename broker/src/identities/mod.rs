//! Who can prove what: people by a user key, agents by a client secret.

mod agents;
mod assertions;
mod key_sets;
mod users;

pub use agents::{Agents, keep_stops};
pub use key_sets::KeySets;
pub use users::{Users, require_any};

use crate::refusal::{Refusal, Refused};

/// Names of users and secrets appear in URLs, logs and terminals, so they are plain.
pub fn check_name(what: &str, name: &str) -> Refused<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@+".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 100
        && name.chars().all(is_plain)
    {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "a {what}'s name has 1 to 100 letters, digits or `._-@+`, and starts with a letter or digit"
    )))
}
