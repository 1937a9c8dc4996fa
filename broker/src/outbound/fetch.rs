//! Keyleash's own small calls: webhooks, token endpoints and the like.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Limited};
use keyleash_policy::Origin;

use super::error::UpstreamError;
use super::upstream::Upstream;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 8 << 20;

impl Upstream {
    /// Sends a request to its absolute URL and reads the whole reply, within limits of time and size.
    pub async fn fetch(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, UpstreamError> {
        let url = request.uri().to_string();
        let (origin, _) = Origin::split_url(&url).map_err(|error| UpstreamError::from_cause(&error))?;
        let name = HeaderValue::from_static(concat!("keyleash/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(USER_AGENT).or_insert(name);

        let call = async {
            let (head, body) = self.send(&origin, request.map(Body::from)).await?.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await;
            Ok(Response::from_parts(
                head,
                body.map_err(|error| UpstreamError::from_cause(&*error))?.to_bytes(),
            ))
        };
        tokio::time::timeout(TIME_LIMIT, call).await.map_err(|_| UpstreamError::Timeout)?
    }
}
