//! The policy file's JSON Schema, for editors. It comes from the types that read the file.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use crate::settings::{DetectionTable, File, Period};
use crate::{Credential, Detection, Response};

/// It knows keys and shapes. Only [`Policy::parse`](crate::Policy::parse) knows whether they make sense.
pub fn json_schema() -> Schema {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null));
    let mut schema = settings.into_generator().into_root_schema_for::<File>();
    schema.insert("title".into(), "Keyleash policy".into());
    schema.insert("required".into(), ["version"].into());
    schema
}

/// A credential of any type, with no key required: a preset may give the rest, and the type.
pub(crate) fn credential(generator: &mut SchemaGenerator) -> Schema {
    let mut types = Credential::json_schema(generator).remove("oneOf").unwrap_or_default();
    for keys in types.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        keys.remove("required");
    }
    json_schema!({ "anyOf": types })
}

/// Its names are the built-in budgets and the file's own sums.
pub(crate) fn budget(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "additionalProperties": { "type": ["integer", "string"], "minimum": 0 } })
}

pub(crate) fn detections(generator: &mut SchemaGenerator) -> Schema {
    let (action, table) =
        (generator.subschema_for::<Response>(), generator.subschema_for::<DetectionTable>());
    let setting = json_schema!({ "anyOf": [action, table] });
    let mut keys = BTreeMap::from(Detection::ALL.map(|detection| (detection.to_string(), setting.clone())));
    keys.insert("quiet".into(), generator.subschema_for::<Period>());
    keys.insert("notify".into(), generator.subschema_for::<Vec<String>>());
    keys.insert("owners".into(), generator.subschema_for::<BTreeMap<String, Vec<String>>>());
    json_schema!({ "type": "object", "properties": keys, "additionalProperties": false })
}

/// For a type that reads either a string or the table `T`.
pub(crate) fn text_or<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
}

/// TOML has no null, so an editor must not offer it.
fn without_null(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice.get("type").is_none_or(|name| name != "null"));
    }
}

/// Gives types that are read by hand the schema that `$make` returns.
macro_rules! read_as {
    ($name:ty, $make:expr) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $make(generator)
            }
        }
    };
}

pub(crate) use read_as;
