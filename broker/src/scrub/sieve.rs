//! A search for many long patterns that reads only a sample of the text.
//!
//! Any occurrence of a pattern covers one of the words sampled every `stride` bytes. So a bit set of the
//! words that patterns hold rules out nearly all text, at a cost that does not grow with their number.

use std::ops::Range;

use super::spellings::Spelling;

const WORD: usize = size_of::<u64>();
const LONGEST_STRIDE: usize = 32;
const BITS_PER_WORD: usize = 128;

pub(super) struct Sieve {
    patterns: Vec<Spelling>,
    shortest: usize,
    stride: usize,
    /// How many bytes of a sample count, and a mask that keeps them.
    width: usize,
    keep: u64,
    /// One bit for each value of `hash >> shift`.
    bits: Vec<u64>,
    shift: u32,
    /// Sorted by hash.
    places: Vec<Place>,
}

/// Where in which pattern a word stands.
struct Place {
    hash: u32,
    pattern: usize,
    offset: usize,
}

impl Sieve {
    /// `None` when there is nothing to search for.
    pub(super) fn new(patterns: Vec<Spelling>) -> Option<Self> {
        let shortest = patterns.iter().map(|pattern| pattern.len()).min()?;
        let width = shortest.div_ceil(2).min(WORD);
        let stride = (shortest - width + 1).min(LONGEST_STRIDE);

        // Words come from a pattern's end. Its start is often public, and would give an agent that times
        // the search a place to begin guessing.
        let mut places = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            for (offset, word) in pattern.windows(width).enumerate().rev().take(stride) {
                places.push(Place { hash: hash(widen(word)), pattern: index, offset });
            }
        }
        places.sort_unstable_by_key(|place| place.hash);

        let size = (places.len() * BITS_PER_WORD).next_power_of_two().clamp(1 << 14, 1 << 24);
        let shift = u32::BITS - size.ilog2();
        let mut bits = vec![0; size / 64];
        for bit in places.iter().map(|place| place.hash >> shift) {
            if let Some(slot) = bits.get_mut(bit as usize / 64) {
                *slot |= 1 << (bit % 64);
            }
        }
        let keep = widen(&vec![u8::MAX; width]);
        Some(Self { patterns, shortest, stride, width, keep, bits, shift, places })
    }

    /// Adds every occurrence to `found`, overlapping ones too, in no particular order.
    pub(super) fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        if text.len() < self.shortest {
            return;
        }
        let mut at = 0;
        while let Some(Ok(word)) = text.get(at..at + WORD).map(<[u8; WORD]>::try_from) {
            self.probe(u64::from_le_bytes(word) & self.keep, text, at, found);
            at += self.stride;
        }
        while let Some(word) = text.get(at..at + self.width) {
            self.probe(widen(word), text, at, found);
            at += self.stride;
        }
    }

    #[inline(always)]
    fn probe(&self, word: u64, text: &[u8], at: usize, found: &mut Vec<Range<usize>>) {
        let hash = hash(word);
        let bit = hash >> self.shift;
        if matches!(self.bits.get(bit as usize / 64), Some(slot) if slot >> (bit % 64) & 1 == 1) {
            self.compare(hash, text, at, found);
        }
    }

    #[cold]
    fn compare(&self, hash: u32, text: &[u8], at: usize, found: &mut Vec<Range<usize>>) {
        let first = self.places.partition_point(|place| place.hash < hash);
        for place in self.places.iter().skip(first).take_while(|place| place.hash == hash) {
            let (Some(start), Some(pattern)) =
                (at.checked_sub(place.offset), self.patterns.get(place.pattern))
            else {
                continue;
            };
            let range = start..start + pattern.len();
            if text.get(range.clone()) == Some(pattern) {
                found.push(range);
            }
        }
    }
}

fn widen(word: &[u8]) -> u64 {
    word.iter().rev().fold(0, |wide, &byte| wide << 8 | u64::from(byte))
}

#[inline(always)]
fn hash(word: u64) -> u32 {
    (word.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}
