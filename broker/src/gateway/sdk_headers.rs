//! Headers by which a client steers the gateway. None is passed on.

use std::time::Duration;

use http::header::HOST;
use http::{HeaderMap, Method, Request, Uri};
use keyleash_sdk::{ORIGIN_HEADER, WAIT_HEADER};

/// How long to hold a call for a person. Unlike `Prefer: wait`, no upstream can take it as meant for itself.
pub fn take_wait(headers: &mut HeaderMap) -> Option<Duration> {
    // In a tunnel it has no say.
    headers.remove(ORIGIN_HEADER);
    headers.remove(WAIT_HEADER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// Puts a request that names its origin in a header into absolute form, which few clients can send for
/// `https`. From here on only the URL says where it goes. A malformed origin leaves the request as it was.
pub fn adopt_origin<B>(request: &mut Request<B>) {
    let absolute = || {
        let origin: Uri = request.headers().get(ORIGIN_HEADER)?.as_bytes().try_into().ok()?;
        let is_bare = origin.path_and_query().is_some_and(|path| path == "/");
        let mut parts = origin.into_parts();
        parts.path_and_query = request.uri().path_and_query().cloned();
        Uri::from_parts(parts).ok().filter(|_| is_bare && request.method() != Method::CONNECT)
    };
    if let Some(uri) = absolute() {
        *request.uri_mut() = uri;
        request.headers_mut().remove(ORIGIN_HEADER);
        request.headers_mut().remove(HOST);
    }
}
