use super::*;

/// Runs the queue dry on a made-up clock, and returns each attempt with its second.
fn drain(
    mut queue: Queue<&'static str>,
    start: Instant,
    failure: impl Fn(&str, u64) -> Option<Retry>,
) -> Vec<(&'static str, u64)> {
    let (mut now, mut attempts) = (start, Vec::new());
    loop {
        match queue.next(now) {
            Next::Idle => return attempts,
            Next::WaitUntil(time) => now = time,
            Next::Send(ticket, content) => {
                let second = (now - start).as_secs();
                attempts.push((content, second));
                match failure(content, second) {
                    Some(retry) => drop(queue.retry(ticket, retry, now)),
                    None => queue.finish(ticket),
                }
            }
        }
    }
}

fn queue(jobs: &[(&str, &str, &'static str)], now: Instant) -> Queue<&'static str> {
    let mut queue = Queue::new();
    for (agent, approval, content) in jobs {
        assert!(queue.push(agent, approval, *content, now));
    }
    queue
}

#[test]
fn retries_are_bounded() {
    let now = Instant::now();
    for (retry, seconds) in [
        (Retry::Later, vec![0, 1, 3, 8, 23, 83, 203, 503]),
        (Retry::Never, vec![0]),
        (Retry::After(Duration::MAX), vec![0, 600, 1200]),
    ] {
        let attempts = drain(queue(&[("a", "1", "x")], now), now, |_, _| Some(retry));
        assert_eq!(attempts.iter().map(|attempt| attempt.1).collect::<Vec<_>>(), seconds);
    }
}

#[test]
fn a_failing_message_holds_up_only_its_own_approval() {
    let now = Instant::now();
    let queue = queue(&[("a", "1", "asked"), ("a", "1", "decided"), ("a", "2", "other")], now);
    let attempts =
        drain(queue, now, |content, second| (content == "asked" && second == 0).then_some(Retry::Later));
    assert_eq!(attempts, [("asked", 0), ("other", 0), ("asked", 1), ("decided", 1)]);
}

#[test]
fn retry_after_quiets_the_whole_channel() {
    let now = Instant::now();
    let queue = queue(&[("a", "1", "first"), ("a", "2", "second")], now);
    let attempts =
        drain(queue, now, |_, second| (second == 0).then_some(Retry::After(Duration::from_secs(30))));
    assert_eq!(attempts, [("first", 0), ("first", 30), ("second", 30)]);
}

#[test]
fn a_flood_from_one_agent_neither_delays_nor_displaces_another() {
    let (now, mut queue) = (Instant::now(), Queue::new());
    let taken = (0..2 * WAITING_FOR_AN_AGENT).filter(|n| queue.push("noisy", &n.to_string(), "flood", now));
    assert_eq!(taken.count(), WAITING_FOR_AN_AGENT);
    assert!(queue.push("quiet", "last", "wanted", now));
    assert!(matches!(queue.next(now), Next::Send(_, "wanted")));
}
