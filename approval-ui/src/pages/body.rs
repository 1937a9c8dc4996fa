//! A request's body, laid out for reading. Nothing is dropped, merged or reordered.

use keyleash_sdk::{BodyForm, ShownRequest};
use serde::de::IgnoredAny;

use crate::filters::write_inert;

/// Deeper levels are not indented further, so that the page stays in proportion to the body.
const MAX_INDENT: usize = 12;

pub enum Body {
    Empty,
    /// Markup.
    Json(String),
    Form(Vec<(String, String)>),
    Text,
}

impl Body {
    pub fn of(request: &ShownRequest) -> Self {
        let is_form = |(name, value): &(String, String)| {
            name.eq_ignore_ascii_case("content-type")
                && value.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded")
        };
        match request.body_form {
            _ if request.body.is_empty() => Self::Empty,
            BodyForm::Base64 | BodyForm::Summary => Self::Text,
            // Even if it also reads as JSON, the upstream will find these fields in it.
            BodyForm::Text if request.headers.iter().any(is_form) && request.body.contains('=') => {
                Self::Form(fields(&request.body))
            }
            BodyForm::Text => json(&request.body).map_or(Self::Text, Self::Json),
        }
    }
}

pub fn fields(encoded: &str) -> Vec<(String, String)> {
    url::form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

/// Indents the text itself, since a parsed value would lose key order, repeated keys and long numbers.
/// Strings lose needless escapes, behind which words could hide.
pub fn json(text: &str) -> Option<String> {
    serde_json::from_str::<IgnoredAny>(text).ok()?;
    let (mut html, mut depth, mut rest) = (String::new(), 0_usize, text.trim_ascii());
    let new_line = |html: &mut String, depth: usize| {
        html.push('\n');
        html.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT)));
    };
    while !rest.is_empty() {
        let (token, tail) = rest.split_at_checked(token_length(rest)?)?;
        rest = tail.trim_ascii_start();
        match token {
            "{" | "[" => {
                html.push_str(token);
                depth += 1;
            }
            "}" | "]" => {
                depth = depth.checked_sub(1)?;
                if !html.ends_with(['{', '[']) {
                    new_line(&mut html, depth);
                }
                html.push_str(token);
            }
            ":" => html.push_str(": "),
            _ if token.starts_with('"') => {
                let plain = serde_json::Value::String(serde_json::from_str(token).ok()?).to_string();
                let is_key = rest.starts_with(':');
                html.push_str(if is_key { "<i>" } else { "" });
                write_inert(&mut html, &plain, false).ok()?;
                html.push_str(if is_key { "</i>" } else { "" });
            }
            _ => html.push_str(token),
        }
        if matches!(token, "{" | "[" | ",") && !rest.starts_with(['}', ']']) {
            new_line(&mut html, depth);
        }
    }
    Some(html)
}

/// The length of the first token of valid JSON.
fn token_length(text: &str) -> Option<usize> {
    const PUNCTUATION: [char; 6] = ['{', '}', '[', ']', ',', ':'];
    if text.starts_with(PUNCTUATION) {
        return Some(1);
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(values.byte_offset())
}

#[cfg(test)]
#[path = "body_tests.rs"]
mod tests;
