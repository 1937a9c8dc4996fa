//! The ways in which a server may write a secret when it echoes one.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroize::Zeroizing;

use super::WINDOW;

pub(super) type Spelling = Zeroizing<Vec<u8>>;

/// Shorter base64 turns up by chance in any large download.
const SHORTEST_BASE64: usize = 6;

/// A part of a secret that is masked by itself must be too long to guess, or the mask would confirm guesses.
const SHORTEST_PART: usize = 32;

/// The punctuation that each family of percent-encoders leaves alone.
const PERCENT_KEEPS: [&[u8]; 7] = [b"", b"-._", b"-._~", b"-._~/", b"-._*", b"-._!*()", b"-._~!*'()"];

/// The punctuation that each family of JSON encoders writes as `\u00XX`: most, Go, Gson and .NET.
const JSON_ESCAPES: [&str; 4] = ["", "<>&", "<>&='", "<>&'+`\""];

/// Every text to search for. None is empty or longer than [`WINDOW`].
pub(super) fn spellings(secret: &[u8]) -> Vec<Spelling> {
    let secret = secret.trim_ascii();
    // Header names arrive in lower case.
    let mut all = vec![secret.to_vec(), secret.to_ascii_lowercase()];
    all.extend(percent_forms(secret));
    all.extend(str::from_utf8(secret).into_iter().flat_map(json_forms));
    for encoded in base64_forms(secret) {
        all.push(percent(encoded.as_bytes(), b"-._~", false, true));
        all.push(encoded.replace('/', "\\/").into_bytes());
        all.push(encoded.into_bytes());
    }
    // The lines of a PEM key are secret however they are wrapped, indented or cut.
    let parts = secret.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/=_-".contains(byte));
    all.extend(parts.filter(|part| part.len() >= SHORTEST_PART).map(<[u8]>::to_vec));

    let mut all: Vec<Spelling> = all.into_iter().map(Zeroizing::new).collect();
    all.sort_unstable_by(|a, b| a.as_slice().cmp(b));
    all.dedup();
    all.iter().flat_map(|spelling| windows(spelling)).collect()
}

/// Cuts a long spelling into full windows, the last of which overlaps the one before it.
fn windows(spelling: &[u8]) -> impl Iterator<Item = Spelling> {
    let last = spelling.len().saturating_sub(WINDOW);
    (0..spelling.len()).step_by(WINDOW).map(move |start| {
        Zeroizing::new(spelling.iter().skip(start.min(last)).take(WINDOW).copied().collect())
    })
}

/// For each alignment, the characters that depend on the secret alone and not on its neighbours.
fn base64_forms(secret: &[u8]) -> Vec<String> {
    let mut forms = Vec::new();
    for lead in 0..3 {
        let shifted = Zeroizing::new([&vec![0; lead], secret].concat());
        let own = (lead * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
            let encoded = Zeroizing::new(engine.encode(&shifted));
            forms.extend(
                encoded.get(own.clone()).filter(|own| own.len() >= SHORTEST_BASE64).map(str::to_owned),
            );
        }
    }
    forms
}

fn percent_forms(secret: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    PERCENT_KEEPS
        .into_iter()
        .flat_map(move |keep| both_ways().map(move |(plus, upper)| percent(secret, keep, plus, upper)))
}

fn percent(secret: &[u8], keep: &[u8], plus_for_space: bool, upper: bool) -> Vec<u8> {
    let mut out = String::with_capacity(secret.len() * 3);
    for &byte in secret {
        let _ = match byte {
            _ if byte.is_ascii_alphanumeric() || keep.contains(&byte) => out.write_char(byte.into()),
            b' ' if plus_for_space => out.write_char('+'),
            _ if upper => write!(out, "%{byte:02X}"),
            _ => write!(out, "%{byte:02x}"),
        };
    }
    out.into_bytes()
}

fn json_forms(secret: &str) -> impl Iterator<Item = Vec<u8>> {
    JSON_ESCAPES.into_iter().flat_map(move |escaped| {
        both_ways().flat_map(move |(ascii_only, upper)| {
            let form = json(secret, escaped, ascii_only, upper);
            [form.replace('/', "\\/").into_bytes(), form.into_bytes()]
        })
    })
}

fn json(secret: &str, escaped: &str, ascii_only: bool, upper: bool) -> String {
    let mut out = String::with_capacity(secret.len() * 2);
    for c in secret.chars() {
        let _ = match c {
            '\n' => out.write_str("\\n"),
            '\r' => out.write_str("\\r"),
            '\t' => out.write_str("\\t"),
            _ if c < ' ' || escaped.contains(c) || (ascii_only && !c.is_ascii()) => {
                c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| {
                    if upper { write!(out, "\\u{unit:04X}") } else { write!(out, "\\u{unit:04x}") }
                })
            }
            '"' | '\\' => write!(out, "\\{c}"),
            _ => out.write_char(c),
        };
    }
    out
}

fn both_ways() -> impl Iterator<Item = (bool, bool)> {
    [(false, false), (false, true), (true, false), (true, true)].into_iter()
}
