//! How fast replies are searched for secrets: `cargo bench --bench scrub`.

use std::hint::black_box;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use keyleash::scrub::Scrubber;

const SEARCHED_BYTES: usize = 1 << 30;

fn main() {
    let key = |number: usize| {
        BASE64_STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA384, &number.to_le_bytes()))
    };
    let keys = |count: usize| Vec::from_iter((0..count).map(|n| format!("sk-{:.32}", key(n))));
    let pem =
        format!("-----BEGIN KEY-----\n{}\n-----END KEY-----", Vec::from_iter((200..226).map(key)).join("\n"));
    let awkward = [keys(200), vec![pem, "correct horse battery".into(), "twelve-bytes".into()]].concat();
    let record = |n: usize| {
        format!(r#"{{"id":{n},"title":"Invoice for order {}","etag":"{:.20}"}},"#, n * 7, key(n + 1000))
    };
    let json: String = (0..4000).map(record).collect();

    for (name, secrets) in
        [("1 key", keys(1)), ("200 keys", keys(200)), ("200 keys, a PEM key, passwords", awkward)]
    {
        let started = Instant::now();
        let scrubber = Scrubber::new(secrets.iter().map(String::as_bytes));
        println!("{name}: built in {:.1?}", started.elapsed());
        for size in [1 << 10, 256 << 10] {
            let mut reply: Vec<u8> = json.bytes().take(size).collect();
            let (rounds, started) = (SEARCHED_BYTES / size, Instant::now());
            for _ in 0..rounds {
                assert!(!scrubber.mask(black_box(&mut reply)));
            }
            let (each, rate) =
                (started.elapsed() / rounds as u32, SEARCHED_BYTES as f64 / started.elapsed().as_secs_f64());
            println!("  {:>3} KiB in {each:.1?}, {:.1} GB/s", size >> 10, rate / 1e9);
        }
    }
}
