//! Every connection that Keyleash opens: one guarded [`Dialler`], and pooled HTTP clients on top of it.

mod address;
mod dialler;
mod error;
mod fetch;
mod network;
mod parent;
mod pool;
mod tls;
mod upstream;

pub use address::{AddressClass, classify};
pub use dialler::Dialler;
pub use error::UpstreamError;
pub use network::{Io, Network, SystemNetwork};
pub use parent::Parent;
pub use pool::UpstreamBody;
pub use tls::RouteError;
pub use upstream::{Route, Upstream};

#[cfg(test)]
mod tests;
