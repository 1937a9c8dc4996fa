//! The policy as its file says it.

use std::collections::BTreeMap;

use toml::Value;

use crate::Policy;

impl Policy {
    /// With plain line ends and no byte order mark.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Each value by its dotted key. Layout, comments and the order of tests make no difference.
    pub fn written_values(&self) -> BTreeMap<String, String> {
        let mut file: toml::Table = self.source.parse().unwrap_or_default();
        file.remove("tests");
        let test = |test: &crate::Test| (format!("tests.{:?}", test.name), test.expect.to_string());
        let mut values = self.tests.iter().map(test).collect();
        file.into_iter().for_each(|(key, value)| flatten(key, value, &mut values));
        values
    }
}

fn flatten(path: String, value: Value, values: &mut BTreeMap<String, String>) {
    match value {
        Value::Table(table) => {
            table.into_iter().for_each(|(key, value)| flatten(format!("{path}.{key}"), value, values))
        }
        value => drop(values.insert(path, value.to_string())),
    }
}
