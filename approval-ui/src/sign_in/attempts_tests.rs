use super::*;

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn failures_shut_out_one_network_for_a_minute() {
    let (attempts, now) = (Attempts::default(), Instant::now());
    for host in 0..MAX_FAILURES {
        let from = address(&format!("2001:db8::{host}"));
        assert!(attempts.begin(from, now));
        attempts.fail(from);
    }
    assert!(!attempts.begin(address("2001:db8::ffff"), now));
    assert!(attempts.begin(address("2001:db8:0:1::1"), now));
    assert!(attempts.begin(address("2001:db8::ffff"), now + WINDOW));
}

#[test]
fn unfinished_attempts_are_bounded_too() {
    let (attempts, now) = (Attempts::default(), Instant::now());
    assert!((0..MAX_ATTEMPTS).all(|_| attempts.begin(address("192.0.2.1"), now)));
    assert!(!attempts.begin(address("::ffff:192.0.2.1"), now));
}
