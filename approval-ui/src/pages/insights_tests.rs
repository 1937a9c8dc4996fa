use super::*;

fn verdict(rule: &str, approved: bool, waited: i64) -> Verdict {
    let (user, agent, time) = ("oncall".into(), "support".into(), Timestamp::UNIX_EPOCH);
    Verdict { user, agent, rule: rule.into(), approved, time, waited: SignedDuration::from_secs(waited) }
}

#[test]
fn a_load_has_the_median_and_share_of_its_day() {
    let mut verdicts = [900, 10, 100, 50, 5].map(|waited| verdict("a", waited != 10, waited));
    verdicts[4].time -= DAY;
    let load = &loads(&verdicts, Timestamp::UNIX_EPOCH)[0];
    assert_eq!((load.answers, load.median.as_str(), load.percent_approved), (4, "1 min 15 s", 75));
}

#[test]
fn one_rejection_or_a_small_sample_keeps_a_rule_off_the_list() {
    let often = (0..TUNING_SAMPLE).flat_map(|_| ["always", "mostly"].map(|rule| verdict(rule, true, 1)));
    let verdicts: Vec<_> = often.chain([verdict("mostly", false, 1), verdict("rare", true, 1)]).collect();
    assert_eq!(candidates(&verdicts).iter().map(|found| found.rule).collect::<Vec<_>>(), ["always"]);
}
