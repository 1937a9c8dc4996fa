use super::*;

#[test]
fn series_are_bounded_and_no_call_goes_uncounted() {
    let counters = Counters::default();
    for number in 0..2 * MOST_SERIES {
        counters.series(&format!("agent-{number}"), "billing").allow(Tier::Write);
    }
    let all = counters.all();
    assert_eq!(all.len(), MOST_SERIES + 1);
    assert_eq!(all.iter().map(|(.., series)| series.allowed[1].get()).sum::<u64>(), 2 * MOST_SERIES as u64);
}

#[test]
fn a_delay_falls_in_the_first_bucket_that_holds_it() {
    for (micros, bucket) in [(0, 0), (5000, 0), (5001, 1), (120_000_000, 10), (120_000_001, 11)] {
        let series = Series::default();
        series.reply(StatusCode::OK, Duration::from_micros(micros));
        assert_eq!(series.delays.iter().position(|count| count.get() == 1), Some(bucket));
    }
}
