//! A proposal is a suggested connection. It allows nothing until an admin approves it as a file
//! (LEGATE-SEC-018).

mod change;
mod credentials;
mod merge;
mod merge_base;
mod registry;
mod requirement;
mod to_toml;

use std::path::Path;
use std::sync::Arc;

use legate_protocol::{Code, MAX_PARSED_BYTES, MAX_PROPOSAL_BYTES, parsed_size};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::DocumentMut;

pub use self::change::Change;
pub(crate) use self::merge::{History, Merged, merge};
pub(crate) use self::merge_base::MergeBase;
pub use self::registry::KnownProvider;
pub use self::requirement::read_import;
pub(crate) use self::to_toml::{quoted, value as toml_value, write_local_keys, write_terms};
use legate_policy::parse::{
    DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES, NAME_RULE, PROPOSABLE, Source, digest_of_terms, is_name,
    parse_connection,
};
use legate_policy::{Connection, ConnectionState};

/// The keys of a connection file that a proposal may set, as JSON.
pub type Terms = serde_json::Map<String, Value>;

const LOCAL_ONLY: &[&str] = &[
    "standing",
    "approvers",
    "unapproved_writes",
    "confirm_timeout",
    "raw_http",
    "deny_paths",
    "failure",
    "max_stream_time",
    "bytes_limit",
    "filter",
    "graphql",
    "tls",
    "login",
    "github_app",
    "aws",
    "negotiate",
    "socket",
    "revoked_at",
    "approved_proposal",
    "proposed_fields",
    "imported_fields",
    "openapi_fields",
    "protocol",
    "checks",
];
/// Lists are kept short, so that an admin can read the whole proposal.
const MAX_LIST_ENTRIES: usize = 64;
const MAX_ACTIONS: usize = 1000;
/// The review of an action names its properties, and not the entries of its schema.
const MAX_ENTRIES_IN_ACTION: usize = 256;
const MAX_TEXT_BYTES: usize = 2048;
const MAX_DEPTH: usize = 24;
/// The prefix of a placeholder for a secret reference that the admin has not given yet.
pub(crate) const UNSET: &str = "unset:";

/// A valid proposal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    name: String,
    terms: Terms,
    /// Notes for the admin from the comparison with the provider registry.
    notes: Vec<String>,
}

/// The reason why a proposal was refused. It reveals nothing about the local files, so the control plane may
/// see it.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Objection {
    /// The error code.
    pub code: Code,
    /// A word that makes the code more specific.
    pub reason: &'static str,
    /// The cause and the fix. The text may quote the proposal, but never anything that looks like a
    /// credential.
    pub detail: String,
}

impl Objection {
    fn invalid(reason: &'static str, detail: impl ToString) -> Self {
        Self { code: Code::InvalidRequest, reason, detail: detail.to_string() }
    }

    fn unsupported(detail: impl ToString) -> Self {
        Self { code: Code::Unsupported, ..Self::invalid("key", detail) }
    }
}

impl Proposal {
    /// Reads the body of a `propose` record.
    pub fn parse(name: &str, json: &[u8]) -> Result<Self, Objection> {
        if json.len() > MAX_PROPOSAL_BYTES || parsed_size(json) > MAX_PARSED_BYTES {
            return Err(too_large(
                "a proposal has at most 1 MiB, and about 13,000 objects; propose fewer actions",
            ));
        }
        match legate_protocol::parse_unambiguous(json) {
            Some(Value::Object(terms)) => Self::new(name, terms),
            _ => {
                Err(Objection::invalid("json", "a proposal is one JSON object, in which no key is repeated"))
            }
        }
    }

    /// Validates the terms, and compares them with the provider registry.
    pub fn new(name: &str, mut terms: Terms) -> Result<Self, Objection> {
        if !is_name(name) {
            return Err(Objection::invalid("name", format!("a connection's name is {NAME_RULE}")));
        }
        let whole = Value::from(terms.clone());
        if let Some(place) = credentials::find(&whole) {
            let detail = format!(
                "{place} looks like a credential; a proposal names where a secret is kept, never the secret"
            );
            return Err(Objection::invalid("credential", detail));
        }
        check_bounds(&whole, 0, false)?;
        if terms.get("version").is_some_and(|version| version == 1) {
            terms.remove("version");
        }
        match terms.keys().find(|key| !PROPOSABLE.contains(&key.as_str())) {
            Some(key)
                if LOCAL_ONLY.iter().chain(legate_policy::Protocol::NAMES).any(|local| local == key) =>
            {
                return Err(local_only(format!("set `{key}`")));
            }
            Some(key) => return Err(Objection::unsupported(format!("unknown key `{key}`"))),
            None => {}
        }
        if terms.get("kind").is_some_and(|kind| kind == "login" || kind == "linked_device")
            || has_machine_identity(&terms)
        {
            return Err(local_only("use this kind"));
        }
        let declared = load(name, &terms)?;
        if declared.credential.flow.is_machine_identity() {
            return Err(local_only("use this `client_auth`"));
        }
        if !declared.credential.stored_values.is_empty() {
            return Err(local_only("fill a value from a store"));
        }
        if declared.max_request_bytes > DEFAULT_REQUEST_BYTES
            || declared.max_response_bytes > DEFAULT_RESPONSE_BYTES
        {
            return Err(local_only("raise a limit on size"));
        }
        let notes = registry::apply_registry(&declared, &mut terms)
            .map_err(|why| Objection::invalid("value", why))?;
        if terms != *whole.as_object().unwrap_or(&terms) {
            load(name, &terms)?;
        }
        Ok(Self { name: name.into(), terms, notes })
    }

    /// The connection's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the proposed keys and values.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Returns about how much memory the proposal takes.
    pub fn size(&self) -> usize {
        parsed_size(&serde_json::to_vec(&self.terms).unwrap_or_default())
    }

    /// Returns the notes from the comparison with the provider registry.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Returns the digest of the name and the terms, which identifies what an admin reviewed.
    pub fn digest(&self) -> String {
        digest_of_terms(&self.name, &self.terms)
    }
}

/// Puts a placeholder in each blank secret, so that the terms load before the admin has given the references.
pub(crate) fn with_placeholders(terms: &Terms) -> Terms {
    let mut terms = terms.clone();
    for (field, reference) in terms.get_mut("secrets").and_then(Value::as_object_mut).into_iter().flatten() {
        if reference == "" {
            *reference = format!("{UNSET}{field}").into();
        }
    }
    terms
}

/// Loads the terms with the parser for real files, so that an approved proposal is sure to load.
pub(crate) fn load(name: &str, terms: &Terms) -> Result<Arc<Connection>, Objection> {
    let mut document = DocumentMut::new();
    write_terms(&mut document, &Terms::new(), &with_placeholders(terms));
    let source = Source::new(Path::new(name), Path::new(""), document.to_string());
    match parse_connection(name, &source, None).map_err(|problem| problem.message) {
        Ok(ConnectionState::Approved(connection)) => Ok(connection),
        Ok(ConnectionState::Revoked) => Err(local_only("revoke")),
        Err(why) if why.contains("unknown key `") || why.contains("cannot be used in `input`") => {
            Err(Objection::unsupported(why))
        }
        Err(why) => Err(Objection::invalid("value", why)),
    }
}

fn check_bounds(value: &Value, depth: usize, is_in_actions: bool) -> Result<(), Objection> {
    if let Some((key, _)) = value.as_object().into_iter().flatten().find(|(_, inner)| inner.is_null()) {
        return Err(Objection::invalid("value", format!("`{key:.64}` is null; leave the key out")));
    }
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(object) if object.keys().all(|key| key.len() <= MAX_TEXT_BYTES) => {
            object.values().collect()
        }
        Value::String(text) if text.len() <= MAX_TEXT_BYTES => Vec::new(),
        Value::Object(_) | Value::String(_) => {
            return Err(too_large(format!("no text may be over {MAX_TEXT_BYTES} bytes")));
        }
        Value::Null => {
            return Err(Objection::invalid("value", "a list holds null; remove it"));
        }
        // A double cannot hold larger integers exactly, so two different numbers could get the same digest.
        Value::Number(number) if number.as_f64().is_none_or(|number| number.abs() >= 2f64.powi(53)) => {
            return Err(Objection::invalid("value", "a number is too large"));
        }
        Value::Number(_) | Value::Bool(_) => Vec::new(),
    };
    let max_entries = match (is_in_actions, depth) {
        (false, _) => MAX_LIST_ENTRIES,
        (true, 1) => MAX_ACTIONS,
        (true, _) => MAX_ENTRIES_IN_ACTION,
    };
    if inner.len() > max_entries || depth > MAX_DEPTH {
        return Err(too_large(format!(
            "a list or an object there has at most {max_entries} entries, and {MAX_DEPTH} levels"
        )));
    }
    let is_actions = |inner| depth == 0 && std::ptr::eq(inner, &value["actions"]);
    inner.into_iter().try_for_each(|inner| check_bounds(inner, depth + 1, is_in_actions || is_actions(inner)))
}

fn too_large(detail: impl ToString) -> Objection {
    Objection { code: Code::SizeExceeded, ..Objection::invalid("proposal", detail) }
}

/// Whether the keys of a connection choose a kind that signs a JWT, or uses an identity of the agent's own. The keys are read as
/// they are written, so that a file which does not load is covered too.
pub(crate) fn has_machine_identity(terms: &Terms) -> bool {
    let is_any = |value: Option<&Value>, names: &[&str]| {
        value.and_then(Value::as_str).is_some_and(|name| names.contains(&name.trim().to_lowercase().as_str()))
    };
    is_any(terms.get("kind"), &["oauth2_jwt_bearer", "github_app", "aws_sigv4", "negotiate"])
        || is_any(
            terms.get("oauth").and_then(|oauth| oauth.get("client_auth")),
            &["private_key_jwt", "federated_token"],
        )
}

fn local_only(what: impl std::fmt::Display) -> Objection {
    Objection::invalid("local_only", format!("only the agent's admin may {what}; remove it"))
}
