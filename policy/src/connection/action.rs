//! `[actions.NAME]`: a request with typed blanks in it (LEGATE-SEC-004).

use legate_allowlist::{Method, PathPattern};
use legate_protocol::Check;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Class;
use super::input::InputSchema;
use crate::reading::{Json, Text, Word};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Even encoded, each of these ends a segment on some server that decodes before it splits.
const ENDS_A_SEGMENT: [char; 8] = ['/', '\\', ';', '%', '?', '#', '\u{ff0f}', '\u{ff3c}'];
const LONGEST_DESCRIPTION: usize = 500;
/// No gate passes a URL so long. Spelt out with its key each time, a short list could take many megabytes.
const LONGEST_URL: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionEntry {
    /// What it does, for people and models.
    description: String,
    method: Text<Method>,
    /// Each `{name}` is one whole segment, filled from the input.
    path: String,
    class: Class,
    /// The input's properties that go in the query.
    #[serde(default)]
    query: Vec<Text<Word>>,
    /// Those that go in the JSON body. Unless given, all that are in neither the path nor the query.
    body: Option<Vec<Text<Word>>>,
    /// A JSON Schema for the input.
    #[schemars(with = "Option<Map<String, Value>>")]
    input: Option<Json>,
}

/// One thing that a connection can do.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What it does. The platform may have written this.
    pub description: String,
    /// Its method.
    pub method: Method,
    /// Its path, with `{name}` for each parameter.
    pub path: String,
    /// What it risks.
    pub class: Class,
    /// Present if it is a check.
    pub check: Option<Check>,
    /// In words, if it is more than one request with blanks. Its input then goes on as it is.
    pub does: Option<String>,
    pub pattern: PathPattern,
    query: Vec<String>,
    body: Option<Vec<String>>,
    input: InputSchema,
}

/// An action with its blanks filled in.
#[derive(Debug)]
pub struct Filled {
    /// The path and query.
    pub url: String,
    /// JSON, or nothing.
    pub body: Vec<u8>,
}

impl ActionEntry {
    pub(super) fn validate(self, name: &str) -> Result<Action, String> {
        check_naming(name, &self.description)?;
        let words = |words: Vec<Text<Word>>| words.into_iter().map(|word| word.0.0).collect();
        let action = Action {
            pattern: pattern_of(self.path.trim())?,
            description: self.description,
            method: self.method.0,
            path: self.path.trim().into(),
            class: self.class,
            check: None,
            does: None,
            query: words(self.query),
            body: self.body.map(words),
            input: InputSchema::new(self.input.map(|input| input.0))?,
        };
        action.check_places().map(|()| action)
    }
}

pub(super) fn check_naming(name: &str, description: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if name.len() > 64 || !name.starts_with(char::is_alphabetic) || !name.bytes().all(plain) {
        return Err(
            "name it with up to 64 lower-case letters, digits and underscores, starting with a letter".into(),
        );
    }
    if !(1..=LONGEST_DESCRIPTION).contains(&description.trim().chars().count()) {
        return Err(format!("give it a `description` of up to {LONGEST_DESCRIPTION} characters"));
    }
    Ok(())
}

fn parameter_of(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn pattern_of(path: &str) -> Result<PathPattern, String> {
    let is_odd = |segment: &str| parameter_of(segment).unwrap_or(segment).contains(['{', '}', '*']);
    if path.split('/').any(is_odd) {
        return Err("in `path`, write each parameter as one whole segment, such as /items/{id}".into());
    }
    if path.contains('?') {
        return Err("`path` has no query; list the input's properties that go there in `query`".into());
    }
    let segments: Vec<_> =
        path.split('/').map(|segment| parameter_of(segment).map_or(segment, |_| "*")).collect();
    segments.join("/").parse().map_err(|error| format!("`path`: {error}"))
}

impl Action {
    pub(super) fn of_protocol(
        method: Method,
        pattern: &PathPattern,
        class: Class,
        description: &str,
        does: String,
        input: InputSchema,
    ) -> Self {
        let (description, path, pattern) = (description.into(), pattern.to_string(), pattern.clone());
        Self {
            description,
            method,
            path,
            class,
            check: None,
            does: Some(does),
            pattern,
            query: Vec::new(),
            body: None,
            input,
        }
    }

    /// Whether checking its input may take long, however short that is.
    pub fn is_costly_to_check(&self) -> bool {
        self.input.patterns > 0 || self.input.is_foreign()
    }

    /// The JSON Schema of its input.
    pub fn input_schema(&self) -> &Value {
        &self.input.json
    }

    /// How many patterns that schema has.
    pub fn patterns(&self) -> usize {
        self.input.patterns
    }

    pub fn in_words(&self) -> String {
        self.does.clone().unwrap_or_else(|| format!("{} {}", self.method, self.path))
    }

    /// All that decides which requests it makes, on one line.
    pub fn shape(&self) -> String {
        let mut shape = format!("{} with the input {}", self.in_words(), self.input.json);
        if !self.query.is_empty() {
            shape += &format!(", {:?} in the query", self.query);
        }
        shape + &self.body.as_ref().map(|body| format!(", {body:?} in the body")).unwrap_or_default()
    }

    /// Whether both put the same properties in the same places of the same request.
    pub fn has_route_of(&self, other: &Self) -> bool {
        (self.in_words(), &self.query, &self.body) == (other.in_words(), &other.query, &other.body)
    }

    /// Checks `input`, and puts each part of it in its place. The error holds nothing of the input.
    pub fn fill(&self, input: Value) -> Result<Filled, String> {
        self.input.check(&input)?;
        if self.does.is_some() {
            return Ok(Filled {
                url: self.path.clone(),
                body: if self.check.is_some() { Vec::new() } else { input.to_string().into() },
            });
        }
        let Value::Object(mut input) = input else { return Err("its input is not an object".into()) };
        let segments = self.path.split('/').map(|segment| match parameter_of(segment) {
            Some(name) => input.get(name).and_then(fill_segment).ok_or_else(|| {
                format!("`{name}` must be one path segment: not empty, and with none of / \\ ; % ? #")
            }),
            None => Ok(segment.to_owned()),
        });
        let mut url = segments.collect::<Result<Vec<_>, _>>()?.join("/");

        let mut separator = '?';
        for (name, value) in self.query.iter().filter_map(|name| Some((name, input.get(name)?))) {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                let text =
                    scalar(item).ok_or_else(|| format!("`{name}` must be text, a number or a flag"))?;
                url.push(std::mem::replace(&mut separator, '&'));
                url.extend(
                    utf8_percent_encode(name, RESERVED)
                        .chain(["="])
                        .chain(utf8_percent_encode(&text, RESERVED)),
                );
                if url.len() > LONGEST_URL {
                    return Err(format!("`{name}` makes the URL too long; send less"));
                }
            }
        }

        input.retain(|name, _| self.goes_in_body(name));
        let has_body = !input.is_empty() || matches!(self.method, Method::Post | Method::Put | Method::Patch);
        Ok(Filled { url, body: if has_body { Value::from(input).to_string().into() } else { Vec::new() } })
    }

    fn parameters(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(parameter_of)
    }

    fn is_in_url(&self, name: &str) -> bool {
        self.parameters().chain(self.query.iter().map(String::as_str)).any(|placed| placed == name)
    }

    fn goes_in_body(&self, name: &str) -> bool {
        self.body
            .as_ref()
            .map_or_else(|| !self.is_in_url(name), |body| body.iter().any(|listed| listed == name))
    }

    fn check_places(&self) -> Result<(), String> {
        for name in self.parameters() {
            let kind = self.input.property(name).and_then(|schema| schema["type"].as_str());
            if !matches!(kind, Some("string" | "integer")) || !self.input.requires(name) {
                return Err(format!("declare `{name}` in `input`, as a required string or integer"));
            }
        }
        if let Some(name) = self
            .query
            .iter()
            .chain(self.body.iter().flatten())
            .find(|name| self.input.property(name).is_none())
        {
            return Err(format!("declare `{name}` among the `properties` of `input`"));
        }
        let takes_body = !matches!(self.method, Method::Get | Method::Head);
        let is_misplaced =
            |name: &&String| if self.goes_in_body(name) { !takes_body } else { !self.is_in_url(name) };
        match self.input.properties().find(is_misplaced) {
            Some(name) => Err(format!("`{name}` goes nowhere; put it in `path` or `query`, or take it out")),
            None if self.input.is_open() && (!takes_body || self.body.is_some()) => {
                Err("further properties would go nowhere; take `additionalProperties` out of `input`".into())
            }
            None => Ok(()),
        }
    }
}

fn fill_segment(value: &Value) -> Option<String> {
    let text = scalar(value).filter(|text| !text.trim().is_empty() && !text.contains(ENDS_A_SEGMENT))?;
    Some(utf8_percent_encode(&text, RESERVED).to_string())
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // JSON Schema takes 7.0 for an integer, and servers do not.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
