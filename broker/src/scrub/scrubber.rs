//! Masks known secrets in text that is whole.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::sieve::Sieve;
use super::spellings::spellings;
use super::stream::Unit;

/// Valid in a header name, a JSON string and a URL.
const MASK: u8 = b'*';

/// Shorter patterns get a sieve of their own, so that they do not coarsen the one for the rest.
const LONG: usize = 16;

/// Finds a set of secrets, raw, in base64 and percent- or JSON-escaped.
#[derive(Clone, Default)]
pub struct Scrubber {
    sieves: Vec<Arc<Sieve>>,
    /// No stream is released in smaller units.
    pub(super) least_unit: Unit,
}

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let (long, short) =
            secrets.into_iter().flat_map(spellings).partition(|pattern| pattern.len() >= LONG);
        let sieves = [long, short].into_iter().filter_map(Sieve::new).map(Arc::new).collect();
        Self { sieves, least_unit: Unit::Word }
    }

    /// Keeps a stream from being released at a delimiter that `key` holds. None if it holds none.
    pub fn keeping_whole(key: &[u8]) -> Option<Self> {
        let least_unit = Unit::holding(key);
        (least_unit > Unit::Word).then(|| Self { sieves: Vec::new(), least_unit })
    }

    /// A scrubber for the secrets of both. It shares their tables, so it is cheap to make.
    pub fn and(&self, other: &Self) -> Self {
        let sieves = self.sieves.iter().chain(&other.sieves).cloned().collect();
        Self { sieves, least_unit: self.least_unit.max(other.least_unit) }
    }

    /// Masks in place, and tells whether there was anything to mask.
    pub fn mask(&self, text: &mut [u8]) -> bool {
        let found = self.find(text);
        cover(text, &found);
        !found.is_empty()
    }

    pub fn holds(&self, text: &[u8]) -> bool {
        !self.find(text).is_empty()
    }

    pub fn mask_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.masked_copy(text.as_bytes()) {
            Some(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
            None => Cow::Borrowed(text),
        }
    }

    /// Masks names and values, and tells whether there was anything to mask.
    pub fn mask_headers(&self, headers: &mut HeaderMap) -> bool {
        if !headers.iter().any(|(name, value)| self.holds(name.as_ref()) || self.holds(value.as_bytes())) {
            return false;
        }
        let masked = |text: &[u8]| self.masked_copy(text).unwrap_or_else(|| text.to_vec());
        *headers = headers
            .iter()
            .filter_map(|(name, value)| {
                let name = HeaderName::from_bytes(&masked(name.as_ref())).ok()?;
                Some((name, HeaderValue::from_bytes(&masked(value.as_bytes())).ok()?))
            })
            .collect();
        true
    }

    pub(super) fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for sieve in &self.sieves {
            sieve.find(text, &mut found);
        }
        found
    }

    fn masked_copy(&self, text: &[u8]) -> Option<Vec<u8>> {
        let found = self.find(text);
        (!found.is_empty()).then(|| covered(text, &found))
    }
}

impl fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrubber").finish_non_exhaustive()
    }
}

pub(super) fn cover(text: &mut [u8], ranges: &[Range<usize>]) {
    for range in ranges {
        text.get_mut(range.clone()).unwrap_or_default().fill(MASK);
    }
}

pub(super) fn covered(text: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    let mut copy = text.to_vec();
    cover(&mut copy, ranges);
    copy
}
