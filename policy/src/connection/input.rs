//! The JSON Schema of an action's input.
//!
//! The schema may come from the control plane. Only a subset of JSON Schema is accepted, so that validating
//! an input is always fast.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value};

use super::tool_schema;
use crate::toml_reader::did_you_mean;

const KEYWORDS: &[&str] = &[
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "oneOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "default",
    "nullable",
    "minItems",
    "maxItems",
    "description",
    "title",
];
const MAX_DEPTH: usize = 8;
const MAX_SCHEMAS: usize = 256;
/// Matching can cost the compiled size of a pattern for each byte of input, so the next three limits are
/// small.
const MAX_COMPILED_PATTERN_BYTES: usize = 16 << 10;
const MAX_PATTERNS: usize = 4;
const MAX_PATTERN_BYTES: usize = 200;
const MAX_COMPILED_TOOL_PATTERN_BYTES: usize = 256 << 10;
const MAX_TOOL_BACKTRACKS: usize = 100_000;
const MAX_TOOL_INPUT_DEPTH: usize = 12;
/// At worst, each value of the schema is compared with each value of the input. This limits that product.
const MAX_TOOL_WORK: usize = 100_000_000;
/// A validation error holds a copy of the input for each alternative that failed. Above this product, no
/// detailed error is built.
const MAX_EXPLAINED_WORK: usize = 50_000;
const BYTES_PER_VALUE: usize = 64;

#[derive(Debug)]
pub(super) struct InputSchema {
    pub(super) json: Value,
    pub(super) patterns: usize,
    /// For the schema of an MCP tool, a validator that accepts only the arguments that the schema declares.
    declared: Option<Validator>,
    /// How many values the schema has once each `$ref` is expanded.
    size: usize,
    pub(super) has_alternatives: bool,
    validator: Validator,
}

impl InputSchema {
    /// Compiles an action's schema. The input is an object, and extra properties are refused by default.
    pub(super) fn new(written: Option<Value>) -> Result<Self, String> {
        let Value::Object(mut top) = written.unwrap_or_else(|| Map::new().into()) else {
            return Err("write `input` as a table that holds a JSON Schema".into());
        };
        if top.entry("type").or_insert("object".into()) != "object" {
            return Err("an action's input is an object; write `type = \"object\"`, or leave it out".into());
        }
        top.entry("additionalProperties").or_insert(false.into());
        let mut json = top.into();
        let mut count = Count::default();
        check_keywords(&mut json, 0, &mut count)?;
        let schema = Self::compile(json, count.patterns, count.alternatives > 0)?;
        schema.check_defaults().map(|()| schema)
    }

    /// Compiles a schema whose keywords have been checked.
    pub(super) fn compile(json: Value, patterns: usize, has_alternatives: bool) -> Result<Self, String> {
        let options = PatternOptions::regex()
            .size_limit(MAX_COMPILED_PATTERN_BYTES)
            .dfa_size_limit(MAX_COMPILED_PATTERN_BYTES);
        let validator = jsonschema::draft202012::options()
            .should_validate_formats(true)
            .with_pattern_options(options)
            .build(&json);
        let validator = validator.map_err(|error| match error.kind() {
            ValidationErrorKind::Format { .. } => format!(
                "a `pattern` in `input` is invalid or too large ({error}); bound a length with `maxLength`, not with {{n}}"
            ),
            _ => format!("`input` is not a valid JSON Schema: {error}"),
        })?;
        Ok(Self { size: size_of(&json), has_alternatives, json, patterns, declared: None, validator })
    }

    fn check_defaults(&self) -> Result<(), String> {
        let mut defaults = Map::new().into();
        self.add_defaults(&mut defaults);
        let misfit =
            self.validator.iter_errors(&defaults).find(|error| !error.instance_path().as_str().is_empty());
        misfit.map_or(Ok(()), |error| {
            Err(format!("a `default` does not fit its own schema: {}", explain(&error)))
        })
    }

    /// Gives each missing property at the top level its `default`. An MCP server applies its own defaults.
    pub(super) fn add_defaults(&self, input: &mut Value) {
        let Some(input) = input.as_object_mut().filter(|_| !self.is_mcp_tool()) else { return };
        for (name, schema) in self.json["properties"].as_object().into_iter().flatten() {
            if let Some(default) = schema.get("default").filter(|_| !input.contains_key(name)) {
                input.insert(name.clone(), default.clone());
            }
        }
    }

    /// Compiles an MCP tool's schema. An admin has reviewed it, so all of JSON Schema is accepted except
    /// recursion. External references are never fetched.
    pub(super) fn of_tool(json: Value) -> Result<Self, String> {
        if json["type"] != "object" {
            return Err("its input schema is not of the type `object`".into());
        }
        let unusable = |why: String| format!("its input schema cannot be used: {why:.200}");
        let extent = tool_schema::measure(&json).map_err(unusable)?;
        let build = |schema: &Value| {
            let patterns = PatternOptions::fancy_regex()
                .backtrack_limit(MAX_TOOL_BACKTRACKS)
                .size_limit(MAX_COMPILED_TOOL_PATTERN_BYTES);
            jsonschema::options()
                .with_pattern_options(patterns)
                .build(schema)
                .map_err(|error| unusable(error.to_string()))
        };
        let (validator, declared) = (build(&json)?, build(&tool_schema::declared_arguments(&json))?);
        Ok(Self {
            json,
            patterns: extent.patterns,
            declared: Some(declared),
            size: extent.values,
            has_alternatives: true,
            validator,
        })
    }

    pub(super) fn is_mcp_tool(&self) -> bool {
        self.declared.is_some()
    }

    /// Validates `input`. The error names the place and the failed rule if that is cheap to find, and never
    /// quotes a value.
    pub(super) fn check(&self, input: &Value) -> Result<(), String> {
        let work = self.size.saturating_mul(size_of(input));
        if let Some(declared) = &self.declared {
            if depth_of(input) > MAX_TOOL_INPUT_DEPTH {
                return Err(format!("its input is over {MAX_TOOL_INPUT_DEPTH} levels deep"));
            }
            if work > MAX_TOOL_WORK {
                return Err("its input is too large to check against so large a schema; send less".into());
            }
            // A tool may have arguments that it does not declare, and that nobody has approved.
            if !declared.is_valid(input) {
                return Err("its input has a property that the schema does not declare".into());
            }
        }
        if self.validator.is_valid(input) {
            return Ok(());
        }
        let missing = inside(&self.json["required"])
            .filter(|name| name.as_str().is_some_and(|name| input.get(name).is_none()));
        let missing = Vec::from_iter(missing.map(Value::to_string));
        if input.is_object() && !missing.is_empty() {
            return Err(format!("its input lacks {}", missing.join(", ")));
        }
        let is_cheap = !self.has_alternatives || work <= MAX_EXPLAINED_WORK;
        let error = is_cheap.then(|| self.validator.validate(input).err()).flatten();
        Err(error
            .map_or("its input does not fit its schema".into(), |error| format!("{:.400}", explain(&error))))
    }

    pub(super) fn property(&self, name: &str) -> Option<&Value> {
        self.json["properties"].get(name)
    }

    pub(super) fn properties(&self) -> impl Iterator<Item = &String> {
        self.json["properties"].as_object().into_iter().flat_map(Map::keys)
    }

    pub(super) fn requires(&self, name: &str) -> bool {
        self.json["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
    }

    pub(super) fn is_open(&self) -> bool {
        self.json["additionalProperties"] != false
    }
}

#[derive(Default)]
struct Count {
    schemas: usize,
    patterns: usize,
    alternatives: usize,
}

fn explain(error: &ValidationError<'_>) -> String {
    let place = match error.instance_path().as_str().strip_prefix('/') {
        Some(pointer) => format!("`{:.100}`", pointer.replace('/', ".")),
        None => "its input".into(),
    };
    match error.kind() {
        ValidationErrorKind::Required { property } => format!("{place} lacks {property}"),
        ValidationErrorKind::Enum { options } => format!("{place} must be one of {options}"),
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            format!(
                "{place} has the property {:?}, which its schema does not declare",
                format!("{:.64}", unexpected.first().map_or("", String::as_str))
            )
        }
        _ => error.masked_with(place).to_string(),
    }
}

/// OpenAPI 3.0 writes `nullable`. It is also the only way to add null to an `enum` in TOML.
fn apply_nullable(schema: &mut Map<String, Value>) {
    if schema.remove("nullable").is_none_or(|nullable| nullable != true) {
        return;
    }
    for (keyword, null) in [("type", Value::from("null")), ("enum", Value::Null)] {
        let Some(listed) = schema.get_mut(keyword) else { continue };
        let mut all = listed.as_array().cloned().unwrap_or_else(|| vec![listed.clone()]);
        all.extend((!all.contains(&null)).then_some(null));
        *listed = all.into();
    }
}

pub(super) fn inside(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

fn depth_of(value: &Value) -> usize {
    inside(value).map(|inner| depth_of(inner) + 1).max().unwrap_or(0)
}

/// Counts the JSON values in `value`. A long string counts as several values.
fn size_of(value: &Value) -> usize {
    let keys = value.as_object().into_iter().flat_map(Map::keys).map(String::len);
    let text = keys.chain(value.as_str().map(str::len)).sum::<usize>();
    1 + text / BYTES_PER_VALUE + inside(value).map(size_of).sum::<usize>()
}

fn check_pattern(pattern: &str, count: &mut Count) -> Result<(), String> {
    count.patterns += 1;
    // Folding the case of a large class takes long, and flags are no part of JSON Schema's patterns.
    let has_flags = pattern.replace("(?:", "").contains("(?");
    if count.patterns > MAX_PATTERNS || pattern.len() > MAX_PATTERN_BYTES || has_flags {
        return Err(format!(
            "`input` may have {MAX_PATTERNS} patterns of up to {MAX_PATTERN_BYTES} bytes, with no flags or look-around; simplify it"
        ));
    }
    Ok(())
}

/// Refuses unknown keywords. The validator would ignore them, so a mistyped keyword would restrict nothing.
fn check_keywords(schema: &mut Value, depth: usize, count: &mut Count) -> Result<(), String> {
    count.schemas += 1;
    if depth > MAX_DEPTH || count.schemas > MAX_SCHEMAS {
        return Err(format!(
            "`input` may be {MAX_DEPTH} levels deep, with {MAX_SCHEMAS} schemas in all; simplify it"
        ));
    }
    schema.as_object_mut().into_iter().for_each(apply_nullable);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        count.alternatives += usize::from(keyword.ends_with("Of"));
        let inner: Vec<_> = match (keyword.as_str(), value) {
            ("properties", Value::Object(schemas)) => schemas.values_mut().collect(),
            ("anyOf" | "oneOf", Value::Array(schemas)) => schemas.iter_mut().collect(),
            ("items" | "additionalProperties", value) => vec![value],
            // Checking this format would compile an expression that the caller chose.
            ("format", Value::String(format)) if format == "regex" => {
                return Err("the `format` \"regex\" cannot be checked; remove it".into());
            }
            ("pattern", Value::String(pattern)) => check_pattern(pattern, count).map(|()| Vec::new())?,
            (known, _) if KEYWORDS.contains(&known) => Vec::new(),
            _ => {
                let choice = did_you_mean(keyword, KEYWORDS.iter().copied());
                return Err(format!("`{keyword}` cannot be used in `input`; {choice}"));
            }
        };
        inner.into_iter().try_for_each(|inner| check_keywords(inner, depth + 1, count))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(mut schema: Value) -> Result<InputSchema, String> {
        schema["type"] = "object".into();
        InputSchema::of_tool(schema)
    }

    /// Builds a schema whose argument `a` has 2^`levels` alternatives.
    fn doubling(levels: usize) -> Value {
        let to = |level: usize| json!({ "$ref": format!("#/$defs/{level}") });
        let mut all: Map<_, _> =
            (0..levels).map(|n| (n.to_string(), json!({ "anyOf": [to(n + 1), to(n + 1)] }))).collect();
        all.insert(levels.to_string(), json!({ "type": "null" }));
        json!({ "properties": { "a": to(0) }, "$defs": all })
    }

    #[test]
    fn a_schema_whose_cost_has_no_bound_is_refused() {
        for (schema, expected) in [
            (json!({ "properties": { "a": { "$ref": "#" } } }), "refers to itself"),
            (
                json!({ "$defs": { "a b": { "items": { "$ref": "#/$defs/c" } }, "c": { "not": { "$ref": "#/$defs/a%20b" } } } }),
                "refers to itself",
            ),
            (json!({ "$dynamicAnchor": "a", "items": { "$dynamicRef": "#a" } }), "refers to itself"),
            (json!({ "$anchor": "a", "items": { "$ref": "#a" } }), "not a pointer"),
            (json!({ "items": { "$ref": "https://json-schema.org/draft/2020-12/schema" } }), "not a pointer"),
            (json!({ "not": false, "items": { "$id": "urn:a", "not": { "$ref": "#/not" } } }), "`$id`"),
            (doubling(40), "written out"),
        ] {
            assert!(tool(schema.clone()).unwrap_err().contains(expected), "{schema}");
        }
    }

    #[test]
    fn a_costly_error_is_not_built_and_a_costly_check_is_not_begun() {
        let schema = tool(doubling(9)).unwrap();
        assert_eq!(schema.check(&json!({ "a": null })), Ok(()));
        assert!(schema.check(&json!({ "a": 1 })).unwrap_err().starts_with("`a` is not valid under any"));
        assert!(schema.check(&json!({ "a": "a".repeat(100_000) })).unwrap_err().ends_with("its schema"));
        assert!(schema.check(&json!({ "a": vec![0; 100_000] })).unwrap_err().contains("too large"));
    }

    #[test]
    fn only_declared_arguments_pass_however_they_are_declared() {
        let a = json!({ "properties": { "a": {} } });
        for (schema, is_open) in [
            (
                json!({ "properties": { "a": {}, "b": {} }, "anyOf": [{ "required": ["a"] }, { "required": ["b"] }] }),
                false,
            ),
            (json!({ "allOf": [{ "oneOf": [a] }] }), false),
            (
                json!({ "$ref": "#/$defs/a", "$defs": { "a": a, "unused": { "properties": { "admin": {} } } } }),
                false,
            ),
            (json!({ "patternProperties": { "^a$": {} } }), false),
            (json!({ "properties": { "a": { "additionalProperties": true } } }), false),
            (json!({ "additionalProperties": true }), true),
            (json!({ "allOf": [{ "additionalProperties": {} }] }), true),
        ] {
            let schema = tool(schema).unwrap();
            assert_eq!(schema.check(&json!({ "a": 1 })), Ok(()), "{schema:?}");
            assert_eq!(schema.check(&json!({ "a": 1, "admin": true })).is_ok(), is_open, "{schema:?}");
        }
    }
}
