//! The base of a three-way merge, which tells the admin's edits from proposed values (LEGATE-SEC-018).

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Terms;

/// Replaces the digest of a value that the admin chose. No value has this digest.
const EDITED: &str = "edited";

/// A digest of the value that each field last took from a proposal.
///
/// The digests are stored in the connection's file, so that they reach every replica. They are shorter than
/// the values, and an admin's search and replace does not change them.
#[derive(Clone, Debug, Default)]
pub(crate) struct MergeBase(BTreeMap<String, String>);

impl MergeBase {
    pub(crate) fn of(terms: &Terms) -> Self {
        let mut merge_base = Self::default();
        terms.iter().for_each(|(key, value)| merge_base.replace(&[key], None, Some(value)));
        merge_base
    }

    /// Reads what [`Self::text`] wrote. A damaged entry matches no value, so its field counts as edited.
    pub(crate) fn parse(text: &str) -> Self {
        let entries = text.split_whitespace().filter_map(|entry| entry.split_once(':'));
        Self(entries.map(|(field, value)| (field.into(), value.into())).collect())
    }

    pub(crate) fn text(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(field, value)| format!("{field}:{value}"))).join(" ")
    }

    /// Returns whether the field last took `value` from a proposal. `None` means that the proposal left the
    /// field out.
    pub(super) fn matches_base(&self, path: &[&str], value: Option<&Value>) -> bool {
        self.0.get(&field_digest(path)) == value.map(|value| value_digest(path, value)).as_ref()
    }

    /// Records that the field and its nested keys changed from `old` to the proposed `new`.
    pub(super) fn replace(&mut self, path: &[&str], old: Option<&Value>, new: Option<&Value>) {
        let [old_keys, new_keys] =
            [old, new].map(|value| value.and_then(Value::as_object).filter(|_| is_merged_by_key(path)));
        for (key, value) in old_keys.into_iter().flatten() {
            self.replace(&[path, &[key]].concat(), Some(value), None);
        }
        for (key, value) in new_keys.into_iter().flatten() {
            self.replace(&[path, &[key]].concat(), None, Some(value));
        }
        self.set(path, new);
    }

    /// Records the field alone, and not the keys in it.
    pub(super) fn set(&mut self, path: &[&str], value: Option<&Value>) {
        match value {
            Some(value) => self.0.insert(field_digest(path), value_digest(path, value)),
            None => self.0.remove(&field_digest(path)),
        };
    }

    /// Records that a proposal named a field that the admin owns. If the admin deletes the field, it then
    /// stays deleted.
    pub(super) fn mark_edited(&mut self, path: &[&str]) {
        self.0.entry(field_digest(path)).or_insert_with(|| EDITED.into());
    }
}

fn digest(json: &Value) -> String {
    hex::encode(&legate_protocol::sha256(&serde_json_canonicalizer::to_vec(json).unwrap_or_default())[..8])
}

fn field_digest(path: &[&str]) -> String {
    digest(&json!(path))
}

fn value_digest(path: &[&str], value: &Value) -> String {
    digest(&json!([path, value]))
}

/// Returns whether this table is merged key by key. Other values are merged whole, because a partly merged
/// list or schema could mean anything.
pub(super) fn is_merged_by_key(path: &[&str]) -> bool {
    is_collection(path) || matches!(path, ["oauth"] | ["actions", _])
}

/// Returns whether this table has independent entries, so that a missing table equals an empty one.
pub(super) fn is_collection(path: &[&str]) -> bool {
    matches!(path, ["secrets" | "values" | "headers" | "query" | "actions"])
}
