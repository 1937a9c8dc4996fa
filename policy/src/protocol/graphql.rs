//! GraphQL over POST: each root field of the selected operation is an intent.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode};
use serde_json::{Map, Value};

use super::Intent;
use crate::Denial;
use crate::denial::brief;

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 100_000;
const MAX_ROOT_FIELDS: usize = 256;
/// Fragments and variables can be used many times, so a small request could grow large.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What one selection counts for against that limit.
const SELECTION_BYTES: usize = 128;

/// `id_paths` gives, for an intent's key, the paths of subfields that hold ids worth learning.
pub(crate) fn intents<'p>(
    body: &Value,
    id_paths: impl Fn(&str) -> Vec<&'p str>,
) -> Result<Vec<Intent>, Denial> {
    read(body, id_paths).map_err(|why| {
        Denial::ambiguous(
            format!("the GraphQL request {why}"),
            "Send one JSON object with `query` and, if needed, `variables` and `operationName`.",
        )
    })
}

fn read<'p>(body: &Value, id_paths: impl Fn(&str) -> Vec<&'p str>) -> Result<Vec<Intent>, String> {
    let body = body.as_object().ok_or("is not one JSON object")?;
    // A persisted query's id, in any of its forms, would make the server run other text.
    let is_known = |key: &str, value: &Value| match key {
        "query" | "variables" | "operationName" => true,
        _ => key == "extensions" && value.get("persistedQuery").is_none(),
    };
    if let Some((key, _)) = body.iter().find(|(key, value)| !is_known(key, value)) {
        return Err(format!("has `{}`, which could select another query", brief(key)));
    }
    let query = body.get("query").and_then(Value::as_str).ok_or("has no `query`")?;
    // Servers disagree on whether a lone CR ends a comment.
    if query.split('\r').skip(1).any(|after| !after.starts_with('\n')) {
        return Err("holds a carriage return with no line feed".into());
    }
    let tree = Parser::new(query).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    if let Some(error) = tree.errors().next() {
        return Err(format!("cannot be parsed: {}", brief(error.message())));
    }
    let mut document = Document::default();
    let operation =
        document.select(&tree.document(), body.get("operationName").filter(|name| !name.is_null()))?;
    document.bind(&operation, body.get("variables").filter(|variables| !variables.is_null()))?;

    let kind = match operation.operation_type() {
        Some(kind) if kind.mutation_token().is_some() => "mutation",
        Some(kind) if kind.subscription_token().is_some() => "subscription",
        _ => "query",
    };
    let roots = document.fields(operation.selection_set())?;
    if roots.len() > MAX_ROOT_FIELDS {
        return Err(format!("has more than {MAX_ROOT_FIELDS} root fields"));
    }
    let intent = |field: &cst::Field| {
        let mut intent = Intent::new(format!("{kind} {}", text(field.name())));
        let arguments = field.arguments().into_iter().flat_map(|list| list.arguments());
        intent.arguments = document.object(arguments.map(|argument| (argument.name(), argument.value())))?;
        intent.selected =
            document.fields(field.selection_set())?.iter().map(|field| text(field.name())).collect();
        if roots.iter().filter(|other| reply_key(other) == reply_key(field)).count() == 1 {
            for path in id_paths(&intent.key) {
                intent.id_paths.extend(document.reply_paths(std::slice::from_ref(field), path)?);
            }
        }
        Ok(intent)
    };
    roots.iter().map(intent).collect()
}

#[derive(Default)]
struct Document {
    fragments: HashMap<String, Option<cst::SelectionSet>>,
    /// Only those that the operation declares, each with its size.
    variables: HashMap<String, (Value, usize)>,
    expanded: Cell<usize>,
}

impl Document {
    fn select(
        &mut self,
        document: &cst::Document,
        wanted: Option<&Value>,
    ) -> Result<cst::OperationDefinition, String> {
        let mut operations = Vec::new();
        for definition in document.definitions() {
            let name = text(definition.name());
            match definition {
                cst::Definition::OperationDefinition(operation) => {
                    if wanted.is_none_or(|wanted| wanted == "" || *wanted == *name) {
                        operations.push(operation);
                    }
                }
                cst::Definition::FragmentDefinition(fragment) => {
                    if self.fragments.insert(name, fragment.selection_set()).is_some() {
                        return Err("defines a fragment twice".into());
                    }
                }
                _ => return Err("defines a schema".into()),
            }
        }
        let [operation] = operations.try_into().map_err(|_| "does not select exactly one operation")?;
        Ok(operation)
    }

    fn bind(&mut self, operation: &cst::OperationDefinition, given: Option<&Value>) -> Result<(), String> {
        let given = given
            .map(|given| given.as_object().ok_or("has `variables` that are not an object"))
            .transpose()?;
        let mut declared = HashSet::new();
        for definition in
            operation.variable_definitions().into_iter().flat_map(|list| list.variable_definitions())
        {
            let name = text(definition.variable().and_then(|variable| variable.name()));
            if !declared.insert(name.clone()) {
                return Err("declares a variable twice".into());
            }
            let value = match given.and_then(|given| given.get(&name)) {
                Some(value) => Some(value.clone()),
                None => self.value(definition.default_value().and_then(|default| default.value()))?,
            };
            self.variables.extend(value.map(|value| (name, (value.clone(), value.to_string().len()))));
        }
        Ok(())
    }

    /// The fields of these selections, through fragments. Directives are ignored: a skipped field counts.
    fn fields(&self, sets: impl IntoIterator<Item = cst::SelectionSet>) -> Result<Vec<cst::Field>, String> {
        let (mut fields, mut spread) = (Vec::new(), HashSet::new());
        let mut pending: Vec<cst::SelectionSet> = sets.into_iter().collect();
        while let Some(set) = pending.pop() {
            for selection in set.selections() {
                self.expand(SELECTION_BYTES)?;
                match selection {
                    cst::Selection::Field(field) => fields.push(field),
                    cst::Selection::InlineFragment(inline) => pending.extend(inline.selection_set()),
                    cst::Selection::FragmentSpread(used) => {
                        let name = text(used.fragment_name().and_then(|name| name.name()));
                        let fragment =
                            self.fragments.get(&name).ok_or("uses a fragment that it does not define")?;
                        pending.extend(fragment.clone().filter(|_| spread.insert(name)));
                    }
                }
            }
        }
        Ok(fields)
    }

    /// Where the reply holds the subfield at `path`. An alias must not pass off another field as it.
    fn reply_paths(&self, merged: &[cst::Field], path: &str) -> Result<Vec<Vec<String>>, String> {
        let Some(key) = merged.first().map(reply_key) else { return Ok(Vec::new()) };
        if path.is_empty() {
            return Ok(vec![vec![key]]);
        }
        let (name, rest) = path.split_once('.').unwrap_or((path, ""));
        let mut by_key: HashMap<String, Vec<cst::Field>> = HashMap::new();
        for field in self.fields(merged.iter().filter_map(cst::Field::selection_set))? {
            by_key.entry(reply_key(&field)).or_default().push(field);
        }
        let mut paths = Vec::new();
        for fields in by_key.values().filter(|fields| fields.iter().all(|field| text(field.name()) == name)) {
            paths.extend(
                self.reply_paths(fields, rest)?.into_iter().map(|below| [vec![key.clone()], below].concat()),
            );
        }
        Ok(paths)
    }

    fn object(
        &self,
        pairs: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    ) -> Result<Map<String, Value>, String> {
        let (mut object, mut seen) = (Map::new(), HashSet::new());
        for (name, value) in pairs.map(|(name, value)| (text(name), value)) {
            if !seen.insert(name.clone()) {
                return Err(format!("gives `{}` twice", brief(&name)));
            }
            object.extend(self.value(value)?.map(|value| (name, value)));
        }
        Ok(object)
    }

    /// `None` is a variable that was not given.
    fn value(&self, value: Option<cst::Value>) -> Result<Option<Value>, String> {
        let Some(value) = value else { return Ok(None) };
        let literal =
            || value.syntax().first_token().map(|token| token.text().to_owned()).unwrap_or_default();
        Ok(Some(match &value {
            cst::Value::Variable(variable) => {
                let Some((value, size)) = self.variables.get(&text(variable.name())) else { return Ok(None) };
                self.expand(*size)?;
                value.clone()
            }
            cst::Value::ListValue(list) => list
                .values()
                .map(|item| Ok(self.value(Some(item))?.unwrap_or_default()))
                .collect::<Result<_, String>>()?,
            cst::Value::ObjectValue(object) => {
                self.object(object.object_fields().map(|field| (field.name(), field.value())))?.into()
            }
            cst::Value::EnumValue(_) => literal().into(),
            cst::Value::StringValue(block) if literal().starts_with("\"\"\"") => String::from(block).into(),
            // The other literals are written as in JSON, which only lacks the raw tab.
            _ => serde_json::from_str(&literal().replace('\t', "\\t"))
                .map_err(|error| format!("has a bad literal: {error}"))?,
        }))
    }

    fn expand(&self, bytes: usize) -> Result<(), String> {
        self.expanded.set(self.expanded.get() + bytes);
        if self.expanded.get() > MAX_EXPANDED_BYTES {
            return Err("grows too large when its fragments and variables are filled in".into());
        }
        Ok(())
    }
}

fn text(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

fn reply_key(field: &cst::Field) -> String {
    text(field.alias().and_then(|alias| alias.name()).or_else(|| field.name()))
}
