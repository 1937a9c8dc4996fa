//! Keyleash for Rust. An orchestrator starts at [`Agent`]. Below that are the wire types and two plain clients:
//! [`GatewayClient`] is an agent's side, [`ConsoleClient`] a person's.

mod agent;
mod client;
mod environment;
mod text;
mod wire;

pub use agent::{Agent, Brokered, BrokeredLayer, Task, Waiting};
pub use client::{ConsoleClient, Error, GatewayClient, Identity, Proof};
pub use environment::{TrustFiles, client_variables, placeholder};
pub use text::{printable, printable_lines};
pub use wire::*;
