//! One operation with its parameters.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::Operation;
use crate::fields::fold;

#[derive(Debug, Clone)]
pub struct Action<'a> {
    pub operation: &'a Operation,
    pub(crate) named: Vec<(&'a str, Cow<'a, str>)>,
    /// Of a GraphQL field or an MCP tool.
    pub(crate) arguments: Map<String, Value>,
    pub(crate) id_paths: Vec<Vec<String>>,
}

impl<'a> Action<'a> {
    pub(crate) fn new(operation: &'a Operation, named: Vec<(&'a str, Cow<'a, str>)>) -> Self {
        Self { operation, named, arguments: Map::new(), id_paths: Vec::new() }
    }

    /// A parameter's decoded value, as a pin sees it. Dots lead into an argument: `input.title`.
    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        match self.named.iter().find(|(known, _)| *known == name) {
            Some((_, value)) => Some(value.as_ref().into()),
            None => self.argument(name),
        }
    }

    fn argument(&self, path: &str) -> Option<Cow<'_, str>> {
        fn only<'v>(fields: &'v Map<String, Value>, name: &str) -> Option<&'v Value> {
            let value = fields.get(name)?;
            let folded = fold(name);
            fields.keys().all(|key| key == name || fold(key) != folded).then_some(value)
        }
        let mut names = path.split('.');
        let first = only(&self.arguments, names.next()?)?;
        match names.try_fold(first, |value, name| only(value.as_object()?, name))? {
            Value::String(text) => Some(text.into()),
            Value::Bool(flag) => Some(flag.to_string().into()),
            // A fraction has many spellings, so it is left to conditions.
            Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
            _ => None,
        }
    }

    /// The parameters that belong in an audit record: all but long and nested arguments, which are content.
    pub fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        const LONGEST: usize = 200;
        const MOST: usize = 16;
        let arguments =
            self.arguments.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        let short = arguments.filter(|(name, value)| name.len() + value.len() <= LONGEST).take(MOST);
        self.named.iter().map(|(name, value)| (*name, value.as_ref())).chain(short)
    }

    /// Whether [`Action::named`] leaves no argument out.
    pub fn is_fully_named(&self) -> bool {
        self.named().count() == self.named.len() + self.arguments.len()
    }

    /// Every parameter, as a condition sees them.
    pub fn params(&self) -> Map<String, Value> {
        let mut params = self.arguments.clone();
        params.extend(self.named.iter().map(|(name, value)| ((*name).to_owned(), value.as_ref().into())));
        params
    }
}
