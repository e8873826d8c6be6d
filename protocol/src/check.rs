//! A check tests a target. Its result is a verdict, and never contains the target's body.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

const MAX_CONTAINS_BYTES: usize = 1024;

/// What a check does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    /// Sends a GET request with the connection's credential.
    Http,
    /// Opens a socket, and sends nothing.
    Tcp,
    /// Runs a verified TLS handshake, and sends nothing else.
    Tls,
}

/// The `check` of a job. The check passes only if every expectation that it lists is met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The kind of check.
    #[serde(rename = "type")]
    pub kind: CheckKind,
    /// The URL, written as in an `http` job. The default is `/`. A `tcp` or `tls` check uses only the URL's
    /// origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The HTTP statuses that pass. If the list is empty, any 2xx status passes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub status: Vec<u16>,
    /// Text that the redacted body must contain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    /// A JSON Pointer to a field that the redacted body must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_pointer: Option<String>,
    /// The value that the field at `json_pointer` must have.
    #[serde(default, deserialize_with = "deserialize_keeping_null", skip_serializing_if = "Option::is_none")]
    pub json_equals: Option<Value>,
    /// The maximum time for all phases together, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<u32>,
    /// The minimum number of whole days until the certificate expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_days: Option<u32>,
}

fn deserialize_keeping_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Check {
    pub(crate) const KEYS: &[&str] =
        &["type", "url", "status", "contains", "json_pointer", "json_equals", "max_ms", "min_days"];

    /// The check's URL, which is `/` by default.
    pub fn url(&self) -> &str {
        self.url.as_deref().unwrap_or("/")
    }

    /// Whether the check's verdict depends on the response's body.
    pub fn reads_the_body(&self) -> bool {
        self.contains.is_some() || self.json_pointer.is_some()
    }

    /// Refuses an expectation that could never be tested. Otherwise the check would pass, and the expectation
    /// would seem to be met.
    pub fn validate(&self) -> Result<(), &'static str> {
        let is_pointer = |text: &String| text.is_empty() || text.starts_with('/');
        Err(match self.kind {
            CheckKind::Tcp | CheckKind::Tls if self.reads_the_body() || !self.status.is_empty() => {
                "`status`, `contains` and `json_pointer` are for an `http` check"
            }
            CheckKind::Tcp | CheckKind::Http if self.min_days.is_some() => "`min_days` is for a `tls` check",
            _ if self.json_equals.is_some() && self.json_pointer.is_none() => {
                "`json_equals` needs a `json_pointer`"
            }
            _ if !self.json_pointer.iter().all(is_pointer) => {
                "a `json_pointer` must start with a slash, as in /data/0/state"
            }
            _ if !self.status.iter().all(|status| (200..600).contains(status)) => {
                "a `status` must be from 200 to 599"
            }
            _ if self
                .contains
                .as_ref()
                .is_some_and(|text| !(1..=MAX_CONTAINS_BYTES).contains(&text.len())) =>
            {
                "`contains` must have 1 to 1024 bytes"
            }
            _ => return Ok(()),
        })
    }
}
