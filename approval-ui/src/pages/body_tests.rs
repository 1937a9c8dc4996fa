use super::*;

fn read(text: &str) -> String {
    json(text).unwrap().replace("<i>", "").replace("</i>", "").replace("&#34;", "\"")
}

#[test]
fn order_repeats_and_digits_survive() {
    let shown = read(r#" {"z":1.10,"a":[],"z":[123456789012345678901234567890,{},null]} "#);
    let lines = ["{", r#"  "z": 1.10,"#, r#"  "a": [],"#, r#"  "z": ["#];
    let rest = ["    123456789012345678901234567890,", "    {},", "    null", "  ]", "}"];
    assert_eq!(shown, [&lines[..], &rest].concat().join("\n"));
}

#[test]
fn escapes_hide_nothing() {
    assert_eq!(read(r#""\u0044ROP \"x\", {\u202e""#), r#""DROP \"x\", {<mark>\u{202e}</mark>""#);
}

#[test]
fn markup_in_keys_and_values_stays_text() {
    assert!(!read(r#"{"<b>":"\u003cscript>"}"#).contains('<'));
}

#[test]
fn what_is_not_json_is_left_to_the_plain_view() {
    for text in ["", "{", "<b>", "{} {}", r#""\ud800""#] {
        assert_eq!(json(text), None, "{text}");
    }
}

#[test]
fn deep_nesting_grows_the_page_in_proportion() {
    let text = "[".repeat(50_000) + &"]".repeat(50_000);
    assert!(json(&text).unwrap().len() < text.len() * (2 * MAX_INDENT + 3));
}
