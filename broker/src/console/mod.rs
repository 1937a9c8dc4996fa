//! The broker's side of the console's pages: sign-ins, passkeys, and the two traits that the pages call.

mod accounts;
mod containment;
mod links;
mod people;
mod sso;
mod tickets;
mod verdicts;
mod work;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request};
use axum::middleware::map_request;
use axum::{Extension, Router};
use keyleash_approval_ui::Failure;
use url::Url;

pub use self::accounts::Accounts;
pub use self::links::routes;
pub use self::verdicts::{Verdicts, follow_verdicts};
use crate::broker::Broker;
use crate::listen::Seat;
use crate::refusal::Refusal;

/// What the pages see of the broker.
struct Pages {
    broker: Arc<Broker>,
    url: Url,
}

pub fn pages(broker: &Arc<Broker>) -> anyhow::Result<Router> {
    let pages = Pages { broker: broker.clone(), url: broker.endpoints.console_url.parse()? };
    Ok(keyleash_approval_ui::router(Arc::new(pages)).route_layer(map_request(name_peer)))
}

async fn name_peer(Extension(seat): Extension<Arc<Seat>>, mut request: Request) -> Request {
    let peer = seat.peer.parse().unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
    request.extensions_mut().insert(ConnectInfo(peer));
    request
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let reasons = refusal.reasons();
        match &reasons.next_step {
            Some(step) => Self::new(reasons.code, format!("{}; {step}", reasons.detail)),
            None => Self::new(reasons.code, reasons.detail.clone()),
        }
    }
}
