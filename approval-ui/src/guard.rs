//! The checks that stand before the pages: address, origin, sign-in and role.
//!
//! Browsers send a host's cookies to all of its ports, so a development server on `localhost` can learn
//! the session cookie. Changing anything therefore also takes the action key, which is handed over once at
//! sign-in, is kept in the origin's own storage and appears on no page. It doubles as the CSRF token.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use http::header::{self, AsHeaderName};
use http::{HeaderMap, HeaderValue};
use keyleash_sdk::{Code, Role, User};
use url::Url;

use crate::routes::Broker;
use crate::{Failure, Result, filters};

const ACTION_KEY: &str = "keyleash-action-key";
const MAX_FORM_BYTES: usize = 64 << 10;

const HARDENING: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Someone who is signed in and has the route's role. Only [`require`] makes one.
#[derive(Clone)]
#[non_exhaustive]
pub struct Viewer {
    pub user: User,
    pub may_invite_self: bool,
}

pub async fn harden(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in HARDENING {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Before any refusal, since one that leaves the body unread costs the client its connection.
pub async fn read_form(request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    let too_large = |_| Failure::new(Code::BodyTooLarge, "the form was cut short, or is over 64 KiB");
    let body = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

/// Refuses other host names, as DNS rebinding would bring, and changes sent from other origins.
pub async fn check_address(State(broker): State<Broker>, request: Request, next: Next) -> Result<Response> {
    let site = broker.site().url;
    let origin = site.origin();
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let asked = authority.or(text(request.headers(), header::HOST)).unwrap_or_default();
    let asked = Url::parse(&format!("{}://{asked}", site.scheme())).ok();
    let reading = request.method().is_safe();
    let home = origin.ascii_serialization();

    if asked.as_ref().is_none_or(|asked| asked.origin() != origin) {
        // Passkeys need a name, so the loopback address sends people on to `localhost`.
        let loopback = asked.is_some_and(|asked| matches!(asked.host_str(), Some("127.0.0.1" | "[::1]")));
        if reading && loopback && site.host_str() == Some("localhost") {
            return Ok(Redirect::temporary(&format!("{home}{}", target(&request))).into_response());
        }
        let detail = format!("the console answers only at {home}; `server.console_url` sets that address");
        return Err(Failure::new(Code::Forbidden, detail));
    }
    if !reading && text(request.headers(), header::ORIGIN) != Some(&home) {
        return Err(Failure::new(Code::Forbidden, "this was not sent from the console's own pages"));
    }
    Ok(next.run(request).await)
}

pub async fn require(
    State((broker, role)): State<(Broker, Option<Role>)>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let reading = request.method().is_safe();
    let session = match Cookie::session(&broker).read(request.headers()) {
        Some(cookie) => broker.session(cookie, text(request.headers(), ACTION_KEY)).await?,
        None => None,
    };
    let Some(session) = session else {
        if reading {
            let sign_in = format!("/sign-in?{}", filters::pair("next", target(&request)));
            return Ok(Redirect::to(&sign_in).into_response());
        }
        return Err(Failure::new(Code::Unauthenticated, "you are signed out; reload the page to sign in"));
    };
    if !reading && !session.may_act {
        return Err(Failure::new(
            Code::Forbidden,
            "this browser has lost its key; sign in again at /sign-in",
        ));
    }
    if let Some(role) = role.filter(|role| !session.user.has(*role)) {
        broker.turned_away(&session.user, &format!("{} {:.200}", request.method(), request.uri().path()));
        let detail = format!("this needs the {role} role, which {} does not have", session.user.name);
        return Err(Failure::new(Code::Forbidden, detail));
    }
    request.extensions_mut().insert(Viewer { user: session.user, may_invite_self: session.may_invite_self });
    Ok(next.run(request).await)
}

pub struct Cookie {
    name: String,
    secure: bool,
}

impl Cookie {
    pub fn session(broker: &Broker) -> Self {
        Self::named("session", broker)
    }

    /// Ties a single sign-on to the browser that began it.
    pub fn sso(broker: &Broker) -> Self {
        Self::named("sso", broker)
    }

    /// The port is in the name so that two consoles on one host keep apart.
    fn named(purpose: &str, broker: &Broker) -> Self {
        let site = broker.site().url;
        let secure = site.scheme() == "https";
        let prefix = if secure { "__Host-" } else { "" };
        let port = site.port_or_known_default().unwrap_or_default();
        Self { name: format!("{prefix}keyleash-{purpose}-{port}"), secure }
    }

    pub fn read<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        // Bytes, because another program's cookie on the same host need not be ASCII.
        let pairs =
            headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|b| *b == b';'));
        let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
        pairs.find_map(|(name, value)| (name == self.name).then_some(value))
    }

    /// `Lax`, so that a link in a chat message opens signed in.
    pub fn set(&self, value: &str, seconds: u64) -> [(http::HeaderName, String); 1] {
        let secure = if self.secure { "; Secure" } else { "" };
        let cookie =
            format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", self.name);
        [(header::SET_COOKIE, cookie)]
    }
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn target(request: &Request) -> &str {
    request.uri().path_and_query().map_or("/", |target| target.as_str())
}
