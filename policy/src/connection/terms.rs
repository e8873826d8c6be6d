//! The part of a connection file that a proposal may set, and its digest.

use serde_json::{Map, Value, json};

type Terms = Map<String, Value>;

/// The keys that a proposal may set, in the order in which they are written to a file.
pub const PROPOSABLE: &[&str] = &[
    "provider",
    "kind",
    "origins",
    "devices",
    "consumers",
    "methods",
    "paths",
    "query_keys",
    "request_headers",
    "response_headers",
    "max_request_bytes",
    "max_response_bytes",
    "concurrency",
    "limit",
    "expires",
    "test",
    "secrets",
    "values",
    "headers",
    "query",
    "oauth",
    "classify",
    "actions",
];

/// Keeps only those keys of a connection file that a proposal may set.
pub fn terms_of(mut file: Terms) -> Terms {
    file.retain(|key, _| PROPOSABLE.contains(&key.as_str()));
    file
}

/// Returns the digest that identifies a proposal. It covers the name, and the keys that a proposal may set.
pub fn digest_of_terms(name: &str, file: &Terms) -> String {
    let canonical =
        serde_json_canonicalizer::to_vec(&json!({ "name": name, "terms": terms_of(file.clone()) }));
    format!("sha256:{}", hex::encode(legate_protocol::sha256(&canonical.unwrap_or_default())))
}
