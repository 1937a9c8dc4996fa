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

#[test]
fn a_form_cannot_pass_as_json() {
    let labelled_form = |body: &str| {
        let headers = vec![("Content-Type".into(), "application/x-www-form-urlencoded".into())];
        let (method, url) = ("POST".into(), "https://billing.test/".into());
        Body::of(&ShownRequest { method, url, headers, body: body.into(), body_form: BodyForm::Text })
    };
    let Body::Form(fields) = labelled_form(r#"{"note":"&%61mount=9&"}"#) else { panic!("shown as JSON") };
    assert_eq!(fields[1], ("amount".into(), "9".into()));
    // As curl labels JSON unless told otherwise.
    assert!(matches!(labelled_form(r#"{"amount":9}"#), Body::Json(_)));
}
