use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn masks_what_a_plain_search_finds(
        secrets in prop::collection::vec("[0-2]{1,50}", 1..5),
        filler in prop::collection::vec("[0-2 ]{0,40}", 6),
    ) {
        let text: String = filler.iter().zip(secrets.iter().cycle()).map(|(a, b)| format!("{a}{b}")).collect();
        let mut expected = text.clone().into_bytes();
        for secret in &secrets {
            for at in (0..text.len()).filter(|&at| text.as_bytes()[at..].starts_with(secret.as_bytes())) {
                expected[at..at + secret.len()].fill(b'*');
            }
        }
        let mut masked = text.into_bytes();
        prop_assert!(Scrubber::new(secrets.iter().map(String::as_bytes)).mask(&mut masked));
        prop_assert_eq!(masked, expected);
    }

    #[test]
    fn masks_what_real_encoders_write(secret in "[!-~][ -~é😀\n]{8,60}[!-~]", before in "[a-z:]{0,5}", after in "[a-z]{0,5}") {
        let scrubber = scrubber(&secret);
        let whole = format!("{before}{secret}{after}");
        for text in [STANDARD.encode(&whole), URL_SAFE.encode(&whole)] {
            let masked = scrubber.mask_text(&text);
            prop_assert!(masked.matches('*').count() >= secret.len() * 8 / 6 - 1, "{masked}");
        }
        let quoted = serde_json::to_string(&secret).unwrap();
        for text in [
            utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string(),
            form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            quoted.strip_prefix('"').unwrap().strip_suffix('"').unwrap().to_owned(),
        ] {
            prop_assert_eq!(scrubber.mask_text(&text), stars(&text));
        }
    }
}

#[test]
fn masks_the_variants_of_other_languages() {
    let scrubber = scrubber("pä ss/w+rd<=~😀");
    for text in [
        r"p\u00e4 ss/w+rd<=~\ud83d\ude00",
        r"p\u00e4 ss\/w+rd<=~\ud83d\ude00",
        r"pä ss/w+rd\u003c=~😀",
        r"pä ss/w+rd\u003c\u003d~😀",
        r"p\u00E4 ss/w\u002Brd\u003C=~\uD83D\uDE00",
        "p%C3%A4%20ss/w%2Brd%3C%3D~%F0%9F%98%80",
        "p%c3%a4+ss%2fw%2brd%3c%3d%7e%f0%9f%98%80",
    ] {
        assert_eq!(scrubber.mask_text(text), stars(text));
    }
}

#[test]
fn leaves_other_text_alone_and_uncopied() {
    let near_miss = KEY.replace('Q', "q");
    assert!(matches!(scrubber(KEY).mask_text(&near_miss), Cow::Borrowed(_)));
    assert!(matches!(scrubber(" \n").mask_text("a \n b"), Cow::Borrowed(_)));
}

#[test]
fn masks_a_pem_key_line_by_line_but_not_its_armour() {
    let lines = [STANDARD.encode(format!("{KEY}{KEY}")), STANDARD.encode(format!("x{KEY}"))];
    let pem =
        |a: &str, b: &str, gap: &str| format!("-----BEGIN KEY-----{gap}{a}{gap}{b}{gap}-----END KEY-----");
    let scrubber = scrubber(&pem(&lines[0], &lines[1], "\n"));
    let rewrapped = pem(&lines[0], &lines[1], "\r\n  ");
    assert_eq!(scrubber.mask_text(&rewrapped), pem(&stars(&lines[0]), &stars(&lines[1]), "\r\n  "));
}

#[test]
fn masks_header_names_and_values() {
    let mut headers = HeaderMap::new();
    headers.append(http::HeaderName::try_from(format!("x-{KEY}")).unwrap(), "1".parse().unwrap());
    headers.append("link", "first".parse().unwrap());
    headers.append("link", format!("/?key={KEY}").parse().unwrap());
    assert!(scrubber(KEY).mask_headers(&mut headers));
    assert_eq!(headers[format!("x-{}", stars(KEY))], "1");
    assert_eq!(Vec::from_iter(headers.get_all("link")), ["first", &format!("/?key={}", stars(KEY))]);
    assert!(!scrubber(KEY).mask_headers(&mut headers));
}

#[test]
fn a_union_masks_both_and_shows_neither() {
    let both = scrubber(KEY).and(&scrubber("hunter22"));
    assert_eq!(both.mask_text(&format!("{KEY} hunter22")), format!("{} ********", stars(KEY)));
    assert_eq!(format!("{both:?}"), "Scrubber { .. }");
}
