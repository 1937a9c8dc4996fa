//! Keeps secrets out of everything that an upstream sends back.
//!
//! A [`Scrubber`] knows the secrets. [`reply`] and [`relay_websocket`] run it over whole HTTP replies and
//! WebSocket connections. A mask is as long as what it covers, so lengths and offsets stay true.

mod body;
mod coding;
mod framing;
mod negotiate;
mod scrubber;
mod sieve;
mod spellings;
mod stream;
mod websocket;

pub use body::Scrubbed;
pub use coding::{DecodeError, Unreadable, decode_body, is_compressed};
pub use negotiate::{asks_for_range, reply, restrict_request};
pub use scrubber::Scrubber;
pub use websocket::relay_websocket;

/// The longest text that is searched for, and so the most that a stream holds back.
const WINDOW: usize = 1024;

#[cfg(test)]
mod tests;
