//! `keyleash run`: the launcher, its relay and the sandbox.

pub mod environment;
mod trust;

pub use trust::TrustFiles;
