//! The place in a request where a service's credential goes.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use keyleash_policy::Credential;

/// Removes what the agent put there. `Authorization` always goes, or an upstream might prefer the agent's
/// account to the one that the policy names.
pub fn clear_slot(credential: &Credential, headers: &mut HeaderMap, query: &mut Option<String>) {
    headers.remove(AUTHORIZATION);
    match credential {
        Credential::Header { name, .. } => drop(headers.remove(name)),
        Credential::Query { name, .. } => drop(take_from_query(query, name)),
        Credential::Aws(_) => drop(headers.remove(super::aws::SESSION_TOKEN)),
        _ => {}
    }
}

/// Removes every parameter of that name, however it is spelled, and returns the first one's value.
/// The others stay byte for byte.
pub fn take_from_query(query: &mut Option<String>, name: &str) -> Option<String> {
    let value_of = |pair: &str| {
        let (key, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
        key.eq_ignore_ascii_case(name).then(|| value.into_owned())
    };
    let pairs = query.as_deref()?.split('&');
    let value = pairs.clone().find_map(value_of)?;
    let kept: Vec<&str> = pairs.filter(|pair| value_of(pair).is_none()).collect();
    *query = (!kept.is_empty()).then(|| kept.join("&"));
    Some(value)
}
