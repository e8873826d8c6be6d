//! A connection that somebody suggests. It grants nothing until an admin writes it as a file (LEGATE-SEC-018).

mod baseline;
mod credentials;
mod difference;
mod layout;
mod merge;
mod registry;
mod requirement;
mod review;

use std::path::Path;
use std::sync::Arc;

use legate_protocol::Code;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::DocumentMut;

pub(crate) use self::baseline::Baseline;
pub use self::difference::Change;
pub(crate) use self::layout::{quoted, write_terms};
pub(crate) use self::merge::{History, Merged, merge};
pub use self::registry::KnownProvider;
pub use self::requirement::read_import;
pub use self::review::{Confirmation, Review};
pub use legate_policy::connection::Terms;
use legate_policy::connection::{self, DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES};
pub(crate) use legate_policy::connection::{PROPOSABLE, digest_of_terms, terms_of};
use legate_policy::reading::Source;
use legate_policy::units::{NAME_RULE, is_name};
use legate_policy::{Connection, Grant};

const LOCAL_ONLY: &[&str] = &[
    "standing",
    "approvers",
    "unapproved_writes",
    "confirm_timeout",
    "raw_http",
    "tls",
    "login",
    "socket",
    "revoked_at",
    "approved_proposal",
    "proposed_fields",
    "imported_fields",
    "protocol",
    "checks",
];
const LARGEST_BYTES: usize = 64 << 10;
/// So that an admin can read all of it.
const LONGEST_LIST: usize = 64;
const LONGEST_TEXT: usize = 2048;
const DEEPEST: usize = 24;
/// Stands for a reference that the admin has yet to give.
const UNSET: &str = "unset:";

/// A valid proposal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    name: String,
    terms: Terms,
    /// What the registry has to say of it.
    notes: Vec<String>,
}

/// Why a proposal was not taken in. It is judged without the local files, so the platform may be told.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Objection {
    /// The kind of fault.
    pub code: Code,
    /// A word that narrows it.
    pub reason: &'static str,
    /// The cause and the remedy. It may quote the proposal, but never what looks like a credential.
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
        if json.len() > LARGEST_BYTES {
            return Err(too_large("a proposal has at most 64 KiB"));
        }
        match legate_protocol::parse_unambiguous(json) {
            Some(Value::Object(terms)) => Self::new(name, terms),
            _ => {
                Err(Objection::invalid("json", "a proposal is one JSON object, in which no key is repeated"))
            }
        }
    }

    /// Checks the terms, and holds them against the registry.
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
        check_bounds(&whole, 0)?;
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
        if terms.get("kind").is_some_and(|kind| kind == "login" || kind == "linked_device") {
            return Err(local_only("use this kind"));
        }
        let declared = load(name, &terms)?;
        if !declared.credential.stored_values.is_empty() {
            return Err(local_only("fill a value from a store"));
        }
        if declared.max_request_bytes > DEFAULT_REQUEST_BYTES
            || declared.max_response_bytes > DEFAULT_RESPONSE_BYTES
        {
            return Err(local_only("raise a limit on size"));
        }
        let notes =
            registry::hold_against(&declared, &mut terms).map_err(|why| Objection::invalid("value", why))?;
        if terms != *whole.as_object().unwrap_or(&terms) {
            load(name, &terms)?;
        }
        Ok(Self { name: name.into(), terms, notes })
    }

    /// The connection's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it says.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// What the registry has to say of it.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Names all that an admin reviews.
    pub fn digest(&self) -> String {
        digest_of_terms(&self.name, &self.terms)
    }
}

/// So that terms load before the admin has said where their secrets are.
pub(crate) fn with_stand_ins(terms: &Terms) -> Terms {
    let mut terms = terms.clone();
    for (field, reference) in terms.get_mut("secrets").and_then(Value::as_object_mut).into_iter().flatten() {
        if reference == "" {
            *reference = format!("{UNSET}{field}").into();
        }
    }
    terms
}

/// Through the same reader as a file, so that nothing is approved which would then not load.
fn load(name: &str, terms: &Terms) -> Result<Arc<Connection>, Objection> {
    let mut document = DocumentMut::new();
    write_terms(&mut document, &Terms::new(), &with_stand_ins(terms));
    let source = Source::new(Path::new(name), Path::new(""), document.to_string());
    match connection::parse(name, &source, None).map_err(|problem| problem.message) {
        Ok(Grant::Approved(connection)) => Ok(connection),
        Ok(Grant::Revoked) => Err(local_only("revoke")),
        Err(why) if why.contains("unknown key `") || why.contains("cannot be used in `input`") => {
            Err(Objection::unsupported(why))
        }
        Err(why) => Err(Objection::invalid("value", why)),
    }
}

fn check_bounds(value: &Value, depth: usize) -> Result<(), Objection> {
    if let Some((key, _)) = value.as_object().into_iter().flatten().find(|(_, inner)| inner.is_null()) {
        return Err(Objection::invalid("value", format!("`{key:.64}` is null; leave the key out")));
    }
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(object) if object.keys().all(|key| key.len() <= LONGEST_TEXT) => {
            object.values().collect()
        }
        Value::String(text) if text.len() <= LONGEST_TEXT => Vec::new(),
        Value::Object(_) | Value::String(_) => {
            return Err(too_large(format!("no text may be over {LONGEST_TEXT} bytes")));
        }
        Value::Null => {
            return Err(Objection::invalid("value", "a list holds null; take it out"));
        }
        // Beyond that, two numbers could share a digest.
        Value::Number(number) if number.as_f64().is_none_or(|number| number.abs() >= 2f64.powi(53)) => {
            return Err(Objection::invalid("value", "a number is too large"));
        }
        Value::Number(_) | Value::Bool(_) => Vec::new(),
    };
    if inner.len() > LONGEST_LIST || depth > DEEPEST {
        return Err(too_large(format!(
            "a list or an object has at most {LONGEST_LIST} entries, and {DEEPEST} levels"
        )));
    }
    inner.into_iter().try_for_each(|inner| check_bounds(inner, depth + 1))
}

fn too_large(detail: impl ToString) -> Objection {
    Objection { code: Code::SizeExceeded, ..Objection::invalid("proposal", detail) }
}

fn local_only(what: impl std::fmt::Display) -> Objection {
    Objection::invalid("local_only", format!("only the agent's admin may {what}; take it out"))
}
