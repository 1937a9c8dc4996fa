use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn every_usual_spelling_gives_the_same_value() {
    for text in [
        "KEY=abc=1",
        "\u{feff}KEY=abc=1\r\n",
        "\n\n# note\n  export KEY = abc=1  # note\n",
        "KEY=\"abc=1\" # note\r",
        "KEY='abc=1'\n\n",
        "KEY=\u{a0}abc=1\t\n",
    ] {
        let [entry] = &parse(text).unwrap()[..] else { panic!("{text:?}") };
        assert_eq!((&*entry.name, &*entry.value, entry.doubt), ("KEY", "abc=1", None), "{text:?}");
        assert_eq!(&text.as_bytes()[entry.span.clone()], b"abc=1", "{text:?}");
    }
}

#[test]
fn a_value_may_span_lines() {
    let entries = parse("A=\"one\r\ntwo\\nthree\"\r\nB= # none\r\n").unwrap();
    assert_eq!((&*entries[0].value, &*entries[1].value, entries[1].line), ("one\ntwo\nthree", "", 3));
}

#[test]
fn what_loaders_read_differently_is_doubted() {
    for text in ["A=${B}", "A=\"x$y\"", "A=x#y", "A=\"x\\\"y\"", "A=`x`", "A=“x”"] {
        assert!(parse(text).unwrap()[0].doubt.is_some(), "{text}");
    }
    assert_eq!(parse("A='x$y#\\'").unwrap()[0].doubt, None);
}

#[test]
fn an_error_names_its_line_and_no_value() {
    let error = |text| parse(text).unwrap_err().to_string();
    assert_eq!(error("A=1\n\nB: secret"), "line 3: expected NAME=value or a # comment");
    assert_eq!(error("A='secret\n"), "line 1: a quote is never closed");
    assert_eq!(error("A='x'secret"), "line 1: there is text after the closing quote");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn replacing_one_value_changes_no_other(text in "([AB] ?=[ é#=x'\"\\\\]{0,6}(\n|\r\n|\r)){1,4}") {
        let Ok(before) = parse(&text) else { return Ok(()) };
        for (index, entry) in before.iter().enumerate().filter(|(_, entry)| !entry.value.is_empty()) {
            let mut changed = text.clone();
            changed.replace_range(entry.span.clone(), "placeholder");
            let mut expected: Vec<_> = before.iter().map(|entry| entry.value.clone()).collect();
            expected[index] = "placeholder".into();
            prop_assert_eq!(parse(&changed).unwrap().into_iter().map(|it| it.value).collect::<Vec<_>>(), expected);
        }
    }
}
