use super::*;

fn shown(text: &str, keep_lines: bool) -> String {
    let mut html = String::new();
    write_inert(&mut html, text, keep_lines).unwrap();
    html
}

#[test]
fn markup_stays_text() {
    assert_eq!(shown("<b a=\"'&\">", false), "&#60;b a=&#34;&#39;&#38;&#34;&#62;");
}

#[test]
fn a_hidden_character_differs_from_its_spelling() {
    assert_eq!(shown("a\u{202e}\u{200b}b", false), r"a<mark>\u{202e}\u{200b}</mark>b");
    assert_eq!(shown(r"a\u{202e}b", false), r"a\u{202e}b");
}

#[test]
fn line_breaks_stay_only_where_asked() {
    assert_eq!(shown("é\n請", true), "é\n請");
    assert_eq!(shown("é\n請", false), r"é<mark>\n</mark>請");
}

#[test]
fn digits_are_grouped_in_threes() {
    assert_eq!(["0", "999", "1000", "1234567"].map(group_digits), ["0", "999", "1,000", "1,234,567"]);
}
