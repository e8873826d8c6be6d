//! Prepares the actions from an OpenAPI document for a connection's file.

use legate_openapi::{Converted, Remark};
use serde_json::{Value, json};

use crate::Terms;
use crate::proposal::load;

/// The kinds of credential that need only secrets, and the fields of each.
pub const SIMPLE_KINDS: [(&str, &[&str]); 5] = [
    ("none", &[]),
    ("bearer_token", &["token"]),
    ("api_key", &["api_key"]),
    ("basic_auth", &["username", "password"]),
    ("digest_auth", &["username", "password"]),
];

/// Moves each action that the agent would not load to `left_out`, so that one odd operation does not stop the rest.
pub fn leave_out_unloadable(converted: &mut Converted) {
    let Converted { actions, left_out, .. } = converted;
    actions.retain(|name, action| {
        let mut terms =
            Converted { actions: Terms::from_iter([(name.clone(), action.clone())]), ..Converted::default() }
                .terms();
        terms.extend([("kind".into(), "none".into()), ("origins".into(), json!(["https://a.example"]))]);
        let Err(objection) = load("a", &terms) else { return true };
        let operation = ["method", "path"].map(|key| action[key].as_str().unwrap_or_default()).join(" ");
        left_out.push(Remark { operation, reason: objection.detail });
        false
    });
}

/// Returns the keys of a new connection with a credential of `kind`. Its secrets are blank, unless they are among `values`.
pub fn credential_terms(kind: &str, values: &[(String, String)], api_key_header: Option<&str>) -> Terms {
    let mut terms = json!({ "kind": kind });
    for field in SIMPLE_KINDS.iter().filter(|(name, _)| *name == kind).flat_map(|(_, fields)| *fields) {
        let table = if values.iter().any(|(given, _)| given == field) { "values" } else { "secrets" };
        terms[table][field] = "".into();
    }
    if let Some(header) = api_key_header.filter(|_| kind == "api_key") {
        terms["headers"][header] = "{{api_key}}".into();
    }
    if let Value::Object(terms) = terms { terms } else { Terms::new() }
}
