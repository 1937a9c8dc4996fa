//! The working folder: what in it would run outside the sandbox, and how that is kept from the agent.
//!
//! What exists at the start is mounted read-only ([`Survey`]). A mount cannot forbid a name that is not
//! there, so the likeliest names get a placeholder, and [`Survey::sweep`] sets aside whatever else appears.

mod git;
pub mod git_shim;
mod placeholder;
mod survey;
mod sweep;
mod walk;

pub use git::{Setting, Tracking};
pub use placeholder::{PLACEHOLDER_NAMES, Placeholders};
pub use survey::Survey;
