//! One operation with its parameters.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::Operation;

#[derive(Debug, Clone)]
pub struct Action<'a> {
    pub operation: &'a Operation,
    pub(crate) named: Vec<(&'a str, Cow<'a, str>)>,
}

impl Action<'_> {
    /// A parameter's decoded value, as a pin sees it.
    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        self.named().find(|(known, _)| *known == name).map(|(_, value)| value.into())
    }

    /// The parameters that belong in an audit record.
    pub fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().map(|(name, value)| (*name, value.as_ref()))
    }

    /// Every parameter, as a condition sees them.
    pub fn params(&self) -> Map<String, Value> {
        self.named().map(|(name, value)| (name.to_owned(), value.into())).collect()
    }
}
