//! Measures an MCP tool's schema with each `$ref` expanded, and finds the arguments that it declares.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::input::inside;

const MAX_VALUES: usize = 20_000;
const MAX_DEPTH: usize = 128;

/// The cost of checking against a schema.
#[derive(Default)]
pub(super) struct SchemaSize {
    pub(super) values: usize,
    pub(super) patterns: usize,
}

struct Walk<'s> {
    root: &'s Value,
    /// The values from the root down to the current one.
    path: Vec<&'s Value>,
    extent: SchemaSize,
    /// The keywords that change what a `$ref` beneath them means.
    rebasing: &'static [&'static str],
    is_rebased: bool,
    has_references: bool,
}

/// Measures a schema. Every JSON value is visited, not only subschemas, so no keyword of any draft hides a
/// `$ref`.
pub(super) fn measure(root: &Value) -> Result<SchemaSize, String> {
    let rebasing: &[_] = if root.to_string().contains("draft-04") { &["$id", "id"] } else { &["$id"] };
    let extent = SchemaSize::default();
    let mut walk =
        Walk { root, path: Vec::new(), extent, rebasing, is_rebased: false, has_references: false };
    walk.visit(root, 1)?;
    if walk.is_rebased && walk.has_references {
        return Err("it has both a `$ref` and an `$id` below its top level".into());
    }
    Ok(walk.extent)
}

impl<'s> Walk<'s> {
    fn visit(&mut self, value: &'s Value, mut times: usize) -> Result<(), String> {
        let is_dynamic = value["$dynamicRef"].is_string() || value["$recursiveRef"].is_string();
        if is_dynamic || self.path.iter().any(|outer| std::ptr::eq(*outer, value)) {
            return Err("it refers to itself, so checking even a short input might never finish".into());
        }
        self.extent.values += times;
        if self.extent.values > MAX_VALUES || self.path.len() > MAX_DEPTH {
            return Err(format!(
                "with each `$ref` written out, it is over {MAX_VALUES} values or {MAX_DEPTH} levels"
            ));
        }
        self.extent.patterns +=
            usize::from(value["pattern"].is_string()) + inside(&value["patternProperties"]).count();
        self.is_rebased |= !self.path.is_empty() && self.rebasing.iter().any(|key| value[key].is_string());
        // These keywords make the validator evaluate their sibling keywords a second time.
        if value.get("unevaluatedProperties").or(value.get("unevaluatedItems")).is_some() {
            times *= 2;
        }
        let target = referred(self.root, value)?;
        self.has_references |= target.is_some();
        self.path.push(value);
        inside(value).chain(target).try_for_each(|inner| self.visit(inner, times))?;
        self.path.pop();
        Ok(())
    }
}

fn referred<'s>(root: &'s Value, schema: &Value) -> Result<Option<&'s Value>, String> {
    let follow = |reference: &str| {
        // Validators disagree on whether an encoded slash separates two keys, so it is refused.
        let pointer =
            reference.strip_prefix('#').filter(|pointer| !pointer.to_lowercase().contains("%2f"))?;
        root.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)
    };
    let unknown = || "a `$ref` is not a pointer to a part of it, such as #/$defs/name".into();
    schema["$ref"].as_str().map(|reference| follow(reference).ok_or_else(unknown)).transpose()
}

/// Returns a schema that accepts only the arguments that `root` declares. `root` must have passed
/// [`measure`].
pub(super) fn declared_arguments(root: &Value) -> Value {
    let (mut names, mut patterns, mut is_open) = (Map::new(), Map::new(), false);
    let keys = |object: &Value| Vec::from_iter(object.as_object().into_iter().flat_map(Map::keys).cloned());
    let mut schemas = vec![root];
    while let Some(schema) = schemas.pop() {
        let required = inside(&schema["required"]).filter_map(Value::as_str).map(str::to_owned);
        names.extend(keys(&schema["properties"]).into_iter().chain(required).map(|name| (name, true.into())));
        patterns.extend(keys(&schema["patternProperties"]).into_iter().map(|pattern| (pattern, true.into())));
        is_open |= ["additionalProperties", "unevaluatedProperties"]
            .iter()
            .any(|key| schema.get(key).is_some_and(|rest| rest != false));
        schemas.extend(
            ["allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"]
                .iter()
                .flat_map(|key| inside(&schema[key])),
        );
        schemas.extend(["then", "else"].iter().filter_map(|key| schema.get(key)));
        schemas.extend(referred(root, schema).ok().flatten());
    }
    json!({ "properties": names, "patternProperties": patterns, "additionalProperties": is_open })
}
