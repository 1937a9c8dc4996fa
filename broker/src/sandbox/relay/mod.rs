//! The relay: it adds the token to a command's calls, so that the command never holds it.
//!
//! It judges no call. Tunnels pass through it as bytes, and the gateway decides.

mod address;
mod by_name;
mod connection;
mod gate;
mod resolver;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use bytes::Bytes;
use http::HeaderValue;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use tokio::net::TcpListener;

pub use self::address::GatewayAddress;
pub use self::gate::Gate;
pub use self::resolver::{GrantedNames, NAMED_HOSTS};
use super::lease::Lease;
use super::tasks::Tasks;

type Body = Either<Incoming, Full<Bytes>>;

pub struct Relay {
    lease: Arc<Lease>,
    gateway: address::Connector,
    gate: Gate,
    tasks: Tasks,
    used: AtomicBool,
}

impl Relay {
    pub fn new(lease: Arc<Lease>, gate: Gate, tasks: Tasks) -> Result<Arc<Self>> {
        let gateway = lease.address.connector()?;
        Ok(Arc::new(Self { lease, gateway, gate, tasks, used: AtomicBool::new(false) }))
    }

    /// Takes proxy calls and calls by base URL.
    pub fn serve(self: &Arc<Self>, listener: TcpListener) {
        let relay = Arc::clone(self);
        self.tasks.serve(listener, move |stream| connection::serve(Arc::clone(&relay), stream, false));
    }

    /// Takes connections from clients that believe that they have reached the service itself.
    pub fn serve_by_name(self: &Arc<Self>, listener: TcpListener) {
        let relay = Arc::clone(self);
        self.tasks.serve(listener, move |stream| by_name::serve(Arc::clone(&relay), stream));
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    fn bearer(&self) -> Result<HeaderValue> {
        self.used.store(true, Ordering::Relaxed);
        Ok(format!("Bearer {}", self.lease.token()).try_into()?)
    }
}
