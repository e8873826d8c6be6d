//! A JSON parser that detects ambiguous keys at any depth. A key is ambiguous if two parsers could disagree
//! on its value.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// serde_json treats an object that begins with this key specially: it parses the key's string value as JSON.
/// A second parse would therefore find a value that no check has seen.
pub(crate) const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

pub(crate) struct Parsed {
    pub(crate) value: Value,
    pub(crate) is_ambiguous: bool,
}

impl Parsed {
    pub(crate) fn into_typed<T: DeserializeOwned>(self) -> Option<T> {
        if self.is_ambiguous { None } else { serde_json::from_value(self.value).ok() }
    }
}

/// Parses JSON. Returns `None` if the JSON is invalid, or if any object repeats a key or has the key that
/// serde_json reserves.
pub fn parse_unambiguous(json: &[u8]) -> Option<Value> {
    parse(json).filter(|parsed| !parsed.is_ambiguous).map(|parsed| parsed.value)
}

pub(crate) fn parse(json: &[u8]) -> Option<Parsed> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let parsed = deserialize(&mut reader).ok()?;
    reader.end().ok().map(|()| parsed)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Parsed, D::Error> {
    let is_ambiguous = Cell::new(false);
    let value = AmbiguityDetector(&is_ambiguous).deserialize(deserializer)?;
    Ok(Parsed { value, is_ambiguous: is_ambiguous.get() })
}

/// Selected members of an object, in order. Their values are kept as raw JSON.
pub(crate) struct Members<'a> {
    wanted: &'a [&'a str],
    found: Vec<(String, &'a RawValue)>,
}

/// Extracts the `wanted` members of an object. Other members are skipped, whatever they contain.
pub(crate) fn members<'a>(json: &'a [u8], wanted: &'a [&'a str]) -> Option<Members<'a>> {
    serde_json::Deserializer::from_slice(json).deserialize_map(Members { wanted, found: Vec::new() }).ok()
}

impl Members<'_> {
    /// The key's value as raw JSON. If the key is repeated with different values, the values are joined with
    /// commas.
    pub(crate) fn written(&self, key: &str) -> Option<String> {
        let mut values: Vec<_> =
            self.found.iter().filter(|(name, _)| name == key).map(|(_, value)| value.get()).collect();
        values.dedup();
        (!values.is_empty()).then(|| values.join(","))
    }

    pub(crate) fn only<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(&self.written(key)?).ok()
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some(key) = access.next_key::<String>()? {
            if self.wanted.contains(&key.as_str()) {
                self.found.push((key, access.next_value()?));
            } else {
                access.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[derive(Clone, Copy)]
struct AmbiguityDetector<'a>(&'a Cell<bool>);

impl<'de> DeserializeSeed<'de> for AmbiguityDetector<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for AmbiguityDetector<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = access.next_value_seed(self)?;
            if key == RAW_VALUE_KEY || object.insert(key, value).is_some() {
                self.0.set(true);
            }
        }
        Ok(object.into())
    }
}
