use http::HeaderMap;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Example, Link};

const GRANTS: [&str; 5] = [
    "'api:put'",
    "'api:@write'",
    "'api:put,id=a*'",
    "'api:put,id=ab'",
    "{ grant = 'api:put', when = 'params.id == \"c\"' }",
];

fn policies() -> impl Strategy<Value = Policy> {
    let list = || proptest::sample::subsequence(GRANTS.to_vec(), 0..=2).prop_map(|grants| grants.join(", "));
    (list(), list(), list(), any::<bool>()).prop_map(|(allow, ask, deny, is_careful)| {
        let from = if is_careful { "write" } else { "irreversible" };
        let source = format!(
            "version = 1\n[services.api]\nurl = 'https://api.test'\n\
             operations.put = {{ match = 'PUT /{{id}}', tier = 'write' }}\n\
             [agents.a]\nowner = 'team'\nallow = [{allow}]\nask = [{ask}]\ndeny = [{deny}]\napprove_from = '{from}'"
        );
        Policy::parse(&source).unwrap()
    })
}

fn standing(policy: &Policy) -> Standing<'_> {
    policy.standing("a", policy.operations().next().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn no_gain_goes_unreported(old in policies(), new in policies()) {
        prop_assert!(!standing(&old).may_exceed(&standing(&old)));
        for id in ["a", "ab", "c", "d"] {
            let example = Example::new("PUT", &format!("https://api.test/{id}"), HeaderMap::new(), None).unwrap();
            let decide = |policy: &Policy| policy.explain(&example, &[Link { agent: "a", scope: None }]).decision;
            prop_assert!(decide(&new) >= standing(&new).best());
            if decide(&new) < decide(&old) {
                prop_assert!(standing(&new).may_exceed(&standing(&old)), "{} => {}", standing(&old), standing(&new));
            }
        }
    }
}
