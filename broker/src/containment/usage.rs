//! Reads OpenAI's and Anthropic's `usage` from a reply as it passes, be that JSON or a stream of events.
//!
//! It follows only strings and braces, in fixed memory. So a model's own words, which stand inside strings,
//! are never taken for usage, and a reply that is cut off still gives what it had.

const BYTES_IN_A_TOKEN: u64 = 4;
const LONGEST_KEY: usize = 32;

#[derive(Default)]
pub struct Usage {
    /// The bytes of the request, for an estimate.
    pub sent: u64,
    received: u64,
    /// The bytes of the strings that hold a model's words, since the last report.
    words: u64,
    report: Option<Report>,
    place: Place,
    /// The start of the latest string, and the key that the next value belongs to.
    string: Vec<u8>,
    key: Key,
    number: u64,
    /// How many braces deep it is in a `usage` object.
    depth: usize,
}

/// Streams repeat these as running totals, so the largest of each counts.
#[derive(Default)]
struct Report {
    input: u64,
    cache_written: u64,
    cache_read: u64,
    output: u64,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Outside,
    InString,
    Escaped,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Key {
    #[default]
    Other,
    Usage,
    Words,
    Input,
    CacheWritten,
    CacheRead,
    Output,
}

impl Usage {
    pub fn read(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        for &byte in bytes {
            self.place = match (self.place, byte) {
                (Place::Outside, _) => self.read_outside(byte),
                // No JSON string holds a line break, so a stray quote in a stream's comment ends with its line.
                (_, b'\n') | (Place::InString, b'"') => Place::Outside,
                (Place::InString, b'\\') => Place::Escaped,
                _ => {
                    self.words += u64::from(self.key == Key::Words);
                    if self.string.len() <= LONGEST_KEY {
                        self.string.push(byte);
                    }
                    Place::InString
                }
            };
        }
    }

    /// What has been reported, if anything has. Counting then starts afresh.
    pub fn take_report(&mut self) -> Option<u64> {
        let tokens = self.report.as_ref().map(Report::total)?;
        *self = Self::default();
        Some(tokens)
    }

    /// For a reply that was cut off or reported nothing: what it did report, and the rest by its bytes.
    pub fn estimate(&self) -> u64 {
        let tokens = |bytes: u64| bytes.div_ceil(BYTES_IN_A_TOKEN);
        match &self.report {
            Some(report) => report.total().saturating_add(tokens(self.words)),
            None => tokens(self.sent) + tokens(if self.words > 0 { self.words } else { self.received }),
        }
    }

    fn read_outside(&mut self, byte: u8) -> Place {
        match byte {
            b'"' => {
                self.string.clear();
                return Place::InString;
            }
            b':' => (self.key, self.number) = (Key::named(&self.string), 0),
            b'0'..=b'9' if self.depth == 1 => self.read_digit(byte - b'0'),
            b'{' if self.depth > 0 || self.key == Key::Usage => {
                (self.depth, self.key) = (self.depth + 1, Key::Other)
            }
            b'}' => (self.depth, self.key) = (self.depth.saturating_sub(1), Key::Other),
            b'{' | b',' | b'.' => self.key = Key::Other,
            _ => {}
        }
        // Or the colon of an event's `data:` would make a key of the last string before it.
        if !byte.is_ascii_whitespace() {
            self.string.clear();
        }
        Place::Outside
    }

    fn read_digit(&mut self, digit: u8) {
        self.number = self.number.saturating_mul(10).saturating_add(digit.into());
        let count = match self.key {
            Key::Input => &mut self.report.get_or_insert_default().input,
            Key::CacheWritten => &mut self.report.get_or_insert_default().cache_written,
            Key::CacheRead => &mut self.report.get_or_insert_default().cache_read,
            Key::Output => &mut self.report.get_or_insert_default().output,
            Key::Other | Key::Usage | Key::Words => return,
        };
        *count = self.number.max(*count);
        self.words = 0;
    }
}

impl Report {
    /// Anthropic counts cached input apart. OpenAI includes it.
    fn total(&self) -> u64 {
        [self.cache_written, self.cache_read, self.output].into_iter().fold(self.input, u64::saturating_add)
    }
}

impl Key {
    fn named(name: &[u8]) -> Self {
        match name {
            b"usage" => Self::Usage,
            b"input_tokens" | b"prompt_tokens" => Self::Input,
            b"output_tokens" | b"completion_tokens" => Self::Output,
            b"cache_creation_input_tokens" => Self::CacheWritten,
            b"cache_read_input_tokens" => Self::CacheRead,
            b"content" | b"text" | b"delta" | b"arguments" | b"partial_json" | b"thinking" | b"refusal" => {
                Self::Words
            }
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
#[path = "usage_tests.rs"]
mod tests;
