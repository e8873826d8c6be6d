//! `[actions.NAME]`: a request template with typed parameters (LEGATE-SEC-004).

mod body;
mod path;
mod placement;

use std::collections::BTreeMap;

use legate_allowlist::{Method, Path, PathPattern};
use legate_protocol::Check;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::path::{PathTemplate, Slashes};
use self::placement::JSON;
pub use self::placement::Placement;
use super::Class;
use super::headers::RequestHeaderName;
use super::input::InputSchema;
use super::lazy_input::LazySchema;
use crate::toml_reader::{Json, Text, Word};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_DESCRIPTION_CHARS: usize = 500;

/// An action is a request with typed parameters, which a job can call by name. The name has up to 64
/// lower-case letters, digits and underscores, and starts with a letter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionEntry {
    /// What the action does, for people and for models. It has 1 to 500 characters.
    description: String,
    /// The HTTP method of the request.
    method: Text<Method>,
    /// The path of the request, such as `/api/tickets/{id}` or `/commits/{sha}.diff`. The agent replaces each
    /// `{parameter}` with the input's property of that name, percent-encoded. In `input`, declare that
    /// property as a string or an integer, and either make it required or give it a default. The agent
    /// refuses a value that is empty, is `.` or `..`, or contains one of `/ \ ; % ? #`.
    path: String,
    /// The parameters of `path` whose values may contain slashes. The agent sends the slashes unencoded, so a
    /// job can reach longer paths too. For example, with `/branches/{name}`, the value `main/protection`
    /// reaches `/branches/main/protection`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    slashes: Vec<Text<Word>>,
    /// The parameters of `path` whose values may contain slashes. The agent sends each slash as `%2F`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    encoded_slashes: Vec<Text<Word>>,
    /// The class of the action: `read`, `write_reversible` or `write_irreversible`.
    class: Class,
    /// Whether the action is a write that only adds something, and never changes or removes anything. The
    /// control plane tells MCP clients that a write may be destructive, unless the write is both additive and
    /// reversible. The key does not change which approval the write needs.
    #[serde(default)]
    additive: bool,
    /// The properties of the input that go in the URL's query. If a property is a list, the query repeats the
    /// key for each item, as in `?tag=a&tag=b`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    query: Vec<Text<Word>>,
    /// The properties of the input that go in headers, as in `{ tenant = "X-Tenant" }`. The connection's
    /// `request_headers` must list each header.
    #[serde(default)]
    headers: BTreeMap<String, Text<RequestHeaderName>>,
    /// The properties of the input that are fields of the body. By default, the body gets every property that
    /// is not sent in the path, the query or a header.
    body: Option<Vec<Text<Word>>>,
    /// The property of the input whose value is sent as the whole body, such as a list or a file. Use this
    /// key instead of `body`.
    whole_body: Option<Text<Word>>,
    /// The fields of a `multipart/form-data` body that are files. In the input, a job gives each file either
    /// as a string, or as an object that has `filename` and one of `text` and `base64`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    files: Vec<Text<Word>>,
    /// The names under which properties of the input are sent in the query or the body. For example,
    /// `{ page_size = "page[size]" }` sends the property `page_size` as `page[size]`.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// The media type of the body. The agent can build a body from fields if the type is JSON,
    /// `application/x-www-form-urlencoded` or `multipart/form-data`. For any other type, use `whole_body`.
    #[schemars(extend("default" = JSON))]
    content_type: Option<String>,
    /// The media type that the request's `Accept` header asks for, such as `*/*` for a download.
    #[schemars(extend("default" = JSON))]
    accept: Option<String>,
    /// A JSON Schema for the input, which is an object of up to 1 MiB. Without this key, the action takes no
    /// input. By default, the agent refuses undeclared properties at the top level, but accepts them inside a
    /// nested object. To refuse them there too, set `additionalProperties = false` on the nested object. For
    /// the allowed keywords and the limits on `pattern`, see `docs/reference/connections.md`.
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
    /// Whether the file says that the action only adds something.
    pub is_additive: bool,
    /// The check to run, if the action comes from `[checks]`.
    pub check: Option<Check>,
    /// Describes the operation of a check or a protocol. The input of such an action is passed on unchanged.
    pub operation: Option<String>,
    /// The path as a pattern, with `*` for each segment that has a parameter. It ends in `**` after a parameter with
    /// `slashes`.
    pub pattern: PathPattern,
    /// Like `pattern`, for a server that reads `%2F` as a slash.
    pub reach: PathPattern,
    /// Where the properties of the input go.
    pub placement: Placement,
    input: LazySchema,
}

/// The request that an action makes for one input.
#[derive(Debug)]
pub struct Filled {
    /// The path and query.
    pub url: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body, which may be empty.
    pub body: Vec<u8>,
}

impl ActionEntry {
    pub(super) fn validate(self, name: &str) -> Result<Action, String> {
        check_naming(name, &self.description)?;
        let words = |words: Vec<Text<Word>>| Vec::from_iter(words.into_iter().map(|word| word.0.0));
        let (kept, encoded) = (words(self.slashes), words(self.encoded_slashes));
        let slashes_of =
            |name: &str| match [&kept, &encoded].map(|names| names.iter().any(|listed| listed == name)) {
                [true, _] => Slashes::Kept,
                [_, true] => Slashes::Encoded,
                _ => Slashes::Refused,
            };
        let path = PathTemplate::parse(self.path.trim(), slashes_of)?;
        let is_unused = |names: &[String], slashes| {
            names.iter().any(|name| !path.parameters().any(|used| used == (name, slashes)))
        };
        if is_unused(&kept, Slashes::Kept) || is_unused(&encoded, Slashes::Encoded) {
            return Err(
                "`slashes` and `encoded_slashes` list parameters of `path`; put each in only one of them"
                    .into(),
            );
        }
        let media_type =
            |given: Option<String>| given.map_or(JSON.into(), |text| text.trim().to_ascii_lowercase());
        let input = InputSchema::new(self.input.map(|input| input.0))?;
        let action = Action {
            pattern: path.pattern(&[Slashes::Kept])?,
            reach: path.pattern(&[Slashes::Kept, Slashes::Encoded])?,
            description: self.description,
            method: self.method.0,
            path: self.path.trim().into(),
            class: self.class,
            is_additive: self.additive,
            check: None,
            operation: None,
            placement: Placement {
                path,
                query: words(self.query),
                body: self.body.map(words),
                whole_body: self.whole_body.map(|name| name.0.0),
                files: words(self.files),
                headers: self.headers.into_iter().map(|(property, name)| (property, name.0.0)).collect(),
                rename: self.rename,
                content_type: media_type(self.content_type),
                accept: media_type(self.accept),
            },
            input: (&input).into(),
        };
        action
            .example_path()
            .ok_or("`path` has a character or a segment that no request may have; correct it")?;
        action.placement.check(action.method, &input).map(|()| action)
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
            placement: Placement::at(PathTemplate::fixed(&path)),
            path,
            reach: pattern.clone(),
            class,
            is_additive: false,
            check: None,
            operation: Some(operation),
            pattern,
            input: (&input).into(),
        }
    }

    /// Returns whether validating an input may take long, even if the input is short.
    pub fn is_costly_to_check(&self) -> bool {
        self.input.patterns > 0 || self.input.is_mcp_tool
    }

    /// Returns the JSON Schema of the input.
    pub fn input_schema(&self) -> Value {
        self.input.json()
    }

    /// Returns how many regular expressions the input schema has.
    pub fn patterns(&self) -> usize {
        self.input.patterns
    }

    /// Whether the two paths differ only in the names of their parameters.
    pub fn has_path_of(&self, other: &Self) -> bool {
        self.placement.path.has_shape_of(&other.placement.path)
    }

    /// For each segment with a parameter, returns whether it can stand for several segments of a request's path. `caller`
    /// is the action that makes the request, or `None` for a raw request.
    pub(super) fn wide_segments_for(&self, caller: Option<&Self>) -> Vec<bool> {
        // An action with a fixed number of segments names a route of its own, even below this action's last parameter.
        let is_open = caller.is_none_or(|caller| {
            caller.placement.path.parameters().any(|(_, slashes)| slashes == Slashes::Kept)
        });
        self.placement.path.encoded_segments(is_open)
    }

    /// Whether each property is sent under its own name, and no parameter holds slashes.
    pub fn has_plain_placement(&self) -> bool {
        self.placement.keeps_names()
            && self.placement.path.parameters().all(|(_, slashes)| slashes == Slashes::Refused)
    }

    /// Returns the path with an ordinary value for each parameter.
    pub(super) fn example_path(&self) -> Option<Path> {
        self.placement.path.fill(|_| Some("x".into())).ok()?.parse().ok()
    }

    /// Validates `input` and builds the request from it.
    ///
    /// The error follows from the action and the input alone, so the caller may see it. It never quotes a value.
    pub fn fill(&self, mut input: Value) -> Result<Filled, String> {
        let schema = self.input.compiled()?;
        schema.add_defaults(&mut input);
        schema.check(&input)?;
        match (&self.operation, &input) {
            (Some(_), _) if self.check.is_some() => {
                Ok(Placement::json_request(self.path.clone(), Vec::new()))
            }
            (Some(_), _) => Ok(Placement::json_request(self.path.clone(), input.to_string().into())),
            (None, Value::Object(input)) => self.placement.fill(self.method, input),
            (None, _) => Err("its input is not an object".into()),
        }
    }
}

/// Appends `key=value` to a query or a form, once for each item of a list. A null is left out.
fn append_pairs(
    pairs: &mut String,
    property: &str,
    key: &str,
    value: &Value,
    max_bytes: usize,
) -> Result<(), String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    for item in items.iter().filter(|item| !item.is_null()) {
        let text =
            scalar(item).ok_or_else(|| format!("`{property:.64}` must be text, a number or a flag"))?;
        pairs.extend((!pairs.is_empty()).then_some('&'));
        pairs.extend(
            utf8_percent_encode(key, RESERVED).chain(["="]).chain(utf8_percent_encode(&text, RESERVED)),
        );
        if pairs.len() > max_bytes {
            return Err(format!("`{property:.64}` makes the request too long; send less"));
        }
    }
    Ok(())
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
