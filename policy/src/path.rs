//! Splits a request's path into decoded segments, and refuses the forms that servers resolve differently.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::Denial;

const MAX_SEGMENTS: usize = 128;

/// A trailing slash gives a last, empty segment.
pub(crate) type Segments<'a> = Vec<Cow<'a, str>>;

pub(crate) fn segments(path: &str) -> Result<Segments<'_>, Denial> {
    let refuse = |why: &str| {
        Denial::ambiguous(format!("the path {why}"), "Send the path in its plain, resolved form.")
    };
    let rest = path.strip_prefix('/').ok_or_else(|| refuse("does not start with a slash"))?;
    if path.bytes().any(|byte| matches!(byte, b';' | b'\\' | b'#' | b'?' | ..=b' ')) {
        return Err(refuse("holds a `;`, `\\`, `#` or space that is not percent-encoded"));
    }
    let mut segments: Segments<'_> = Vec::with_capacity(8);
    for raw in rest.split('/') {
        if segments.last().is_some_and(|last| last.is_empty()) {
            return Err(refuse("holds a double slash"));
        }
        if segments.len() == MAX_SEGMENTS {
            return Err(refuse(&format!("has more than {MAX_SEGMENTS} segments")));
        }
        let segment = decode(raw).ok_or_else(|| refuse("holds a broken escape or a control character"))?;
        if has_dot_segment(&segment) {
            return Err(refuse("holds a `.` or `..` segment"));
        }
        segments.push(segment);
    }
    Ok(segments)
}

fn decode(raw: &str) -> Option<Cow<'_, str>> {
    if !raw.contains('%') {
        return Some(raw.into());
    }
    let is_hex =
        |after: &str| after.get(..2).is_some_and(|pair| pair.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let decoded = percent_decode_str(raw).decode_utf8().ok()?;
    (raw.split('%').skip(1).all(is_hex) && !decoded.contains(char::is_control)).then_some(decoded)
}

/// Also finds `..;x`, and dots that a second round of decoding would reveal.
pub(crate) fn has_dot_segment(value: &str) -> bool {
    if !value.bytes().any(|byte| byte == b'.' || byte == b'%') {
        return false;
    }
    let decoded = percent_decode_str(value).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|part| matches!(part.split(';').next().map(str::trim), Some("." | "..")))
}

/// The path as read by a server that decodes before it splits, if that differs.
pub(crate) fn resplit<'a>(segments: &[Cow<'a, str>]) -> Option<Segments<'a>> {
    segments.iter().find(|segment| matches!(segment, Cow::Owned(text) if text.contains(['/', '\\'])))?;
    let parts = segments.iter().flat_map(|segment| segment.split(['/', '\\']));
    let mut parts: Segments<'a> =
        parts.filter(|part| !part.is_empty()).map(|part| part.to_owned().into()).collect();
    if segments.last().is_some_and(|last| last.is_empty() || last.ends_with('/')) {
        parts.push("".into());
    }
    Some(parts)
}
