//! A credential broker and step-up authorization gateway for AI agents.

pub mod approvals;
pub mod audit;
pub mod backup;
pub mod broker;
pub mod cli;
pub mod console;
pub mod control;
pub mod credentials;
pub mod evidence;
pub mod gateway;
pub mod home;
pub mod identities;
pub mod limits;
pub mod listen;
pub mod notify;
pub mod outbound;
pub mod process;
pub mod random;
pub mod refusal;
pub mod sandbox;
pub mod scrub;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod tokens;
pub mod verify;
