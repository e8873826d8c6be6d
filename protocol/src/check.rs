//! A check: a question about a target, whose answer is a verdict and never a body.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

const LONGEST_TEXT: usize = 1024;

/// What a check does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    /// A GET, with the connection's credential.
    Http,
    /// Opens a socket, and sends nothing.
    Tcp,
    /// A verified TLS handshake, and nothing more.
    Tls,
}

/// The `check` of a job. Every expectation that is given must hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// What it does.
    #[serde(rename = "type")]
    pub kind: CheckKind,
    /// As in an `http` job; `/` if it is left out. Only an origin counts for `tcp` and `tls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The statuses that pass; any 2xx if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub status: Vec<u16>,
    /// Text that the scrubbed body must hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    /// A field that the scrubbed body must have, as a JSON Pointer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_pointer: Option<String>,
    /// The value of that field.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub json_equals: Option<Value>,
    /// The longest that all phases together may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<u32>,
    /// The fewest whole days that the certificate must have left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_days: Option<u32>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Check {
    pub(crate) const KEYS: &[&str] =
        &["type", "url", "status", "contains", "json_pointer", "json_equals", "max_ms", "min_days"];

    /// Its URL.
    pub fn url(&self) -> &str {
        self.url.as_deref().unwrap_or("/")
    }

    /// Whether its verdict depends on the body.
    pub fn reads_the_body(&self) -> bool {
        self.contains.is_some() || self.json_pointer.is_some()
    }

    /// An expectation that could never be tested is an error, so that it cannot seem to hold.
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
                "a `json_pointer` starts with a slash, as in /data/0/state"
            }
            _ if !self.status.iter().all(|status| (200..600).contains(status)) => {
                "a `status` is from 200 to 599"
            }
            _ if self.contains.as_ref().is_some_and(|text| !(1..=LONGEST_TEXT).contains(&text.len())) => {
                "`contains` has 1 to 1024 bytes"
            }
            _ => return Ok(()),
        })
    }
}
