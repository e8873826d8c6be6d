//! Merges a changed proposal into a file that the admin may have edited (LEGATE-SEC-018).
//!
//! It is a three-way merge. A field that still says what was last approved follows the proposal. Any other
//! field is the admin's edit, and stays.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::{Change, Terms};

/// The fields of the terms that were last approved, as digests.
///
/// It is kept in the connection's file, so that it reaches every replica with that file. Digests keep it
/// short, and out of the way of an admin's search and replace.
#[derive(Debug, Default)]
pub(crate) struct Baseline {
    fields: HashSet<String>,
    values: BTreeSet<String>,
}

impl Baseline {
    pub(crate) fn of(terms: &Terms) -> Self {
        let mut baseline = Self::default();
        baseline.add(&[], terms);
        baseline
    }

    /// Reads what [`Self::text`] wrote. A damaged entry matches no value, so its field counts as edited.
    pub(crate) fn parse(text: &str) -> Self {
        let values: BTreeSet<_> = text.split_whitespace().map(str::to_owned).collect();
        let fields = values.iter().filter_map(|entry| Some(entry.split_once(':')?.0.to_owned())).collect();
        Self { fields, values }
    }

    pub(crate) fn text(&self) -> String {
        Vec::from_iter(self.values.iter().map(String::as_str)).join(" ")
    }

    fn add(&mut self, parent: &[&str], table: &Terms) {
        for (key, value) in table {
            let path = [parent, &[key]].concat();
            self.fields.insert(field_digest(&path));
            self.values.insert(entry(&path, value));
            if let Some(inner) = value.as_object().filter(|_| is_merged_by_key(&path)) {
                self.add(&path, inner);
            }
        }
    }

    fn says(&self, path: &[&str], value: Option<&Value>) -> bool {
        match value {
            Some(value) => self.values.contains(&entry(path, value)),
            None => !self.fields.contains(&field_digest(path)),
        }
    }
}

fn digest(json: &Value, bytes: usize) -> String {
    hex::encode(
        &legate_protocol::sha256(&serde_json_canonicalizer::to_vec(json).unwrap_or_default())[..bytes],
    )
}

fn field_digest(path: &[&str]) -> String {
    digest(&json!(path), 4)
}

fn entry(path: &[&str], value: &Value) -> String {
    format!("{}:{}", field_digest(path), digest(&json!([path, value]), 8))
}

/// Every other value is merged whole, since half of a list or of a schema could mean anything.
fn is_merged_by_key(path: &[&str]) -> bool {
    is_collection(path) || matches!(path, ["oauth"] | ["actions", _])
}

/// A table whose entries do not depend on each other, so that a missing table is an empty one.
fn is_collection(path: &[&str]) -> bool {
    matches!(path, ["secrets" | "values" | "headers" | "query" | "actions"])
}

/// What is known of where the file's fields came from.
pub(crate) enum History {
    Known(Baseline),
    /// Any field may be the admin's, so a proposal only adds fields and rewords them.
    Unknown,
    /// The admin wrote the file, and now imports other values for it. What the import leaves out stays.
    Superseded,
}

pub(crate) struct Merged {
    pub(crate) terms: Terms,
    /// Each field in which the file goes on differing from the proposal: `old` is kept, and `new` was proposed.
    pub(crate) kept: Vec<Change>,
}

/// `take` names the fields that follow the proposal even if the admin has edited them.
pub(crate) fn merge(
    file: &Terms,
    proposed: &Terms,
    history: &History,
    take: &[String],
) -> Result<Merged, String> {
    let mut merger = Merger { history, take, taken: HashSet::new(), kept: Vec::new() };
    let mut terms = merger.table(&[], file, proposed);

    // A connection has origins or devices, so the admin's choice of one rules out the other.
    if terms.contains_key("origins") && terms.contains_key("devices") {
        let (own, other) =
            if file.contains_key("origins") { ("origins", "devices") } else { ("devices", "origins") };
        if matches!(history, History::Superseded) || merger.taken.contains(other) {
            terms.remove(own);
            merger.kept.retain(|kept| kept.field != own);
        } else {
            merger.kept.push(Change { field: other.into(), old: None, new: terms.remove(other) });
        }
    }
    for (one, other) in [("origins", "devices"), ("devices", "origins")] {
        if merger.taken.contains(one) && !terms.contains_key(one) && !terms.contains_key(other) {
            terms.extend(proposed.get(other).map(|value| (other.into(), value.clone())));
            merger.kept.retain(|kept| kept.field != other);
        }
    }

    match take.iter().find(|field| !merger.taken.contains(*field)) {
        Some(field) => {
            Err(format!("the file and the proposal do not differ in `{field}`, so it cannot be taken"))
        }
        None => Ok(Merged { terms, kept: merger.kept }),
    }
}

impl Merged {
    /// Drops the secrets and values that the proposal does not name, and says whether there were any.
    pub(crate) fn drop_unproposed_fields(&mut self) -> bool {
        let Self { terms, kept } = self;
        let dropped = kept.extract_if(.., |kept| {
            let Some((table @ ("secrets" | "values"), field)) = kept.field.split_once('.') else {
                return false;
            };
            let fields = terms.get_mut(table).and_then(Value::as_object_mut);
            kept.new.is_none() && fields.and_then(|fields| fields.remove(field)).is_some()
        });
        dropped.count() > 0
    }
}

struct Merger<'a> {
    history: &'a History,
    take: &'a [String],
    taken: HashSet<String>,
    kept: Vec<Change>,
}

impl Merger<'_> {
    fn table(&mut self, parent: &[&str], file: &Terms, proposed: &Terms) -> Terms {
        let keys: BTreeSet<_> = file.keys().chain(proposed.keys()).collect();
        let merged = keys.into_iter().filter_map(|key| {
            Some((key.clone(), self.field(&[parent, &[key]].concat(), file.get(key), proposed.get(key))?))
        });
        merged.collect()
    }

    fn field(&mut self, path: &[&str], file: Option<&Value>, proposed: Option<&Value>) -> Option<Value> {
        let field = path.join(".");
        if file == proposed {
            return file.cloned();
        }
        if self.take.contains(&field) {
            self.taken.insert(field);
            return proposed.cloned();
        }

        let empty = Terms::new();
        let [own, theirs] = [file, proposed].map(|value| match value {
            Some(value) => value.as_object().filter(|_| is_merged_by_key(path)),
            None => is_collection(path).then_some(&empty),
        });
        if let Some((own, theirs)) = own.zip(theirs) {
            let merged = self.table(path, own, theirs);
            return (!merged.is_empty()).then(|| merged.into());
        }

        let is_wording = matches!(path, ["provider"] | ["actions", _, "description"]);
        let follows_proposal = match self.history {
            History::Known(baseline) => baseline.says(path, file),
            History::Unknown => file.is_none() || is_wording && proposed.is_some(),
            History::Superseded => proposed.is_some(),
        };
        if follows_proposal {
            return proposed.cloned();
        }
        // A blank asks the admin for a value, so the admin's value is no disagreement.
        if proposed.is_none_or(|proposed| proposed != "") {
            self.kept.push(Change { field, old: file.cloned(), new: proposed.cloned() });
        }
        file.cloned()
    }
}
