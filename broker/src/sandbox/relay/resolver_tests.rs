use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn names() -> GrantedNames {
    GrantedNames {
        hosts: ["api.test".to_owned(), "*.good.test".to_owned()].into(),
        ..GrantedNames::default()
    }
}

fn query(name: &str, kind: u8) -> Vec<u8> {
    let mut query = vec![7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.extend([0, 0, kind, 0, 1]);
    query
}

#[test]
fn only_granted_names_exist() {
    let names = names();
    for (name, granted) in
        [("API.test", true), ("a.good.test", true), ("notgood.test", false), ("test", false)]
    {
        let answer = names.answer(&query(name, 1)).unwrap();
        assert_eq!(answer.ends_with(&NAMED_HOSTS.octets()), granted, "{name}");
        assert_eq!(answer[3] & 0xf == 0, granted, "{name}");
    }
    assert_eq!(names.unknown(), ["notgood.test".to_owned(), "test".to_owned()].into());
}

#[test]
fn a_granted_name_has_no_ipv6_address() {
    let answer = names().answer(&query("api.test", 28)).unwrap();
    assert_eq!((answer[3] & 0xf, answer[7]), (0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn noise_gets_no_address(noise in proptest::collection::vec(0u8..6, 0..64)) {
        prop_assert!(names().answer(&noise).is_none_or(|answer| answer[7] == 0));
    }
}
