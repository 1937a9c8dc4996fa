//! `.env` files, read so that one value can be replaced and every other byte kept.

use std::ops::Range;

pub const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub value: String,
    /// Where the value stands in the text, inside any quotes.
    pub span: Range<usize>,
    pub line: usize,
    /// Why loaders of such files would disagree on the value, if they would.
    pub doubt: Option<&'static str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Malformed {
    line: usize,
    cause: &'static str,
}

/// `.env`, `.env.local`, `prod.env`, `.env-old` and the like.
pub fn is_named_like_one(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".env") || name.starts_with(".env") || name.contains(".env.")
}

pub fn parse(text: &str) -> Result<Vec<Entry>, Malformed> {
    let mut entries = Vec::new();
    let (mut rest, mut line) = (text.trim_start_matches('\u{feff}'), 1);
    while !rest.is_empty() {
        let start = rest.trim_start_matches(is_blank);
        let after = match start.chars().next() {
            None | Some('#' | '\r' | '\n') => start,
            Some(_) => {
                let (entry, after) =
                    assignment(text, start, line).map_err(|cause| Malformed { line, cause })?;
                entries.push(entry);
                after
            }
        };
        let after = after.trim_start_matches(|c| !is_line_end(c));
        let next = after.strip_prefix("\r\n").or(after.get(1..)).unwrap_or_default();
        line += rest.get(..rest.len() - next.len()).unwrap_or_default().lines().count();
        rest = next;
    }
    Ok(entries)
}

/// Reads `NAME=value` from `start`, a tail of `text`, and returns what follows it.
fn assignment<'a>(text: &str, start: &'a str, line: usize) -> Result<(Entry, &'a str), &'static str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let exported = start.strip_prefix("export").filter(|rest| rest.starts_with(is_blank));
    let start = exported.map_or(start, |rest| rest.trim_start_matches(is_blank));
    let (name, rest) = start.split_at(start.find(|c| !is_name(c)).unwrap_or(start.len()));
    let rest = rest.trim_start_matches(is_blank).strip_prefix('=').filter(|_| !name.is_empty());
    let padded = rest.ok_or("expected NAME=value or a # comment")?;
    let rest = padded.trim_start_matches(is_blank);

    let quote = rest.chars().next().filter(|c| "\"'`".contains(*c));
    let (inside, raw, after) = match quote {
        Some(quote) => {
            let inside = rest.get(1..).unwrap_or_default();
            let (raw, after) = inside.split_at(closing(inside, quote).ok_or("a quote is never closed")?);
            let after = after.get(1..).unwrap_or_default().trim_start_matches(is_blank);
            if after.starts_with(|c| c != '#' && !is_line_end(c)) {
                return Err("there is text after the closing quote");
            }
            (inside, raw, after)
        }
        None if rest.starts_with('#') && padded != rest => (rest, "", rest),
        None => {
            let whole = rest.split(is_line_end).next().unwrap_or_default();
            let comment = whole
                .match_indices('#')
                .find(|(at, _)| whole.get(..*at).is_some_and(|it| it.ends_with(is_blank)));
            let raw = comment.and_then(|(at, _)| whole.get(..at)).unwrap_or(whole).trim_end_matches(is_blank);
            (rest, raw, rest)
        }
    };
    let offset = text.len() - inside.len();
    let value = raw.replace("\r\n", "\n");
    let value = if quote == Some('"') { value.replace("\\n", "\n") } else { value };
    let doubt = doubt(&value, quote);
    Ok((Entry { name: name.to_owned(), value, span: offset..offset + raw.len(), line, doubt }, after))
}

fn closing(inside: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    inside.find(|c| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && quote == '"' && !escaped;
        closes
    })
}

fn doubt(value: &str, quote: Option<char>) -> Option<&'static str> {
    match quote {
        Some('\'') => None,
        Some('`') => Some("a shell would run it"),
        _ if value.contains('$') => Some("some loaders expand its `$`"),
        _ if value.contains('\\') => Some("some loaders read its `\\` as an escape"),
        None if value.contains('#') => Some("some loaders read its `#` as the start of a comment"),
        None if value.starts_with(['“', '”', '‘', '’']) => Some("its quotes are typographic"),
        _ => None,
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && !is_line_end(c)
}

fn is_line_end(c: char) -> bool {
    c == '\n' || c == '\r'
}

#[cfg(test)]
#[path = "dotenv_tests.rs"]
mod tests;
