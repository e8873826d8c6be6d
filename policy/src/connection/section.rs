//! The tables of a connection file whose keys the admin chooses.
//!
//! In TOML, a line added at the end of a file lands in its last table. `revoked_at` or `paths` there
//! would read as a field or a header and restrict nothing, so those names are refused.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::toml_reader::{Text, WithLine};

const TOP_LEVEL_KEYS: &[&str] = &[
    "kind",
    "protocol",
    "origins",
    "devices",
    "socket",
    "consumers",
    "methods",
    "paths",
    "deny_paths",
    "query_keys",
    "request_headers",
    "response_headers",
    "max_request_bytes",
    "max_response_bytes",
    "max_stream_time",
    "limit",
    "bytes_limit",
    "concurrency",
    "expires",
    "revoked_at",
    "raw_http",
    "unapproved_writes",
    "confirm_timeout",
    "approvers",
];

pub(super) struct Section<T>(pub(super) BTreeMap<String, WithLine<T>>);

impl<T> Default for Section<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Section<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<Text<CustomKey>, WithLine<T>>::deserialize(deserializer)?;
        Ok(Self(entries.into_iter().map(|(key, value)| (key.0.0, value)).collect()))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CustomKey(String);

impl FromStr for CustomKey {
    type Err = String;

    fn from_str(key: &str) -> Result<Self, String> {
        if TOP_LEVEL_KEYS.contains(&key) {
            return Err(format!(
                "`{key}` restricts nothing inside a table; move the line above the first [section], \
                 or write \"={key}\" if a field, header or query key of that name is meant"
            ));
        }
        Ok(Self(key.strip_prefix('=').unwrap_or(key).to_owned()))
    }
}

impl<T: JsonSchema> JsonSchema for Section<T> {
    crate::toml_reader::same_as!(BTreeMap<String, T>);
}
