//! The JSON Schema of an action's input. It may come from the platform, so only a part of the language
//! is taken, in which checking a value always ends soon.

use std::fmt;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value};

use crate::reading::did_you_mean;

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
    "minItems",
    "maxItems",
    "description",
    "title",
];
const DEEPEST: usize = 8;
const MOST_SCHEMAS: usize = 256;
/// Matching can cost a pattern's compiled size for each byte of the input, so all three are small.
const PATTERN_BYTES: usize = 16 << 10;
const MOST_PATTERNS: usize = 4;
const LONGEST_PATTERN: usize = 200;
const TOOL_PATTERN_BYTES: usize = 256 << 10;
const TOOL_BACKTRACKS: usize = 100_000;
const DEEPEST_TOOL_INPUT: usize = 12;
const SAYS_WHAT_ELSE: [&str; 7] =
    ["additionalProperties", "unevaluatedProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"];

pub(super) struct InputSchema {
    pub(super) json: Value,
    pub(super) patterns: usize,
    /// It is an MCP server's, in the whole of the language.
    pub(super) is_foreign: bool,
    validator: Validator,
}

impl InputSchema {
    /// The input is an object, and closed unless the schema says otherwise.
    pub(super) fn new(written: Option<Value>) -> Result<Self, String> {
        let Value::Object(mut top) = written.unwrap_or_else(|| Map::new().into()) else {
            return Err("write `input` as a table that holds a JSON Schema".into());
        };
        if top.entry("type").or_insert("object".into()) != "object" {
            return Err("an action's input is an object; write `type = \"object\"`, or leave it out".into());
        }
        top.entry("additionalProperties").or_insert(false.into());
        let json = top.into();
        let mut count = Count::default();
        check_keywords(&json, 0, &mut count)?;
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
        let validator = jsonschema::draft202012::options().with_pattern_options(patterns).build(&json);
        let validator = validator.map_err(|error| match error.kind() {
            ValidationErrorKind::Format { .. } => format!(
                "a `pattern` in `input` is invalid or too large ({error}); bound a length with `maxLength`, not with {{n}}"
            ),
            _ => format!("`input` is not a valid JSON Schema: {error}"),
        })?;
        Ok(Self { json, patterns: count.patterns, is_foreign: false, validator })
    }

    /// An admin has read it, so all of JSON Schema is taken. Nothing that it refers to is fetched.
    pub(super) fn of_tool(json: Value) -> Result<Self, String> {
        if json["type"] != "object" {
            return Err("its input schema is not of the type `object`".into());
        }
        let patterns =
            PatternOptions::fancy_regex().backtrack_limit(TOOL_BACKTRACKS).size_limit(TOOL_PATTERN_BYTES);
        let validator = jsonschema::options().with_pattern_options(patterns).build(&json);
        let validator = validator
            .map_err(|error| format!("its input schema cannot be used: {:.200}", error.to_string()))?;
        Ok(Self { patterns: count_patterns(&json), json, is_foreign: true, validator })
    }

    /// A tool may have arguments that it does not declare, and that nobody has approved.
    fn check_foreign(&self, input: &Value) -> Result<(), String> {
        let says_what_else = SAYS_WHAT_ELSE.iter().any(|keyword| self.json.get(keyword).is_some());
        if !says_what_else
            && input.as_object().into_iter().flatten().any(|(name, _)| self.property(name).is_none())
        {
            return Err("its input has a property that the schema does not declare".into());
        }
        // With a schema that refers to itself, the work can double at each level.
        (depth_of(input) <= DEEPEST_TOOL_INPUT)
            .then_some(())
            .ok_or_else(|| format!("its input is over {DEEPEST_TOOL_INPUT} levels deep"))
    }

    /// The error names the rule that failed, and nothing of the input.
    pub(super) fn check(&self, input: &Value) -> Result<(), String> {
        if self.is_foreign {
            self.check_foreign(input)?;
        }
        self.validator.validate(input).map_err(|error| match error.kind() {
            ValidationErrorKind::Required { property } => format!("its input lacks {property}"),
            _ => format!("its input does not fit {}", error.schema_path()),
        })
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
}

fn inside(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

fn depth_of(value: &Value) -> usize {
    inside(value).map(|inner| depth_of(inner) + 1).max().unwrap_or(0)
}

fn count_patterns(schema: &Value) -> usize {
    usize::from(schema["pattern"].is_string()) + inside(schema).map(count_patterns).sum::<usize>()
}

fn check_pattern(pattern: &str, count: &mut Count) -> Result<(), String> {
    count.patterns += 1;
    // Folding the case of a large class takes long, and flags are no part of JSON Schema's patterns.
    let has_flags = pattern.replace("(?:", "").contains("(?");
    if count.patterns > MOST_PATTERNS || pattern.len() > LONGEST_PATTERN || has_flags {
        return Err(format!(
            "`input` may have {MOST_PATTERNS} patterns of up to {LONGEST_PATTERN} bytes, with no flags or look-around; simplify it"
        ));
    }
    Ok(())
}

/// A validator passes over a keyword that it does not know, so a slip of the pen would restrict nothing.
fn check_keywords(schema: &Value, depth: usize, count: &mut Count) -> Result<(), String> {
    count.schemas += 1;
    if depth > DEEPEST || count.schemas > MOST_SCHEMAS {
        return Err(format!(
            "`input` may be {DEEPEST} levels deep, with {MOST_SCHEMAS} schemas in all; simplify it"
        ));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let inner: Vec<_> = match (keyword.as_str(), value) {
            ("properties", Value::Object(schemas)) => schemas.values().collect(),
            ("anyOf" | "oneOf", Value::Array(schemas)) => schemas.iter().collect(),
            ("items" | "additionalProperties", _) => vec![value],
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

impl PartialEq for InputSchema {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Eq for InputSchema {}

impl fmt::Debug for InputSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}
