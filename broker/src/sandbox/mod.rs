//! `keyleash run`: the launcher, its relay and the sandbox.
//!
//! The launcher stays outside and holds the token ([`Lease`]). For the command, and for each sub-agent that
//! it asks for, it runs a session: a sandbox whose first process is a keeper, and a relay that listens
//! inside that sandbox's network. A janitor ends the task if the launcher is killed.

mod channel;
pub mod client_hello;
mod confine;
pub mod dotenv;
pub mod environment;
mod helper;
mod janitor;
mod launcher;
mod lease;
mod leftovers;
mod network;
mod paths;
mod process;
mod profile;
mod relay;
pub mod requests;
mod session;
mod session_folder;
mod sidecar;
mod tasks;
mod workspace;

pub use helper::Helper;
pub use keyleash_sdk::TrustFiles;
pub use launcher::{Launch, Outcome};
pub use lease::{Issuer, Lease};
pub use process::{Ending, Invocation};
pub use profile::Profile;
pub use relay::GatewayAddress;
pub use session::Job;
pub use sidecar::Sidecar;

/// Inside a run: the base URL of its relay.
pub const RELAY_VARIABLE: &str = "KEYLEASH_RELAY";
/// Inside a run: the socket on which its launcher takes requests.
pub const LAUNCHER_VARIABLE: &str = "KEYLEASH_LAUNCHER";
