//! Reading `Authorization` and `Proxy-Authorization`.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;

pub fn bearer(value: &HeaderValue) -> Option<&str> {
    after_scheme(value, "bearer")
}

/// The user and the password.
pub fn basic(value: &HeaderValue) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(after_scheme(value, "basic")?).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

fn after_scheme<'a>(value: &'a HeaderValue, scheme: &str) -> Option<&'a str> {
    let (name, rest) = std::str::from_utf8(value.as_bytes()).ok()?.split_once(' ')?;
    name.eq_ignore_ascii_case(scheme).then(|| rest.trim_ascii())
}
