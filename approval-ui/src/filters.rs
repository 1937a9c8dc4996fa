//! How values appear in templates.

use std::fmt::Display;

use askama::filters::{Escaper, Html, Safe};
use askama::{Result, Values};
use keyleash_sdk::{printable, printable_lines};

/// An agent's text on one line: escaped, with whatever would hide or reorder text spelled out and marked.
#[askama::filter_fn]
pub fn inert(text: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let mut html = String::new();
    write_inert(&mut html, &text.to_string(), false)?;
    Ok(Safe(html))
}

/// As [`inert`], but line breaks and tabs stay.
#[askama::filter_fn]
pub fn inert_lines(text: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let mut html = String::new();
    write_inert(&mut html, &text.to_string(), true)?;
    Ok(Safe(html))
}

/// As [`inert`], and free to wrap after each slash.
#[askama::filter_fn]
pub fn inert_url(text: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let mut html = String::new();
    for part in text.to_string().split_inclusive('/') {
        write_inert(&mut html, part, false)?;
        html.push_str("<wbr>");
    }
    Ok(Safe(html))
}

/// A timestamp that `time.js` shows as `ago`, `left`, `clock` or `minute`.
#[askama::filter_fn]
pub fn time(time: impl Display, _: &dyn Values, style: &str) -> Result<Safe<String>> {
    Ok(Safe(format!(r#"<time datetime="{time:.3}" data-style="{style}">{time:.0}</time>"#)))
}

/// `1234567` as `1,234,567`.
#[askama::filter_fn]
pub fn grouped(number: impl Display, _: &dyn Values) -> Result<String> {
    Ok(group_digits(&number.to_string()))
}

/// `1 task`, `2 tasks`.
#[askama::filter_fn]
pub fn counted(number: impl Display, _: &dyn Values, noun: &str) -> Result<String> {
    let number = group_digits(&number.to_string());
    let plural = if number == "1" { "" } else { "s" };
    Ok(format!("{number} {noun}{plural}"))
}

/// The mark tells a real hidden character from text that merely looks like its spelling.
pub fn write_inert(html: &mut String, text: &str, keep_lines: bool) -> std::fmt::Result {
    let spell = if keep_lines { printable_lines } else { printable };
    let hidden = |c: char| !matches!(c, ' '..='~') && spell(c.encode_utf8(&mut [0; 4])).starts_with('\\');
    let mut rest = text;
    while !rest.is_empty() {
        let (plain, tail) = rest.split_at(rest.find(hidden).unwrap_or(rest.len()));
        let (marked, tail) = tail.split_at(tail.find(|c| !hidden(c)).unwrap_or(tail.len()));
        Html.write_escaped_str(&mut *html, plain)?;
        if !marked.is_empty() {
            html.extend(["<mark>", &spell(marked), "</mark>"]);
        }
        rest = tail;
    }
    Ok(())
}

/// An error's lower-case words as a sentence, with quotation marks for its backticks.
pub fn sentence(words: &str) -> String {
    let mut marks = ['“', '”'].into_iter().cycle();
    let quote = |c| if c == '`' { marks.next().unwrap_or(c) } else { c };
    let mut letters = words.trim_end_matches('.').chars().map(quote);
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// `name=value`, encoded for a query.
pub fn pair(name: &str, value: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
}

fn group_digits(digits: &str) -> String {
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

#[cfg(test)]
#[path = "filters_tests.rs"]
mod tests;
