//! Wire types and clients for Keyleash: [`GatewayClient`] is an agent's side, [`ConsoleClient`] a person's.

mod client;
mod text;
mod wire;

pub use client::{ConsoleClient, Error, GatewayClient};
pub use text::{printable, printable_lines};
pub use wire::*;
