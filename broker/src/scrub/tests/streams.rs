use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::scrub::WINDOW;
use crate::scrub::stream::{Masker, Unit};

/// What is released after each piece, and at the end.
fn releases(secret: &str, unit: Unit, pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let mut masker = Masker::new(scrubber(secret), unit);
    let mut all: Vec<_> =
        pieces.iter().map(|piece| masker.push(Bytes::copy_from_slice(piece)).concat()).collect();
    all.push(masker.finish(Bytes::new()).concat());
    all
}

fn units() -> impl Strategy<Value = Unit> {
    prop::sample::select(vec![Unit::Word, Unit::JsonValue, Unit::Line, Unit::Message])
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..8usize, 1..100usize, 900..2500usize], 1..6)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_secret_is_masked_however_the_stream_is_cut(
        secret in prop_oneof![9 => "[A-Za-z0-9+/=_.!,@-]{8,80}", 1 => "[A-Za-z0-9.]{1000,2500}"],
        filler in prop::collection::vec(prop_oneof!["[a-z \n\"}]{0,30}", "[a-z]{0,1200}"], 3),
        unit in units(),
        sizes in sizes(),
    ) {
        let text = filler.join(&secret);
        let masked = releases(&secret, unit, &cut(text.as_bytes(), &sizes)).concat();
        prop_assert_eq!(String::from_utf8(masked).unwrap(), filler.join(&stars(&secret)));
    }

    #[test]
    fn the_key_of_the_call_is_masked_whole_whatever_delimiters_it_holds(
        key in "[a-z]{4}[a-z \t\"}>é\\]]{4,40}[a-z]{4}",
        unit in units(),
        sizes in sizes(),
    ) {
        let own = Scrubber::keeping_whole(key.as_bytes()).unwrap_or_default();
        let mut masker = Masker::new(scrubber(&key).and(&own).into(), unit);
        let (text, mut masked) = (format!("1 {key} 2"), Vec::new());
        for piece in cut(text.as_bytes(), &sizes) {
            masked.extend(masker.push(Bytes::copy_from_slice(piece)).concat());
        }
        masked.extend(masker.finish(Bytes::new()).concat());
        prop_assert_eq!(String::from_utf8(masked).unwrap(), format!("1 {} 2", stars(&key)));
    }

    #[test]
    fn what_is_held_back_does_not_depend_on_the_secret(
        secret in "[a-z][a-z \n]{8,60}[a-z]",
        guessed in 0..70usize,
        filler in "[a-z \n}]{0,40}[a-z]{0,1200}",
        unit in units(),
        sizes in sizes(),
    ) {
        let guess: String = secret.chars().take(guessed).collect();
        let text = format!("{guess}{filler}{guess}");
        let pieces = cut(text.as_bytes(), &sizes);
        let lengths = |secret| Vec::from_iter(releases(secret, unit, &pieces).iter().map(Vec::len));
        prop_assert_eq!(lengths(&secret), lengths(KEY));
        prop_assert!(*lengths(&secret).last().unwrap() <= WINDOW);
    }

    #[test]
    fn a_password_with_spaces_is_masked_whole_in_lines_and_json(sizes in sizes()) {
        let password = "correct horse \"battery\" staple";
        let text = format!("{{\"echo\": \"{password}\"}}\n");
        for unit in [Unit::JsonValue, Unit::Line, Unit::Message] {
            let masked = releases(password, unit, &cut(text.as_bytes(), &sizes)).concat();
            prop_assert_eq!(String::from_utf8(masked).unwrap(), text.replace(password, &stars(password)));
        }
    }
}

#[test]
fn the_rest_of_a_secret_cut_after_a_delimiter_is_masked() {
    let released = releases("correct horse battery", Unit::Word, &[b"correct ho", b"rse battery."]);
    assert_eq!(String::from_utf8(released.concat()).unwrap(), "correct *************.");
}

#[test]
fn events_and_lines_are_released_at_once() {
    for unit in [Unit::Word, Unit::JsonValue, Unit::Line] {
        let pieces: [&[u8]; 2] = [b"data: one\n\n", b"{\"n\":2}\r\n"];
        assert_eq!(releases(KEY, unit, &pieces), [pieces[0], pieces[1], b""]);
    }
}
