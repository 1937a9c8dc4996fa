mod replies;
mod spellings;
mod streams;
mod websockets;

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use super::Scrubber;

const KEY: &str = "sk-live-4fJ9xQ2mT7vB1nR8cW5zL0pK";

fn scrubber(secret: &str) -> Arc<Scrubber> {
    Arc::new(Scrubber::new([secret.as_bytes()]))
}

fn stars(text: &str) -> String {
    "*".repeat(text.len())
}

fn seeded() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Cuts `text` into pieces of the given sizes, over and over.
fn cut<'a>(mut text: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let mut sizes = sizes.iter().cycle();
    let mut pieces = Vec::new();
    while !text.is_empty() {
        pieces.push(text.split_off(..text.len().min(*sizes.next().unwrap())).unwrap());
    }
    pieces
}
