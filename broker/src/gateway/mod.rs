//! The listener for agents. Every way in leads to [`pipeline::handle`].

mod api;
mod ask;
mod authenticate;
mod body;
mod ca;
mod launchers;
mod local;
mod oauth;
mod outcome;
mod outgoing;
mod permit;
mod pipeline;
mod placeholder;
pub mod protocols;
mod reply;
mod sdk_headers;
mod trail;
mod tunnel;
mod uninspected;

use std::sync::Arc;

use futures_util::FutureExt;
use http::header::PROXY_AUTHORIZATION;
use http::{Method, Request, Version};
use hyper::body::Incoming;

pub use self::api::DESCRIPTION;
pub use self::ca::Ca;
pub use self::launchers::sandbox_settings;
pub use self::outgoing::Outgoing;
pub use self::permit::Permit;
use crate::broker::Broker;
use crate::listen::{self, Listener, Seat};

/// How a call reached the gateway, which says where its token and its destination are.
pub enum Way {
    Tunnel(Arc<tunnel::Tunnel>),
    AbsoluteForm,
    BaseUrl,
}

pub async fn serve(broker: Arc<Broker>, listener: Listener) {
    let (shutdown, api) = (broker.shutdown.clone(), api::router(&broker));
    let handle = move |seat: Arc<Seat>, mut request: Request<Incoming>| {
        sdk_headers::adopt_origin(&mut request);
        // Every HTTP/2 request names an authority, so there only the proxy's header tells them apart.
        let is_proxied = match request.version() {
            Version::HTTP_2 => request.headers().contains_key(PROXY_AUTHORIZATION),
            _ => request.uri().authority().is_some(),
        };
        if request.method() == Method::CONNECT {
            tunnel::open(broker.clone(), seat, request).boxed()
        } else if is_proxied {
            pipeline::handle(broker.clone(), seat, Way::AbsoluteForm, request).boxed()
        } else if ["/s/", keyleash_policy::AUTHORIZE_PATH]
            .iter()
            .any(|start| request.uri().path().starts_with(start))
        {
            pipeline::handle(broker.clone(), seat, Way::BaseUrl, request).boxed()
        } else {
            listen::route(api.clone(), seat, request).boxed()
        }
    };
    listener.serve(shutdown, handle).await;
}
