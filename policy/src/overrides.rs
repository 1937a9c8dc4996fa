//! Refuses the ways of telling a server to act on another method or URL than the one that was judged.

use http::HeaderMap;

use crate::Denial;
use crate::body::Format;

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

/// Looks for an override in a form as it streams past.
#[derive(Debug)]
pub struct FormWatch {
    is_multipart: bool,
    /// The start of the current key, or of a multipart form's current line.
    start: Vec<u8>,
}

impl FormWatch {
    /// Longer than any override, and than a part's header with a file name of 255 escaped characters.
    const KEPT: usize = 4096;

    pub(crate) fn new(format: Format) -> Self {
        Self { is_multipart: format == Format::Multipart, start: Vec::new() }
    }

    /// A chunk that is refused must not be sent on.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Result<(), Denial> {
        loop {
            let end = if self.is_multipart {
                memchr::memchr(b'\n', chunk)
            } else {
                memchr::memchr2(b'&', b';', chunk)
            };
            let (piece, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            let kept = piece.get(..Self::KEPT - self.start.len()).unwrap_or(piece);
            if !kept.is_empty() {
                self.start.extend_from_slice(kept);
                self.check()?;
            }
            let Some((_, rest)) = rest.split_first() else { return Ok(()) };
            self.start.clear();
            chunk = rest;
        }
    }

    fn check(&self) -> Result<(), Denial> {
        if !self.is_multipart {
            return memchr::memchr(b'=', &self.start)
                .and_then(|end| self.start.get(..end))
                .map_or(Ok(()), check_form);
        }
        const DISPOSITION: &[u8] = b"content-disposition:";
        if !self.start.get(..DISPOSITION.len()).is_some_and(|name| name.eq_ignore_ascii_case(DISPOSITION)) {
            return Ok(());
        }
        if self.start.len() == Self::KEPT {
            return Err(Denial::ambiguous(
                format!("a part's Content-Disposition reaches {} bytes", Self::KEPT),
                "Give the part a shorter name.",
            ));
        }
        let line = String::from_utf8_lossy(&self.start).to_ascii_lowercase();
        // A name counts once it is complete: `_method` is also the start of `_methods`.
        let parts = line
            .split_inclusive([';', '\r'])
            .filter_map(|part| part.strip_suffix([';', '\r']).or(part.strip_suffix('"')));
        let mut names = parts.filter_map(|part| part.trim().strip_prefix("name="));
        names.try_for_each(|name| check_key(name.trim_matches(['"', '\''])))
    }
}
