//! Reduces a document's schemas to the part of JSON Schema that an action may use.
//!
//! The result may accept more than the original, and never accepts less. The target still validates each request.

use serde_json::{Map, Value, json};

use crate::Document;
use crate::document::items;
use crate::names::{is_property, shorten};

const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
const BOUNDS: [&str; 8] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];
const MAX_DESCRIPTION_CHARS: usize = 200;
const MAX_CHOICES: usize = 256;
/// This many schemas may be merged by `allOf`, which also ends a loop.
const MAX_MERGED: usize = 64;

pub(crate) enum Stop {
    /// The operation's schemas are too many at this depth.
    TooLarge,
    Unusable(String),
}

impl From<String> for Stop {
    fn from(reason: String) -> Self {
        Self::Unusable(reason)
    }
}

/// A schema and the schemas that its `allOf` adds.
pub(crate) struct Merged<'d>(Vec<&'d Value>);

impl<'d> Merged<'d> {
    pub(crate) fn of(schema: &'d Value, document: &'d Document) -> Result<Self, String> {
        let (mut parts, mut next) = (vec![schema], 0);
        while let Some(&part) = parts.get(next).filter(|_| next < MAX_MERGED) {
            let referenced = part.get("$ref").map(|_| document.resolve(part)).transpose()?;
            // Two schemas may extend the same base, whose properties must count only once.
            parts.extend(referenced.filter(|new| !parts.iter().any(|known| std::ptr::eq(*known, *new))));
            parts.extend(items(&part["allOf"]).take(MAX_MERGED));
            next += 1;
        }
        parts.truncate(MAX_MERGED);
        Ok(Self(parts))
    }

    pub(crate) fn get(&self, keyword: &str) -> &'d Value {
        self.0.iter().find_map(|part| part.get(keyword)).unwrap_or_default()
    }

    pub(crate) fn properties(&self) -> impl Iterator<Item = (&'d String, &'d Value)> {
        self.0.iter().filter_map(|part| part["properties"].as_object()).flatten()
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        self.0.iter().any(|part| items(&part["required"]).any(|required| required == name))
    }

    pub(crate) fn alternatives(&self) -> impl Iterator<Item = &'d Value> + use<'d> {
        items(self.get("oneOf")).chain(items(self.get("anyOf")))
    }

    /// Whether the schema has alternatives, and each of them is an object.
    fn is_choice_of_objects(&self, document: &'d Document) -> bool {
        let count = self.alternatives().take(MAX_MERGED + 1).count();
        let is_object = |one| Self::of(one, document).is_ok_and(|one| one.types() == ["object"]);
        (1..=MAX_MERGED).contains(&count) && self.alternatives().all(is_object)
    }

    fn is_nullable(&self) -> bool {
        self.get("nullable") == true || self.get("x-nullable") == true
    }

    pub(crate) fn is_file(&self) -> bool {
        self.get("type") == "file"
            || self.get("format") == "binary"
            || self.get("contentMediaType").is_string() && self.get("contentEncoding").is_null()
    }

    /// The types that the schema states or implies. An empty list stands for any type.
    pub(crate) fn types(&self) -> Vec<&'static str> {
        let written = self.get("type");
        let mut types = Vec::from_iter(TYPES.into_iter().filter(|kind| names_type(written, kind)));
        if self.get("format") == "int-or-string" || self.get("x-kubernetes-int-or-string") == true {
            types = vec!["string", "integer"];
        } else if types.is_empty() && self.alternatives().next().is_none() {
            types.extend(
                self.properties()
                    .next()
                    .map(|_| "object")
                    .or(self.get("items").is_object().then_some("array")),
            );
        }
        types.extend((self.is_nullable() && !types.is_empty() && !types.contains(&"null")).then_some("null"));
        types
    }
}

/// Converts the schemas of one operation, within one budget.
pub(crate) struct Converter<'d> {
    pub(crate) document: &'d Document,
    pub(crate) schemas_left: usize,
}

impl<'d> Converter<'d> {
    /// Describes `levels` levels of objects and lists below the schema. Anything deeper is accepted as it is.
    pub(crate) fn convert(&mut self, schema: &'d Value, levels: usize) -> Result<Map<String, Value>, Stop> {
        self.schemas_left = self.schemas_left.checked_sub(1).ok_or(Stop::TooLarge)?;
        let merged = Merged::of(schema, self.document)?;
        let (types, mut converted) = (merged.types(), plain_keywords(&merged));
        if types.contains(&"array") {
            // Some model APIs refuse a list whose items have no schema.
            let item = match levels.checked_sub(1) {
                Some(levels) => self.convert(merged.get("items"), levels)?,
                None => {
                    self.schemas_left = self.schemas_left.checked_sub(1).ok_or(Stop::TooLarge)?;
                    let item = Merged::of(merged.get("items"), self.document)?;
                    if item.types().contains(&"array") { Map::new() } else { plain_keywords(&item) }
                }
            };
            converted.insert("items".into(), item.into());
        }
        let Some(levels) = levels.checked_sub(1) else {
            // The alternatives are too deep to describe, but their type decides whether a query can hold them.
            if types.is_empty() && merged.is_choice_of_objects(self.document) {
                let kind = if merged.is_nullable() { json!(["object", "null"]) } else { json!("object") };
                converted.insert("type".into(), kind);
            }
            return Ok(converted);
        };
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, property) in merged.properties().filter(|(name, _)| is_property(name)) {
            if !properties.contains_key(name) && !self.is_read_only(property)? {
                properties.insert(name.clone(), self.convert(property, levels)?.into());
                required.extend(merged.requires(name).then_some(name));
            }
        }
        converted.extend((!required.is_empty()).then(|| ("required".into(), json!(required))));
        converted.extend((!properties.is_empty()).then(|| ("properties".into(), properties.into())));
        // Reduced alternatives may overlap, so `oneOf` becomes `anyOf`.
        let mut alternatives = merged
            .alternatives()
            .map(|one| self.convert(one, levels).map(Value::from))
            .collect::<Result<Vec<_>, _>>()?;
        if !alternatives.is_empty() && alternatives.iter().all(|one| one.get("type").is_some()) {
            alternatives.extend((merged.get("nullable") == true).then(|| json!({ "type": "null" })));
            converted.insert("anyOf".into(), alternatives.into());
        }
        Ok(converted)
    }

    /// The server sets such a property, so a request does not have it.
    pub(crate) fn is_read_only(&self, schema: &'d Value) -> Result<bool, String> {
        Ok(Merged::of(schema, self.document)?.get("readOnly") == true)
    }
}

/// Whether the value of a `type` keyword, which is one name or a list of names, has the name `wanted`.
pub(crate) fn names_type(written: &Value, wanted: &str) -> bool {
    written == wanted || items(written).any(|listed| listed == wanted)
}

/// Returns the keywords that have no schema inside them.
fn plain_keywords(schema: &Merged<'_>) -> Map<String, Value> {
    let (types, mut kept) = (schema.types(), Map::new());
    match types[..] {
        [] => {}
        [only] => drop(kept.insert("type".into(), only.into())),
        _ => drop(kept.insert("type".into(), json!(types))),
    }
    for bound in BOUNDS {
        let is_count = |number: &Value| !bound.ends_with("imum") && number.as_u64().is_none();
        kept.extend(
            Some(schema.get(bound))
                .filter(|number| is_exact_number(number) && !is_count(number))
                .map(|number| (bound.into(), number.clone())),
        );
    }
    let choices = Vec::from_iter(
        items(schema.get("enum"))
            .chain([schema.get("const")])
            .filter(|choice| !choice.is_null())
            .take(MAX_CHOICES + 1),
    );
    if (1..=MAX_CHOICES).contains(&choices.len()) && choices.iter().all(|choice| is_of_type(choice, &types)) {
        kept.insert("enum".into(), json!(choices));
        // TOML has no null, so only this keyword can add null to the choices.
        kept.extend(types.contains(&"null").then(|| ("nullable".into(), true.into())));
    }
    // Other formats are either unknown to some model API, or stricter in JSON Schema than in most servers.
    kept.extend(
        (schema.get("format") == "date-time" && types.contains(&"string"))
            .then(|| ("format".into(), "date-time".into())),
    );
    describe(&mut kept, schema.get("description").as_str().or(schema.get("title").as_str()));
    kept
}

pub(crate) fn describe(schema: &mut Map<String, Value>, text: Option<&str>) {
    let text = text.map(|text| shorten(text, MAX_DESCRIPTION_CHARS)).filter(|text| !text.is_empty());
    schema.extend(text.map(|text| ("description".into(), text.into())));
}

/// Whether `default` is sure to fit the converted `schema`. Documents often have a default that does not.
pub(crate) fn fits(default: &Value, schema: &Map<String, Value>) -> bool {
    let keyword = |name: &str| schema.get(name).unwrap_or_default();
    let size = default.as_f64().or(default.as_str().map(|text| text.chars().count() as f64));
    let is_within = |bound: &&str| {
        keyword(bound).as_f64().zip(size).is_none_or(|(limit, size)| match *bound {
            "minimum" | "minLength" => size >= limit,
            "maximum" | "maxLength" => size <= limit,
            _ => false,
        })
    };
    keyword("type").as_str().is_some_and(|kind| is_of_type(default, &[kind]))
        && BOUNDS.iter().all(is_within)
        && keyword("enum").as_array().is_none_or(|choices| choices.contains(default))
        && !["format", "anyOf"].iter().any(|other| schema.contains_key(*other))
}

/// A larger number would not survive the trip through TOML and a proposal's digest.
fn is_exact_number(value: &Value) -> bool {
    value.as_f64().is_some_and(|number| number.abs() < 2f64.powi(53))
}

fn is_of_type(value: &Value, types: &[&str]) -> bool {
    let has = |kind| types.is_empty() || types.contains(&kind);
    match value {
        Value::String(text) => has("string") && text.len() <= MAX_DESCRIPTION_CHARS,
        Value::Bool(_) => has("boolean"),
        number => is_exact_number(number) && (has("number") || has("integer") && !number.is_f64()),
    }
}
