//! The request as it is judged and as it is sent: one value serves both.

use http::header::{CONNECTION, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use hyper::upgrade::OnUpgrade;
use keyleash_policy::{Authority, Origin, Policy, Request};

use super::Way;
use crate::refusal::{Refusal, Refused};
use crate::tokens::Signer;

pub struct Destination {
    pub origin: Origin,
    /// Still percent-encoded.
    pub path: String,
    /// `Host` as the agent spelled it, since a signature may cover that.
    host: Option<HeaderValue>,
}

pub struct Outgoing {
    pub method: Method,
    pub origin: Origin,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    /// The agent's side of a WebSocket.
    pub upgrade: Option<OnUpgrade>,
    /// How long the caller lets it be held for a person.
    pub wait: Option<std::time::Duration>,
}

impl Way {
    /// Every name in the request must mean the same authority.
    pub fn destination(&self, policy: &Policy, head: &Parts) -> Refused<Destination> {
        let uri = &head.uri;
        let origin = match self {
            Self::Tunnel(tunnel) => tunnel.origin.clone(),
            Self::AbsoluteForm => {
                let scheme = uri.scheme_str().unwrap_or_default().parse().map_err(malformed)?;
                Origin { scheme, authority: authority(uri, scheme.default_port())? }
            }
            Self::BaseUrl => {
                let (origin, path) = policy.locate(uri.path())?;
                return Ok(Destination { origin: origin.clone(), path, host: None });
            }
        };
        let mut hosts = head.headers.get_all(HOST).iter();
        let (host, in_uri) = (hosts.next(), uri.authority().map(|authority| authority.as_str()));
        let agrees = |name: &str| {
            Authority::parse(name, origin.scheme.default_port()).is_ok_and(|named| named == origin.authority)
        };
        if hosts.next().is_some()
            || host.is_some_and(|host| !host.to_str().is_ok_and(agrees))
            || in_uri.is_some_and(|name| !agrees(name))
            || uri.scheme_str().is_some_and(|scheme| scheme != origin.scheme.as_str())
        {
            return Err(Refusal::ambiguous(format!(
                "the request goes to {origin}, but its Host or URL names something else"
            )));
        }
        if head.method == Method::CONNECT {
            return Err(Refusal::ambiguous("a tunnel cannot hold another tunnel"));
        }
        let host = host.cloned().or_else(|| in_uri?.try_into().ok());
        Ok(Destination { origin, path: uri.path().to_owned(), host })
    }
}

pub fn authority(uri: &Uri, default_port: u16) -> Refused<Authority> {
    Authority::parse(uri.authority().map_or("", |authority| authority.as_str()), default_port)
        .map_err(malformed)
}

fn malformed(cause: keyleash_policy::InvalidHost) -> Refusal {
    Refusal::ambiguous(format!("the destination is malformed: {cause}"))
}

impl Outgoing {
    /// Drops what belongs to the agent's own connection, and every header that holds a Keyleash token.
    pub fn new(
        destination: Destination,
        mut head: Parts,
        query: Option<String>,
        signer: &Signer,
    ) -> Refused<Self> {
        let Destination { origin, path, host } = destination;
        let headers = &mut head.headers;
        if items(headers, &TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case("chunked")) {
            return Err(Refusal::ambiguous("the only Transfer-Encoding that can be passed on is chunked"));
        }
        let wants_trailers = items(headers, &TE).any(|item| item.eq_ignore_ascii_case("trailers"));
        let is_websocket = items(headers, &UPGRADE).any(|item| item.eq_ignore_ascii_case("websocket"));
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
        let wait = super::sdk_headers::take_wait(headers);
        remove_hop_headers(headers, |name, value| name == "expect" || signer.is_in(value.as_bytes()));

        headers.insert(
            HOST,
            host.map_or_else(|| origin.host_header().try_into(), Ok)
                .map_err(|_| Refusal::ambiguous("the host is malformed"))?,
        );
        if wants_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        if upgrade.is_some() {
            mark_as_upgrade(headers);
        }
        Ok(Self { method: head.method, origin, path, query, headers: head.headers, upgrade, wait })
    }

    pub fn as_judged(&self) -> Request<'_> {
        let Self { method, origin, path, query, headers, upgrade, .. } = self;
        Request { method, origin, path, query: query.as_deref(), headers, websocket: upgrade.is_some() }
    }

    pub fn into_request<B>(self, body: B) -> Refused<(Origin, http::Request<B>)> {
        let target = PathAndQuery::try_from(with_query(self.path, self.query.as_deref()));
        let mut request = http::Request::new(body);
        *request.uri_mut() =
            target.map_err(|_| Refusal::ambiguous("the URL is malformed or too long"))?.into();
        *request.method_mut() = self.method;
        *request.headers_mut() = self.headers;
        Ok((self.origin, request))
    }
}

/// What a reverse proxy adds describes the way to the gateway, and would mislead the upstream.
pub fn remove_forwarding_headers(headers: &mut HeaderMap) {
    let added = headers.keys().filter(|name| {
        matches!(name.as_str(), "forwarded" | "x-real-ip") || name.as_str().starts_with("x-forwarded-")
    });
    for name in added.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

pub fn with_query(mut url: String, query: Option<&str>) -> String {
    url.extend(query.into_iter().flat_map(|query| ["?", query]));
    url
}

pub fn mark_as_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Removes the headers that describe one connection, and any that `also` picks.
pub fn remove_hop_headers(headers: &mut HeaderMap, also: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let is_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "proxy-authenticate"
                | "proxy-authorization"
                | "proxy-connection"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "http2-settings"
        )
    };
    let own = headers
        .iter()
        .filter(|(name, value)| is_hop(name) || also(name, value))
        .map(|(name, _)| name.clone());
    let named = items(headers, &CONNECTION)
        .filter(|name| !name.eq_ignore_ascii_case("keep-alive"))
        .filter_map(|name| name.parse().ok());
    for name in own.chain(named).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.to_str().unwrap_or("?").split(','))
        .map(str::trim_ascii)
}
