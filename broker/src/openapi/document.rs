//! The OpenAPI 3.1 document.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Output, Route};
use crate::refusal::Refusal;

#[derive(Serialize, JsonSchema)]
pub struct Document {
    openapi: &'static str,
    info: Value,
    paths: BTreeMap<String, BTreeMap<&'static str, Value>>,
    components: Value,
}

pub struct Operation<'a> {
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    body: Option<Value>,
    responses: Map<String, Value>,
    security: Vec<&'static str>,
}

/// A field with a default is optional in a request, and always there in a reply.
struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

impl Document {
    pub(super) fn new(title: &str, description: &str, routes: &[Route]) -> Self {
        let settings = SchemaSettings::draft2020_12();
        let mut schemas = Schemas {
            requests: settings.clone().with(|settings| settings.inline_subschemas = true).into_generator(),
            replies: settings
                .for_serialize()
                .with(|settings| settings.definitions_path = "/components/schemas".into())
                .into_generator(),
        };
        let mut paths: BTreeMap<String, BTreeMap<_, _>> = BTreeMap::new();
        for route in routes {
            paths
                .entry(route.path.clone())
                .or_default()
                .insert(route.method, Operation::of(route, &mut schemas));
        }
        let bearer = |description| json!({ "type": "http", "scheme": "bearer", "description": description });
        let schemes = json!({
            "token": bearer("An agent's token."),
            "user": bearer("A user's key."),
            "client": { "type": "http", "scheme": "basic", "description": "An agent's name and client secret." },
        });
        Self {
            openapi: "3.1.0",
            info: json!({ "title": title, "description": description, "version": env!("CARGO_PKG_VERSION") }),
            components: json!({ "schemas": schemas.replies.take_definitions(true), "securitySchemes": schemes }),
            paths,
        }
    }
}

impl Operation<'_> {
    fn of(route: &Route, schemas: &mut Schemas) -> Value {
        let names = route.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let schema = json!({ "type": "string", "minLength": 1 });
        let parameters =
            names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": schema }));
        let mut operation = Operation {
            schemas,
            parameters: parameters.collect(),
            body: None,
            responses: Map::new(),
            security: Vec::new(),
        };
        // The router itself refuses a malformed request, whatever the handler returns.
        Refusal::describe(&mut operation);
        route.describe.iter().for_each(|describe| describe(&mut operation));

        let Operation { parameters, body, responses, security, .. } = operation;
        let words = route.path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let scheme = |name: &str| if name.is_empty() { json!({}) } else { json!({ name: [] }) };
        let fields: [(&str, Value); 5] = [
            ("operationId", [route.method].into_iter().chain(words).collect::<Vec<_>>().join("_").into()),
            ("summary", route.summary.into()),
            ("parameters", parameters.into()),
            ("responses", responses.into()),
            ("security", security.into_iter().map(scheme).collect()),
        ];
        fields.into_iter().chain(body.map(|body| ("requestBody", body))).collect()
    }

    /// Any one of these schemes will do. An empty name is no credential.
    pub fn security(&mut self, schemes: &[&'static str]) {
        self.security.extend(schemes);
    }

    pub fn query<T: JsonSchema>(&mut self) {
        let object = T::json_schema(&mut self.schemas.requests);
        let required = object.get("required").and_then(Value::as_array);
        for (name, schema) in object.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let required = required.is_some_and(|names| names.iter().any(|required| required == name));
            self.parameters
                .push(json!({ "name": name, "in": "query", "required": required, "schema": schema }));
        }
    }

    pub fn body<T: JsonSchema>(&mut self, media_type: &str, required: bool) {
        let schema = self.schemas.requests.subschema_for::<T>();
        self.body = Some(json!({ "required": required, "content": { media_type: { "schema": schema } } }));
    }

    pub fn reply<T: JsonSchema>(&mut self, status: &str, media_type: &str) {
        let schema = self.schemas.replies.subschema_for::<T>();
        let content = self.status(status).map(|reply| reply.entry("content").or_insert_with(|| json!({})));
        if let Some(Value::Object(content)) = content {
            content.insert(media_type.to_owned(), json!({ "schema": schema }));
        }
    }

    pub fn status(&mut self, status: &str) -> Option<&mut Map<String, Value>> {
        let description = if status.starts_with('2') { "Done." } else { "Refused." };
        self.responses.entry(status).or_insert_with(|| json!({ "description": description })).as_object_mut()
    }
}
