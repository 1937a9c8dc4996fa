//! A billing API on loopback, with TLS and a key of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use crate::gateway::Ca;
use crate::listen::{self, Listener, Shutdown, bearer};
use crate::random;

pub const HOST: &str = "billing.example.test";

pub struct StandIn {
    pub address: SocketAddr,
    pub ca_pem: String,
    /// It answers 401 without this.
    pub key: String,
    refunds: Arc<AtomicUsize>,
}

impl StandIn {
    pub fn start() -> anyhow::Result<Self> {
        let ca = Ca::new(&Ca::generate()?)?;
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Some(ca.serve_as(HOST)?))?;
        let key = format!("sk_live_{}", hex::encode(random::bytes::<10>()));
        let this = Self { address: listener.address, ca_pem: ca.pem, key, refunds: Arc::default() };
        let router = this.router();
        tokio::spawn(
            listener.serve(Shutdown::default(), move |seat, request| {
                listen::route(router.clone(), seat, request)
            }),
        );
        Ok(this)
    }

    pub fn refunds(&self) -> usize {
        self.refunds.load(Ordering::SeqCst)
    }

    fn router(&self) -> Router {
        let (key, refunds) = (Arc::<str>::from(self.key.as_str()), self.refunds.clone());
        let check_key = move |request: Request, next: Next| {
            let has_key = request.headers().get(AUTHORIZATION).and_then(bearer) == Some(&key);
            async move { if has_key { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() } }
        };
        let refund = move || {
            let number = refunds.fetch_add(1, Ordering::SeqCst) + 1;
            async move { (StatusCode::CREATED, Json(json!({ "refund": format!("re_{number}") }))) }
        };
        Router::new()
            .route(
                "/v1/invoices/{id}",
                get(async |Path(id): Path<String>| Json(json!({ "id": id, "total": 4000 }))),
            )
            .route("/v1/invoices/{id}/notes", post(async || StatusCode::CREATED))
            .route(
                "/v1/echo",
                get(async |headers: HeaderMap| {
                    Json(json!({ "your_key": headers.get(AUTHORIZATION).and_then(bearer) }))
                }),
            )
            .route("/v1/events", get(events))
            .route("/v1/refunds", post(refund))
            .layer(from_fn(check_key))
    }
}

/// Goes on for far longer than the demo.
async fn events() -> impl IntoResponse {
    let ticks = futures_util::StreamExt::then(futures_util::stream::iter(1..=6000), async |number| {
        tokio::time::sleep(Duration::from_millis(10)).await;
        std::io::Result::Ok(format!("data: {number}\n\n"))
    });
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(ticks))
}
