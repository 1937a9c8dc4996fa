//! Refuses the ways of telling a server to act on another method or URL than the one that was judged.

use http::HeaderMap;

use crate::Denial;

const HEADERS: [&str; 9] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-method",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-host",
];

/// Google's front ends also take an override from the query.
const KEYS: [&str; 5] = ["_method", "_httpmethod", "$httpmethod", "x-http-method-override", "x-http-method"];

pub(crate) fn check_headers(headers: &HeaderMap) -> Result<(), Denial> {
    // CGI-style servers read `_` in a header's name as `-`.
    let same = |name: &str, known: &str| {
        name.len() == known.len()
            && name.bytes().zip(known.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    match headers.keys().find(|name| HEADERS.iter().any(|known| same(name.as_str(), known))) {
        Some(name) => Err(refuse(name.as_str())),
        None => Ok(()),
    }
}

pub(crate) fn check_form(form: &[u8]) -> Result<(), Denial> {
    form.split(|&byte| byte == b';').flat_map(form_urlencoded::parse).try_for_each(|(key, _)| check_key(&key))
}

pub(crate) fn check_key(key: &str) -> Result<(), Denial> {
    // PHP reads `.method` as `_method`.
    let key = key.trim();
    if key == ".method" || KEYS.iter().any(|known| key.eq_ignore_ascii_case(known)) {
        return Err(refuse(key));
    }
    Ok(())
}

fn refuse(name: &str) -> Denial {
    Denial::ambiguous(
        format!("`{name}` could make the upstream act on another method or URL"),
        "Leave it out, and send the method and URL that you mean.",
    )
}
