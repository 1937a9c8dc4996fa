//! Reads JSON and forms, refusing what two parsers could read differently.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::denial::brief;

const MAX_DEPTH: usize = 64;
/// A value of two bytes takes many times that once it is parsed.
const MAX_VALUES: usize = 1_000_000;

/// A parsed query or body.
#[derive(Debug, Clone)]
pub(crate) struct Fields {
    pub value: Value,
    /// Folded keys that one object holds in several spellings. Some parsers ignore case.
    pub clashes: BTreeSet<String>,
}

impl Fields {
    pub fn empty() -> Self {
        Self { value: Value::Object(Map::new()), clashes: BTreeSet::new() }
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        let (clashes, values) = (RefCell::default(), Cell::new(0));
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let value = Strict { depth: 0, clashes: &clashes, values: &values }.deserialize(&mut reader);
        let value = value.and_then(|value| reader.end().map(|()| value));
        Ok(Self {
            value: value.map_err(|error| format!("is not clear JSON: {error}"))?,
            clashes: clashes.into_inner(),
        })
    }

    /// Values are strings. Only a key that ends in `[]` may repeat, and its value is a list.
    pub fn from_form(bytes: &[u8]) -> Result<Self, String> {
        if bytes
            .split(|&byte| byte == b'&')
            .any(|pair| pair.iter().skip_while(|&&byte| byte != b';').any(|&byte| byte == b'='))
        {
            return Err("holds a `;` that some servers take for `&`".into());
        }
        if memchr::memchr_iter(b'&', bytes).count() >= MAX_VALUES {
            return Err(too_many());
        }
        let mut fields = Map::new();
        for (key, value) in form_urlencoded::parse(bytes) {
            if key.contains("[]") {
                if let Value::Array(items) = fields.entry(key).or_insert_with(|| Value::Array(Vec::new())) {
                    items.push(value.into());
                }
            } else if fields.insert(key.to_string(), value.into()).is_some() {
                return Err(repeats(&key));
            }
        }
        // `amount[0]` replaces `amount` in the frameworks that nest forms.
        if let Some((stem, _)) =
            fields.keys().filter_map(|key| key.split_once('[')).find(|(stem, _)| fields.contains_key(*stem))
        {
            return Err(repeats(stem));
        }
        Ok(Self { clashes: clashes(&fields), value: Value::Object(fields) })
    }

    /// Top-level keys, without a form's brackets.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.value.as_object().into_iter().flat_map(Map::keys);
        keys.map(|key| key.split('[').next().unwrap_or(key))
    }
}

pub(crate) fn fold(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

fn too_many() -> String {
    format!("holds more than {MAX_VALUES} values")
}

fn repeats(key: &str) -> String {
    format!("repeats the key `{}`", brief(key))
}

fn clashes(fields: &Map<String, Value>) -> BTreeSet<String> {
    if fields.keys().all(|key| key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())) {
        return BTreeSet::new();
    }
    let mut seen = HashSet::new();
    fields.keys().filter_map(|key| seen.replace(fold(key))).collect()
}

#[derive(Clone, Copy)]
struct Strict<'c> {
    depth: usize,
    clashes: &'c RefCell<BTreeSet<String>>,
    values: &'c Cell<usize>,
}

impl Strict<'_> {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        self.values.set(self.values.get() + 1);
        if self.values.get() > MAX_VALUES {
            return Err(D::Error::custom(format!("it {}", too_many())));
        }
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        std::iter::from_fn(|| access.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(A::Error::custom(format!("it {}", repeats(&key))));
            }
            fields.insert(key, access.next_value_seed(inner)?);
        }
        self.clashes.borrow_mut().extend(clashes(&fields));
        Ok(Value::Object(fields))
    }
}
