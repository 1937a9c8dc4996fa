//! Limits on sign-in attempts from one address. People who are signed in are never affected.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use keyleash_sdk::Code;
use parking_lot::Mutex;

use crate::routes::Broker;
use crate::{Failure, Result};

const WINDOW: Duration = Duration::from_secs(60);
const MAX_FAILURES: u32 = 10;
/// An attempt leaves state in the store even if it is never finished.
const MAX_ATTEMPTS: u32 = 300;

/// Counts start afresh for everyone each minute, which also bounds their memory.
#[derive(Default)]
pub struct Attempts(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    tallies: HashMap<IpAddr, Tally>,
}

#[derive(Default)]
struct Tally {
    attempts: u32,
    failures: u32,
}

pub async fn limit(
    State((broker, attempts)): State<(Broker, Arc<Attempts>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    if !attempts.begin(peer.ip(), Instant::now()) {
        let detail = "there have been too many sign-in attempts from your address; try again in a minute";
        return Err(Failure::new(Code::RateLimited, detail));
    }
    let response = next.run(request).await;
    let failure = response.extensions().get::<Failure>();
    if let Some(failure) = failure.filter(|failure| failure.code == Code::Unauthenticated) {
        broker.sign_in_failed(peer, failure);
        attempts.fail(peer.ip());
    }
    Ok(response)
}

impl Attempts {
    fn begin(&self, address: IpAddr, now: Instant) -> bool {
        let mut window = self.0.lock();
        if window.began.is_none_or(|began| now.duration_since(began) >= WINDOW) {
            *window = Window { began: Some(now), tallies: HashMap::new() };
        }
        let tally = window.tallies.entry(network(address)).or_default();
        tally.attempts = tally.attempts.saturating_add(1);
        tally.attempts <= MAX_ATTEMPTS && tally.failures < MAX_FAILURES
    }

    fn fail(&self, address: IpAddr) {
        self.0.lock().tallies.entry(network(address)).or_default().failures += 1;
    }
}

/// One IPv6 subscriber has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
#[path = "attempts_tests.rs"]
mod tests;
