//! The sandbox: what a command can see, and the bubblewrap call that makes it so.

pub mod bubblewrap;
mod layout;
mod plan;
mod seccomp;
mod toolchains;
mod variables;

pub use layout::{Layout, Mount};
pub use plan::{Plan, check_working_folder, private_paths};
pub use variables::{inherited_in_sandbox, inherited_without_sandbox};

/// Where a session's own files appear in its sandbox.
pub const SESSION_FOLDER: &str = "/run/keyleash";
