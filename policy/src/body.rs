//! What rules and approvers can read of a request, and whether the upstream must read it the same way.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::OnceLock;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::{Map, Value};

use crate::denial::brief;
use crate::expression::Expression;
use crate::fields::{Fields, fold};
use crate::{Action, Denial};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Form,
    Multipart,
    Unlabelled,
    Other,
    /// Several labels, or a character set that would change the meaning.
    Unclear,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut labels = headers.get_all(CONTENT_TYPE).iter();
        let Some(label) = labels.next() else { return Self::Unlabelled };
        let (Ok(label), None) = (label.to_str(), labels.next()) else { return Self::Unclear };
        let label = label.to_ascii_lowercase();
        let mut parts = label.split(';').map(str::trim);
        let format = match parts.next().unwrap_or_default() {
            kind if kind.contains(',') => Self::Unclear,
            "" => Self::Unlabelled,
            "application/x-www-form-urlencoded" => Self::Form,
            kind if kind.starts_with("multipart/") => return Self::Multipart,
            kind if kind.ends_with("/json") || kind.ends_with("+json") => Self::Json,
            _ => return Self::Other,
        };
        let mut charsets = parts.filter_map(|part| part.strip_prefix("charset"));
        let is_plain = |name: &str| {
            ["utf-8", "utf8", "us-ascii", "iso-8859-1"].contains(&name.trim_matches(['=', '"', ' ']))
        };
        if charsets.all(is_plain) { format } else { Self::Unclear }
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    Unread,
    Fields(Fields),
    /// Neither JSON nor a form: an approver can look at it, but a condition cannot.
    Opaque,
    /// Completes "the body …".
    Ambiguous(String),
}

impl Body {
    pub fn parse(format: Format, bytes: &[u8]) -> Self {
        let looks_like_json = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['));
        let parsed = match format {
            _ if bytes.is_empty() => Ok(Fields::empty()),
            Format::Json => Fields::from_json(bytes),
            Format::Unclear => Err("has an unclear Content-Type".into()),
            // Some servers read JSON whatever its label.
            _ if looks_like_json && serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok() => {
                return Fields::from_json(bytes).map_or_else(Self::Ambiguous, |_| Self::Opaque);
            }
            Format::Form if !looks_like_json => Fields::from_form(bytes),
            _ => return Self::Opaque,
        };
        parsed.map_or_else(Self::Ambiguous, Self::Fields)
    }
}

#[derive(Debug)]
pub(crate) struct Content<'a> {
    pub headers: &'a HeaderMap,
    pub raw_query: &'a str,
    pub body: Body,
    query: OnceLock<Result<Fields, String>>,
}

impl<'a> Content<'a> {
    pub fn new(headers: &'a HeaderMap, raw_query: &'a str) -> Self {
        Self { headers, raw_query, body: Body::Unread, query: OnceLock::new() }
    }

    pub fn query(&self) -> Result<&Fields, Denial> {
        let query = self.query.get_or_init(|| Fields::from_form(self.raw_query.as_bytes()));
        query.as_ref().map_err(|why| unclear(format!("the query {why}")))
    }

    pub fn fields(&self) -> Result<Option<&Fields>, Denial> {
        match &self.body {
            Body::Fields(fields) => Ok(Some(fields)),
            Body::Unread | Body::Opaque => Ok(None),
            Body::Ambiguous(why) => Err(unclear(format!("the body {why}"))),
        }
    }

    /// The outer error is a request that is ambiguous; the inner one an expression that fails.
    pub fn evaluate(
        &self,
        expression: &Expression,
        action: &Action<'_>,
    ) -> Result<Result<cel::Value, String>, Denial> {
        self.check_for(expression)?;
        if expression.reads("params") {
            self.check_arguments(expression, action)?;
        }
        Ok(expression.evaluate(|variable| self.variable(variable, action)))
    }

    pub fn holds(&self, condition: &Expression, action: &Action<'_>) -> Result<Result<bool, String>, Denial> {
        Ok(self.evaluate(condition, action)?.and_then(|value| match value {
            cel::Value::Bool(holds) => Ok(holds),
            _ => Err("it gives neither true nor false".into()),
        }))
    }

    pub fn variable(&self, name: &str, action: &Action<'_>) -> Result<Cow<'_, Value>, &'static str> {
        match (name, &self.body) {
            ("params", _) => Ok(Cow::Owned(action.params().into())),
            ("query", _) => {
                self.query().map(|query| Cow::Borrowed(&query.value)).map_err(|_| "the query is unclear")
            }
            ("headers", _) => Ok(Cow::Owned(self.header_values().into())),
            (_, Body::Fields(fields)) => Ok(Cow::Borrowed(&fields.value)),
            (_, Body::Unread) => Err("the body was not read"),
            _ => Err("the body is not labelled as JSON or a form"),
        }
    }

    fn header_values(&self) -> Map<String, Value> {
        let joined = |name| {
            self.headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.headers.keys().map(|name| (name.to_string(), joined(name).into())).collect()
    }

    /// An approver reads everything, so all of it must be clear.
    pub fn check_for_approver(&self) -> Result<(), Denial> {
        let (query, body) = (self.query()?, self.fields()?);
        if let Some(key) = body.into_iter().chain([query]).find_map(|fields| fields.clashes.first()) {
            return Err(miscased(key));
        }
        check_apart(query, body)
    }

    /// Some servers match the names of a tool's arguments without regard to case.
    fn check_arguments(&self, expression: &Expression, action: &Action<'_>) -> Result<(), Denial> {
        let Body::Fields(body) = &self.body else { return Ok(()) };
        let is_read = |key: &str| expression.names.iter().any(|name| fold(name) == fold(key));
        let respelt = action.arguments.keys().filter(|key| !expression.names.contains(*key));
        let clashes = body.clashes.iter().filter(|_| action.operation.takes_arguments);
        respelt.chain(clashes).find(|key| is_read(key)).map_or(Ok(()), |key| Err(miscased(key)))
    }

    fn check_for(&self, expression: &Expression) -> Result<(), Denial> {
        if expression.reads("headers")
            && let Some(name) = expression
                .names
                .iter()
                .find(|name| self.headers.get_all(name.as_str()).iter().nth(1).is_some())
        {
            return Err(unclear(format!("the header `{name}` is repeated")));
        }
        if !expression.reads("query") && !expression.reads("body") {
            return Ok(());
        }
        let (query, body) = (self.query()?, self.fields()?);
        check_apart(query, body)?;
        let folded: HashSet<String> = expression.names.iter().map(|name| fold(name)).collect();
        for (variable, fields) in body.map(|body| ("body", body)).into_iter().chain([("query", query)]) {
            if let Some(key) = fields.clashes.iter().find(|key| folded.contains(*key)) {
                return Err(miscased(key));
            }
            for key in fields.keys().filter(|key| folded.contains(&fold(key))) {
                if !expression.names.contains(key) {
                    return Err(miscased(key));
                }
                // Many servers merge the two, so the rule would miss a value that the upstream sees.
                if !expression.reads(variable) {
                    return Err(unclear(format!(
                        "`{key}` is in the {variable}, where the rule does not read it"
                    )));
                }
            }
        }
        Ok(())
    }
}

fn check_apart(query: &Fields, body: Option<&Fields>) -> Result<(), Denial> {
    let in_query: HashSet<String> = query.keys().map(fold).collect();
    match body.into_iter().flat_map(Fields::keys).find(|key| in_query.contains(&fold(key))) {
        Some(key) => Err(unclear(format!("`{}` is in both the query and the body", brief(key)))),
        None => Ok(()),
    }
}

fn miscased(key: &str) -> Denial {
    unclear(format!("the key `{}` differs from another only in case", brief(key)))
}

fn unclear(detail: String) -> Denial {
    Denial::ambiguous(detail, "Send well-formed content that gives each value once, in one place.")
}
