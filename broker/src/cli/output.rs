//! Printing. All plain output passes through `printable`, so no agent's text can steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use jiff::{SignedDuration, Timestamp};
use keyleash_sdk::{printable, printable_lines};
use serde::Serialize;

use super::Context;

impl Context {
    /// Prints `data` as JSON if that was asked for, and else the plain text.
    pub fn show<T: Serialize, S: Display>(
        &self,
        data: &T,
        plain: impl FnOnce(&T) -> S,
    ) -> anyhow::Result<()> {
        if self.json {
            say_json(&serde_json::to_string_pretty(data)?)?;
        } else {
            say(plain(data))?;
        }
        Ok(())
    }
}

pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_lines(text.to_string().trim_end()))
}

pub fn say_json(json: &str) -> io::Result<()> {
    io::stdout().write_all(inert_json(json).as_bytes())
}

/// The same JSON value, with a line feed, and with hidden characters escaped as JSON does it.
pub fn inert_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if (c.is_ascii() && c != '\u{7f}') || printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            text.push(c);
        } else {
            c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| text.push_str(&format!("\\u{unit:04x}")));
        }
    }
    text + "\n"
}

/// Each cell is one line, whatever it held.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    if table.is_empty() { empty.to_owned() } else { table.trim_fmt() }
}

/// `1 task`, `2 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn local_time(time: Timestamp) -> String {
    jiff::tz::TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// `in 4m 12s`, or `12s ago`.
pub fn relative(time: Timestamp) -> String {
    let ahead = SignedDuration::from_secs(time.duration_since(Timestamp::now()).as_secs());
    if ahead.is_negative() { format!("{ahead:#}") } else { format!("in {ahead:#}") }
}

/// For arguments such as `90s`, `5m` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse().map(Duration::from_secs).ok();
    duration
        .or_else(|| {
            text.parse::<jiff::Span>()
                .ok()?
                .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
                .ok()?
                .try_into()
                .ok()
        })
        .ok_or_else(|| "write a duration such as 90s, 5m or 2h".to_owned())
}
