//! Takes the parameters of GraphQL from an HTTP request, as the GraphQL over HTTP specification defines them.

use bytes::Bytes;
use legate_allowlist::{Method, Query};
use legate_protocol::{MAX_PARSED_BYTES, parse_unambiguous, parsed_size};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{too_large, unjudgeable};
use crate::gates::content::form::has_broken_escape;
use crate::refusal::Refusal;

const MAX_BATCH: usize = 32;
const ID_KEYS: [&str; 3] = ["documentId", "id", "doc_id"];
const OTHER_KEYS: [&str; 4] = ["query", "operationName", "variables", "extensions"];

pub(super) struct HttpRequest {
    pub(super) method: Method,
    pub(super) query: String,
    pub(super) content_type: String,
    pub(super) is_compressed: bool,
    pub(super) body: Bytes,
}

/// The parameters of one operation.
#[derive(Default)]
pub(super) struct Params {
    pub(super) query: Option<String>,
    pub(super) operation_name: Option<String>,
    /// The id or the hash of a document that the server has stored.
    pub(super) stored_id: Option<String>,
}

impl HttpRequest {
    /// Returns the parameters of each operation. The URL may also have the keys in `query_keys`.
    pub(super) fn params(&self, query_keys: &[String]) -> Result<Vec<Params>, Refusal> {
        let in_url = self.url_params(query_keys)?;
        match self.method {
            Method::Get | Method::Head => Ok(vec![Params::from_fields(in_url)?]),
            // Servers differ on whether the URL or the body wins.
            Method::Post if !in_url.is_empty() => {
                Err(unjudgeable("a POST has its parameters in the body; take them out of the URL"))
            }
            Method::Post if self.is_compressed => {
                Err(unjudgeable("its body is compressed; send it uncompressed"))
            }
            Method::Post => self.body_params(),
            _ => Err(unjudgeable("its method is neither GET nor POST")),
        }
    }

    fn url_params(&self, query_keys: &[String]) -> Result<Map<String, Value>, Refusal> {
        if self.query.contains(';') || has_broken_escape(self.query.as_bytes()) {
            return Err(unjudgeable("its URL has a `;` or a stray `%`; percent-encode them"));
        }
        let mut fields = Map::new();
        for pair in self.query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let is_param = ID_KEYS.iter().chain(&OTHER_KEYS).any(|name| Query::may_read_as(key, name));
            if !is_param && query_keys.iter().any(|allowed| allowed == key) {
                continue;
            }
            let value = value.replace('+', " ");
            let text =
                percent_decode_str(&value).decode_utf8().map_err(|_| unjudgeable("its URL is not UTF-8"))?;
            let value = if key == "extensions" { parse_json(text.as_bytes())? } else { text.into() };
            if fields.insert(key.to_owned(), value).is_some() {
                return Err(unjudgeable("its URL repeats a key"));
            }
        }
        Ok(fields)
    }

    fn body_params(&self) -> Result<Vec<Params>, Refusal> {
        let content_type = self.content_type.to_ascii_lowercase().replace([' ', '"'], "");
        match content_type.strip_suffix(";charset=utf-8").unwrap_or(&content_type) {
            "application/json" | "application/graphql+json" => {}
            "application/graphql" => {
                let text = str::from_utf8(&self.body).map_err(|_| unjudgeable("its body is not UTF-8"))?;
                return Ok(vec![Params { query: Some(text.to_owned()), ..Params::default() }]);
            }
            _ => return Err(unjudgeable("send it with `Content-Type: application/json`")),
        }
        let batch = match parse_json(&self.body)? {
            Value::Array(batch) if batch.len() > MAX_BATCH => {
                return Err(too_large("a batch has at most 32 operations"));
            }
            Value::Array(batch) if !batch.is_empty() => batch,
            single => vec![single],
        };
        let params = |item| match item {
            Value::Object(fields) => Params::from_fields(fields),
            _ => Err(unjudgeable("its body is neither a JSON object nor a list of objects")),
        };
        batch.into_iter().map(params).collect()
    }
}

fn parse_json(json: &[u8]) -> Result<Value, Refusal> {
    if parsed_size(json) > MAX_PARSED_BYTES {
        return Err(too_large("its JSON has too many objects and items; send less"));
    }
    parse_unambiguous(json).ok_or_else(|| unjudgeable("its JSON is not valid, or repeats a key"))
}

impl Params {
    fn from_fields(mut fields: Map<String, Value>) -> Result<Self, Refusal> {
        if !fields.keys().all(|key| ID_KEYS.iter().chain(&OTHER_KEYS).any(|known| known == key)) {
            return Err(unjudgeable(
                "it has a parameter besides `query`, `operationName`, `variables`, `extensions` and a document's id",
            ));
        }
        let hash = persisted_query_hash(fields.remove("extensions").unwrap_or_default())?;
        let mut text = |key: &str| match fields.remove(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(unjudgeable(&format!("its `{key}` is not a string"))),
        };
        let mut ids = Vec::from_iter(hash);
        ID_KEYS.iter().try_for_each(|key| text(key).map(|id| ids.extend(id)))?;
        if ids.len() > 1 {
            return Err(unjudgeable("it names more than one stored document"));
        }
        let operation_name = text("operationName")?.filter(|name| !name.is_empty());
        Ok(Self { query: text("query")?, operation_name, stored_id: ids.pop() })
    }
}

/// An unknown extension could name another document, so only those of Apollo's clients are accepted.
fn persisted_query_hash(extensions: Value) -> Result<Option<String>, Refusal> {
    let unknown = || unjudgeable("its `extensions` may hold only `persistedQuery` and `clientLibrary`");
    let mut extensions = match extensions {
        Value::Null => Map::new(),
        Value::Object(extensions) => extensions,
        _ => return Err(unknown()),
    };
    extensions.remove("clientLibrary");
    let hash = |persisted: Value| {
        let has_only_known_keys =
            persisted.as_object()?.keys().all(|key| key == "version" || key == "sha256Hash");
        persisted["sha256Hash"].as_str().filter(|_| has_only_known_keys).map(str::to_owned)
    };
    let hash = extensions
        .remove("persistedQuery")
        .map(|persisted| hash(persisted).ok_or_else(unknown))
        .transpose()?;
    if extensions.is_empty() { Ok(hash) } else { Err(unknown()) }
}
