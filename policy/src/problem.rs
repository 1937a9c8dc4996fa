//! What is wrong with a policy file, and where.

use std::fmt::{self, Write};

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Problem {
    /// Counted from 1, like `column`.
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub suggestion: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Problem> {
        self.0.iter()
    }

    /// Shows each problem with its line of `source`.
    pub fn render(&self, file_name: &str, source: &str) -> String {
        let lines: Vec<&str> = source.trim_start_matches('\u{feff}').lines().collect();
        let mut out = String::new();
        for Problem { line, column, message, suggestion } in &self.0 {
            let _ = writeln!(out, "{file_name}:{line}:{column}: {message}");
            if let Some(text) = lines.get(line.saturating_sub(1)) {
                let text = text.replace(char::is_control, " ");
                let _ = writeln!(out, "{line:>5} | {text}\n      | {:>column$}", "^");
            }
            if let Some(suggestion) = suggestion {
                let _ = writeln!(out, "      = {suggestion}");
            }
        }
        out
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, " ({suggestion})"))
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// A problem that has not been given its place in the file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub message: String,
    pub suggestion: Option<String>,
}

impl Fault {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), suggestion: None }
    }

    pub fn help(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    /// Suggests the nearest of the `known` names, or lists them if they are few.
    pub fn nearest<'a>(self, given: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let given = given.to_lowercase();
        let scored = known.iter().map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((0.8.., name)) => self.help(format!("did you mean `{name}`?")),
            Some(_) if known.len() <= 30 => self.help(format!("expected one of: {}", known.join(", "))),
            _ => self,
        }
    }

    /// Rewords serde's "unknown field `a`, expected `b` or `c`" and adds the suggestion.
    pub fn from_serde(message: &str) -> Self {
        let kinds = [("unknown field", "key"), ("unknown variant", "value")];
        let mut quoted = message.split('`').skip(1).step_by(2);
        match (kinds.iter().find(|(start, _)| message.starts_with(start)), quoted.next()) {
            (Some((_, kind)), Some(given)) => {
                Self::new(format!("unknown {kind} `{given}`")).nearest(given, quoted)
            }
            _ => Self::new(message.trim_end().replace("missing field", "missing key")),
        }
    }

    pub fn at(self, source: &str, offset: usize) -> Problem {
        let before = source.get(..offset).unwrap_or(source);
        Problem {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
            message: self.message,
            suggestion: self.suggestion,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}
