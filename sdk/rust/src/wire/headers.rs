//! Headers between the gateway and its clients. None reaches or comes from an upstream.

use http::HeaderName;

/// In a reply: Keyleash itself refused, with this code.
pub const CODE_HEADER: HeaderName = HeaderName::from_static("keyleash-code");
/// In a request to the gateway's own address: the origin that the call is for.
pub const ORIGIN_HEADER: HeaderName = HeaderName::from_static("keyleash-origin");
/// In a request: the seconds for which it may be held for a person.
pub const WAIT_HEADER: HeaderName = HeaderName::from_static("keyleash-wait");
