//! Grants as text: `service:operation,parameter=value`. The same text is an OAuth scope.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::path::has_dot_segment;
use crate::{Action, Operation, Tier};

const MAX_GRANT_BYTES: usize = 1024;
const MAX_SCOPE_GRANTS: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidGrant(String);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Grant {
    text: String,
    service: String,
    selector: Selector,
    pins: Vec<Pin>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    Operation(String),
    Tier(Tier),
    All,
}

/// Whether a rule permits or restricts. Doubt counts against the request either way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stance {
    Permit,
    Restrict,
}

impl Grant {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A service's name, or `*`.
    pub fn service(&self) -> &str {
        &self.service
    }

    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    /// Whether this names the operation, whatever its parameters.
    pub fn covers(&self, operation: &Operation) -> bool {
        let selected = match &self.selector {
            Selector::Operation(name) => *name == operation.name,
            Selector::Tier(tier) => *tier == operation.tier && !operation.incidental,
            Selector::All => true,
        };
        selected && (self.service == operation.service || self.service == "*")
    }

    pub(crate) fn matches(&self, action: &Action<'_>, stance: Stance) -> bool {
        self.covers(action.operation)
            && self.pins.iter().all(|pin| pin.matches(action.param(&pin.name).as_deref(), stance))
    }

    /// Whether this would sweep in irreversible operations without naming them.
    pub(crate) fn is_blanket(&self) -> bool {
        self.service == "*" || matches!(self.selector, Selector::All | Selector::Tier(Tier::Irreversible))
    }

    /// Whether every set of parameters that `other` permits is permitted by this too.
    pub(crate) fn pins_contain(&self, other: &Self) -> bool {
        self.pins.iter().all(|mine| other.pins.iter().any(|theirs| mine.contains(theirs)))
    }

    /// The grant that permits what both permit, if anything.
    pub(crate) fn intersect(&self, other: &Self, operations: &[&Operation]) -> Option<Self> {
        let narrower = if matches!(self.selector, Selector::Operation(_)) { self } else { other };
        operations.iter().find(|operation| self.covers(operation) && other.covers(operation))?;
        let mut pins = self.pins.clone();
        for pin in &other.pins {
            match pins.iter_mut().find(|mine| mine.name == pin.name) {
                None => pins.push(pin.clone()),
                Some(mine) if mine.contains(pin) => *mine = pin.clone(),
                Some(mine) if pin.contains(mine) => {}
                Some(_) => return None,
            }
        }
        let head = narrower.text.split(',').next().unwrap_or_default();
        let text = pins.iter().fold(head.to_owned(), |text, pin| format!("{text},{}", pin.text));
        Some(Self { text, pins, ..narrower.clone() })
    }
}

impl FromStr for Grant {
    type Err = InvalidGrant;

    fn from_str(text: &str) -> Result<Self, InvalidGrant> {
        if text.len() > MAX_GRANT_BYTES {
            return Err(InvalidGrant(format!("a grant is at most {MAX_GRANT_BYTES} bytes")));
        }
        let invalid = |why: &str| InvalidGrant(format!("`{}` is not a grant: {why}", text.escape_debug()));
        if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(invalid("it holds a space; in a value, write %20"));
        }
        let mut parts = text.split(',');
        let (service, selector) = match parts.next().unwrap_or_default() {
            "*" => ("*", "*"),
            head => {
                head.split_once(':').ok_or_else(|| invalid("write service:operation or service:@read"))?
            }
        };
        let selector = match selector {
            "*" => Selector::All,
            "@read" => Selector::Tier(Tier::Read),
            "@write" => Selector::Tier(Tier::Write),
            "@irreversible" => Selector::Tier(Tier::Irreversible),
            name if is_name(name) => Selector::Operation(name.into()),
            _ => return Err(invalid("after the colon comes an operation's name, @read or @write")),
        };
        if service != "*" && !is_name(service) {
            return Err(invalid("it must start with a service's name"));
        }
        let mut pins: Vec<Pin> = Vec::new();
        for part in parts {
            let pin = Pin::parse(part).map_err(invalid)?;
            if pins.iter().any(|earlier| earlier.name == pin.name) {
                return Err(invalid("it pins one parameter twice; write one grant for each value"));
            }
            pins.push(pin);
        }
        Ok(Self { text: text.into(), service: service.into(), selector, pins })
    }
}

/// Names of services, operations, agents and parameters.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl TryFrom<String> for Grant {
    type Error = InvalidGrant;

    fn try_from(text: String) -> Result<Self, InvalidGrant> {
        text.parse()
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.text
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `name=value`, or `name=prefix*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pin {
    pub name: String,
    /// Decoded, and without the `*`.
    pub value: String,
    pub is_prefix: bool,
    text: String,
}

impl Pin {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, value) = text
            .split_once('=')
            .filter(|(name, value)| is_name(name) && !value.is_empty())
            .ok_or("a pin is parameter=value; in a value, write a comma as %2C")?;
        let (value, is_prefix) = value.strip_suffix('*').map_or((value, false), |prefix| (prefix, true));
        if value.contains('*') {
            return Err("`*` can only end a value");
        }
        let value = percent_decode_str(value).decode_utf8().map_err(|_| "a value must decode to UTF-8")?;
        Ok(Self { name: name.into(), value: value.into(), is_prefix, text: text.into() })
    }

    pub(crate) fn matches(&self, value: Option<&str>, stance: Stance) -> bool {
        let Some(value) = value else { return stance == Stance::Restrict };
        match (stance, self.is_prefix) {
            (Stance::Permit, false) => value == self.value,
            (Stance::Permit, true) => value.starts_with(&self.value) && !has_dot_segment(value),
            (Stance::Restrict, _) if has_dot_segment(value) => true,
            (Stance::Restrict, false) => loosely(value, "/") == loosely(&self.value, "/"),
            (Stance::Restrict, true) => loosely(value, "/").starts_with(&loosely(&self.value, "")),
        }
    }

    fn contains(&self, other: &Self) -> bool {
        self.name == other.name
            && if self.is_prefix {
                other.value.starts_with(&self.value)
            } else {
                !other.is_prefix && self.value == other.value
            }
    }
}

/// Drops what many servers ignore: case, spaces around a value, and repeated slashes.
fn loosely(value: &str, end: &str) -> String {
    let mut loose = String::with_capacity(value.len() + 1);
    for c in value.trim().chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).chain(end.chars())
    {
        if c != '/' || !loose.ends_with('/') {
            loose.push(c);
        }
    }
    loose
}

/// The grants that a token is narrowed to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Scope(Vec<Grant>);

impl Scope {
    pub fn grants(&self) -> &[Grant] {
        &self.0
    }
}

impl FromStr for Scope {
    type Err = InvalidGrant;

    fn from_str(text: &str) -> Result<Self, InvalidGrant> {
        let grants = text.split_ascii_whitespace().take(MAX_SCOPE_GRANTS + 1).map(str::parse);
        let grants: Vec<Grant> = grants.collect::<Result<_, _>>()?;
        if !(1..=MAX_SCOPE_GRANTS).contains(&grants.len()) {
            return Err(InvalidGrant(format!("a scope holds 1 to {MAX_SCOPE_GRANTS} grants")));
        }
        Ok(Self(grants))
    }
}

impl TryFrom<String> for Scope {
    type Error = InvalidGrant;

    fn try_from(text: String) -> Result<Self, InvalidGrant> {
        text.parse()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Grant::as_str).collect::<Vec<_>>().join(" "))
    }
}
