//! Finding the token in a request, and taking it out.

use std::sync::Arc;

use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use keyleash_policy::{Credential, Policy};
use keyleash_sdk::Code;

use super::Way;
use crate::broker::Broker;
use crate::credentials::{access_key_id, take_from_query};
use crate::listen::{basic, bearer};
use crate::refusal::Refusal;
use crate::tokens::{Node, Rejected, Tokens};

type Authenticated = Result<Arc<Node>, Rejected>;

pub fn authenticate(
    broker: &Broker,
    policy: &Policy,
    way: &Way,
    head: &mut Parts,
    query: &mut Option<String>,
) -> Authenticated {
    match way {
        // The caller checks that it is still alive.
        Way::Tunnel(tunnel) => Ok(tunnel.node.clone()),
        Way::AbsoluteForm => as_proxy(&broker.tokens, &head.headers),
        Way::BaseUrl => {
            let service = head.uri.path().split('/').nth(2).and_then(|name| policy.service(name));
            let in_slot = match service.and_then(|service| service.credential.as_ref()) {
                Some(Credential::Header { name, .. }) => head.headers.remove(name),
                Some(Credential::Query { name, .. }) => {
                    take_from_query(query, name).and_then(|value| value.try_into().ok())
                }
                _ => None,
            };
            // The other of the two may well hold a placeholder.
            let mut offered = head.headers.remove(AUTHORIZATION).into_iter().chain(in_slot);
            let first = offered.next().map_or_else(|| Err(missing()), |value| check(&broker.tokens, &value));
            match (first, offered.next()) {
                (Err(Rejected { claims: None, .. }), Some(value)) => check(&broker.tokens, &value),
                (first, _) => first,
            }
        }
    }
}

pub fn as_proxy(tokens: &Tokens, headers: &HeaderMap) -> Authenticated {
    headers.get(PROXY_AUTHORIZATION).map_or_else(|| Err(missing()), |value| check(tokens, value))
}

pub fn as_bearer(tokens: &Tokens, headers: &HeaderMap) -> Authenticated {
    headers.get(AUTHORIZATION).map_or_else(|| Err(missing()), |value| check(tokens, value))
}

/// A bearer token, a Basic password (or user, as some APIs have it), an AWS key's id, or the last word of anything else.
fn check(tokens: &Tokens, value: &HeaderValue) -> Authenticated {
    if let Some(token) = bearer(value).or_else(|| access_key_id(value)) {
        return tokens.authenticate(token.as_bytes());
    }
    match basic(value) {
        Some((user, password)) if password.is_empty() => tokens.authenticate(user.as_bytes()),
        Some((_, password)) => tokens.authenticate(password.as_bytes()),
        None => tokens.authenticate(value.as_bytes().rsplit(|&byte| byte == b' ').next().unwrap_or_default()),
    }
}

fn missing() -> Rejected {
    Rejected { refusal: Refusal::new(Code::TokenMissing, "the request carries no token"), claims: None }
}
