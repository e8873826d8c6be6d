//! `[actions.NAME]`: a request template with typed parameters (LEGATE-SEC-004).

use legate_allowlist::{Method, PathPattern};
use legate_protocol::Check;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Class;
use super::input::InputSchema;
use crate::toml_reader::{Json, Text, Word};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Some servers decode a path before they split it. There, these characters end a segment even when encoded.
const ENDS_A_SEGMENT: [char; 8] = ['/', '\\', ';', '%', '?', '#', '\u{ff0f}', '\u{ff3c}'];
const MAX_DESCRIPTION_CHARS: usize = 500;
/// The gates refuse a longer URL anyway. The limit stops a list from growing to many megabytes first, since
/// each item repeats its query key.
const MAX_URL_BYTES: usize = 64 << 10;

/// An action is a request with typed parameters, which a job can call by name. The name has up to 64
/// lower-case letters, digits and underscores, and starts with a letter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionEntry {
    /// What the action does, for people and for models. It has 1 to 500 characters.
    description: String,
    /// The HTTP method of the request.
    method: Text<Method>,
    /// The path of the request, such as `/api/tickets/{id}`. Each `{parameter}` is one whole segment, and
    /// `input` must declare it as a required string or integer. The agent percent-encodes each value. A value
    /// is refused if it is empty, is a dot segment, or holds one of `/ \ ; % ? #`.
    path: String,
    /// The class of the action: `read`, `write_reversible` or `write_irreversible`.
    class: Class,
    /// The properties of the input that go in the URL's query. If a property is a list, the query gets the
    /// key once for each item.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    query: Vec<Text<Word>>,
    /// The properties of the input that go in the JSON body. By default, the body gets every property that is
    /// in neither the path nor the query.
    body: Option<Vec<Text<Word>>>,
    /// A JSON Schema for the input. The input is an object of up to 1 MiB. At its top level, undeclared
    /// properties are refused unless `additionalProperties` allows them. A nested object has the opposite
    /// default: it accepts undeclared properties unless you set `additionalProperties = false` on it. The
    /// schema may use `type`, `properties`, `required`, `additionalProperties`, `items`, `enum`, `const`,
    /// `anyOf`, `oneOf`, `pattern`, `title`, `description`, and the bounds on numbers, lengths and items. An
    /// action may have at most 4 patterns, and a connection at most 16. A pattern may be up to 200 bytes
    /// long. An action with a pattern accepts only 32 KiB of input. By default the action takes no input.
    #[schemars(with = "Option<Map<String, Value>>")]
    input: Option<Json>,
}

/// An operation of a connection that a job can call by name.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What the action does. The control plane may have written this text.
    pub description: String,
    /// The HTTP method.
    pub method: Method,
    /// The path, with `{name}` for each parameter.
    pub path: String,
    /// The class that the file gives the action.
    pub class: Class,
    /// The check to run, if the action comes from `[checks]`.
    pub check: Option<Check>,
    /// Describes the operation of a check or a protocol. The input of such an action is passed on unchanged.
    pub operation: Option<String>,
    /// The path as a pattern, with `*` for each parameter.
    pub pattern: PathPattern,
    /// The properties of the input that go in the query.
    pub query: Vec<String>,
    /// The properties of the input that go in the body. `None` means all that go nowhere else.
    pub body: Option<Vec<String>>,
    input: InputSchema,
}

/// The request that an action makes for one input.
#[derive(Debug)]
pub struct Filled {
    /// The path and query.
    pub url: String,
    /// The JSON body, which may be empty.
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
            operation: None,
            query: words(self.query),
            body: self.body.map(words),
            input: InputSchema::new(self.input.map(|input| input.0))?,
        };
        action.check_property_placement().map(|()| action)
    }
}

pub(super) fn check_naming(name: &str, description: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if name.len() > 64 || !name.starts_with(char::is_alphabetic) || !name.bytes().all(plain) {
        return Err(
            "name it with up to 64 lower-case letters, digits and underscores, starting with a letter".into(),
        );
    }
    if !(1..=MAX_DESCRIPTION_CHARS).contains(&description.trim().chars().count()) {
        return Err(format!("give it a `description` of up to {MAX_DESCRIPTION_CHARS} characters"));
    }
    Ok(())
}

fn parameter_of(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn pattern_of(path: &str) -> Result<PathPattern, String> {
    let is_malformed = |segment: &str| parameter_of(segment).unwrap_or(segment).contains(['{', '}', '*']);
    if path.split('/').any(is_malformed) {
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
        operation: String,
        input: InputSchema,
    ) -> Self {
        let (description, path, pattern) = (description.into(), pattern.to_string(), pattern.clone());
        Self {
            description,
            method,
            path,
            class,
            check: None,
            operation: Some(operation),
            pattern,
            query: Vec::new(),
            body: None,
            input,
        }
    }

    /// Returns whether validating an input may take long, even if the input is short.
    pub fn is_costly_to_check(&self) -> bool {
        self.input.patterns > 0 || self.input.is_mcp_tool()
    }

    /// Returns the JSON Schema of the input.
    pub fn input_schema(&self) -> &Value {
        &self.input.json
    }

    /// Returns how many regular expressions the input schema has.
    pub fn patterns(&self) -> usize {
        self.input.patterns
    }

    /// Validates `input` and builds the request from it. The error never quotes the input.
    pub fn fill(&self, input: Value) -> Result<Filled, String> {
        self.input.check(&input)?;
        if self.operation.is_some() {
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
                if url.len() > MAX_URL_BYTES {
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

    fn check_property_placement(&self) -> Result<(), String> {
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
            Some(name) => Err(format!("`{name}` goes nowhere in the request; put it in `path` or `query`, or remove it from `input`")),
            None if self.input.is_open() && (!takes_body || self.body.is_some()) => {
                Err("undeclared properties would go nowhere in the request; remove `additionalProperties` from `input`".into())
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
        // JSON Schema accepts 7.0 as an integer, but servers do not, so it is written as 7.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
