//! Who may use a relay.

use std::net::SocketAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use tokio::net::TcpStream;

use crate::sandbox::process::table;

pub enum Gate {
    /// All that can reach the listener: its network namespace is the boundary.
    Open,
    /// The descendants of this process.
    Family(u32),
    /// Those who know it: as the proxy's password, or as the first segment of the base URL.
    Password(String),
}

impl Gate {
    pub fn new_password() -> Self {
        Self::Password(hex::encode(crate::random::bytes::<16>()))
    }

    pub fn proxy_url(&self, listener: SocketAddr) -> String {
        match self {
            Self::Password(password) => format!("http://agent:{password}@{listener}"),
            Self::Open | Self::Family(_) => format!("http://{listener}"),
        }
    }

    pub fn base_url(&self, listener: SocketAddr) -> String {
        match self {
            Self::Password(password) => format!("http://{listener}/{password}"),
            Self::Open | Self::Family(_) => format!("http://{listener}"),
        }
    }

    pub async fn admits_peer(&self, stream: &TcpStream) -> bool {
        let &Self::Family(ancestor) = self else { return true };
        let (Ok(from), Ok(to)) = (stream.peer_addr(), stream.local_addr()) else { return false };
        tokio::task::spawn_blocking(move || table::family_connected(ancestor, from, to))
            .await
            .unwrap_or(false)
    }

    pub fn admits_proxy_call(&self, headers: &HeaderMap) -> bool {
        let Self::Password(password) = self else { return true };
        let expected = format!("Basic {}", STANDARD.encode(format!("agent:{password}")));
        let given = headers.get(PROXY_AUTHORIZATION).map(HeaderValue::as_bytes).unwrap_or_default();
        verify_slices_are_equal(given, expected.as_bytes()).is_ok()
    }

    /// The target of a call by base URL, as the gateway is to see it.
    pub fn admitted_path<'a>(&self, target: &'a str) -> Option<&'a str> {
        let Self::Password(password) = self else { return Some(target) };
        let (given, rest) = target.strip_prefix('/')?.split_at_checked(password.len())?;
        verify_slices_are_equal(given.as_bytes(), password.as_bytes()).is_ok().then_some(rest)
    }
}
