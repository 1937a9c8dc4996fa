//! Masks a stream that arrives in pieces, while keeping it live.
//!
//! The end of a piece may be the start of a secret, so the bytes after its last delimiter are held back, up
//! to [`WINDOW`] of them. Which bytes those are follows from the stream alone. Were it to follow from the
//! secrets, an agent could have a guess echoed and learn from the delay whether it was right.
//!
//! A secret with no delimiter in it is masked whole however the stream is cut. If the call's own key holds
//! one, the reply is taken in a larger [`Unit`]. That choice is made once for the key, so no guess can move it.
//! Of any other secret that is cut after a delimiter, what was released stays released and the rest is masked.
//! The lines of a PEM key are searched for one by one for this reason.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::WINDOW;
use super::scrubber::{Scrubber, cover, covered};

/// The unit in which a stream's reader takes it. The larger the unit, the fewer the delimiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    /// Nothing is known about the stream.
    #[default]
    Word,
    JsonValue,
    Line,
    /// The caller knows where messages end.
    Message,
}

impl Unit {
    /// The smallest that does not cut `secret`, unless that has several lines.
    pub(super) fn holding(secret: &[u8]) -> Self {
        let holds = |unit: &Self| secret.chunks(WINDOW).all(|part| unit.unfinished(part) == part.len());
        [Self::Word, Self::JsonValue].into_iter().find(holds).unwrap_or(Self::Line)
    }

    /// How many bytes at the end of `piece` follow its last delimiter, up to [`WINDOW`].
    fn unfinished(self, piece: &[u8]) -> usize {
        let tail = last(piece, WINDOW);
        let delimiter = match self {
            Self::Word => tail.iter().rposition(|byte| !byte.is_ascii_graphic() || b"\"}]>".contains(byte)),
            Self::JsonValue => memchr::memrchr3(b'\n', b'}', b']', tail),
            Self::Line => memchr::memrchr2(b'\n', b'\r', tail),
            Self::Message => None,
        };
        delimiter.map_or(tail.len(), |at| tail.len() - at - 1)
    }
}

pub(super) struct Masker {
    scrubber: Arc<Scrubber>,
    unit: Unit,
    /// The last bytes of the stream as they arrived.
    seen: Vec<u8>,
    /// The last bytes of the stream that are not yet released, masked so far as is known.
    held: Vec<u8>,
    masked: bool,
}

impl Masker {
    pub(super) fn new(scrubber: Arc<Scrubber>, unit: Unit) -> Self {
        let unit = unit.max(scrubber.least_unit);
        Self { scrubber, unit, seen: Vec::new(), held: Vec::new(), masked: false }
    }

    /// Takes the next piece. Returns what may be released, in two parts so that the piece is not copied.
    pub(super) fn push(&mut self, piece: Bytes) -> [Bytes; 2] {
        let mut hold = self.unit.unfinished(&piece);
        if hold == piece.len() {
            hold = (hold + self.held.len()).min(WINDOW);
        }
        let mut masked = self.mask(piece.clone());
        self.seen.extend_from_slice(last(&piece, WINDOW));
        self.seen.drain(..self.seen.len().saturating_sub(WINDOW));

        let still_held = self.held.split_off(self.held.len() - hold.saturating_sub(piece.len()));
        let released = mem::replace(&mut self.held, still_held);
        self.held.extend_from_slice(last(&masked, hold));
        masked.truncate(piece.len().saturating_sub(hold));
        [released.into(), masked]
    }

    /// Takes the last piece of a message or of the stream, and releases everything.
    pub(super) fn finish(&mut self, piece: Bytes) -> [Bytes; 2] {
        let masked = self.mask(piece);
        self.seen.clear();
        [mem::take(&mut self.held).into(), masked]
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    pub(super) fn masked(&self) -> bool {
        self.masked
    }

    pub(super) fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// Masks `piece`, and the held part of any secret that ends in it.
    fn mask(&mut self, piece: Bytes) -> Bytes {
        let mut found = self.scrubber.find(&piece);
        let seam = self.seen.len();
        if seam > 0 {
            self.seen.extend_from_slice(piece.get(..WINDOW).unwrap_or(&piece));
            let released = seam - self.held.len();
            for range in self.scrubber.find(&self.seen) {
                if range.start < seam && range.end > seam {
                    let held_part = range.start.saturating_sub(released)..seam - released;
                    cover(&mut self.held, &[held_part]);
                    found.push(0..range.end - seam);
                }
            }
            self.seen.truncate(seam);
        }
        if found.is_empty() {
            return piece;
        }
        self.masked = true;
        covered(&piece, &found).into()
    }
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    bytes.get(bytes.len().saturating_sub(count)..).unwrap_or_default()
}
