//! Merges a changed proposal into a file that the admin may have edited (LEGATE-SEC-018).
//!
//! This is a three-way merge. A field that still has its last proposed value follows the new proposal. Any
//! other field is the admin's edit. It remains the admin's edit even if a later proposal has the same value.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::merge_base::{MergeBase, is_collection, is_merged_by_key};
use super::{Change, Terms};

/// What is known of where the file's fields came from.
pub(crate) enum History {
    Known(MergeBase),
    /// Any field may be the admin's, so a proposal only adds fields and rewords them.
    Unknown,
    /// The admin wrote the file, and now imports other values for it. What the import leaves out stays.
    Superseded,
}

pub(crate) struct Merged {
    pub(crate) terms: Terms,
    /// Each field in which the file goes on differing from the proposal: `old` is kept, and `new` was proposed.
    pub(crate) kept: Vec<Change>,
    /// The base for the next merge.
    pub(crate) merge_base: MergeBase,
}

/// `take` names the fields that follow the proposal even if the admin has edited them.
pub(crate) fn merge(
    file: &Terms,
    proposed: &Terms,
    history: &History,
    take: &[String],
) -> Result<Merged, String> {
    let merge_base = match history {
        History::Known(merge_base) => merge_base.clone(),
        History::Unknown | History::Superseded => MergeBase::default(),
    };
    let mut merger = Merger { history, take, taken: HashSet::new(), kept: Vec::new(), merge_base };
    let mut terms = merger.terms(file.clone(), proposed.clone());

    // A connection has origins or devices, so the admin's choice of one rules out the other.
    if terms.contains_key("origins") && terms.contains_key("devices") {
        let (own, other) =
            if file.contains_key("origins") { ("origins", "devices") } else { ("devices", "origins") };
        if matches!(history, History::Superseded) || merger.taken.contains(other) {
            terms.remove(own);
            merger.merge_base.set(&[own], None);
            merger.kept.retain(|kept| kept.field != own);
        } else {
            merger.kept.push(Change { field: other.into(), old: None, new: terms.remove(other) });
        }
    }
    for (one, other) in [("origins", "devices"), ("devices", "origins")] {
        if merger.taken.contains(one) && !terms.contains_key(one) && !terms.contains_key(other) {
            terms.extend(proposed.get(other).map(|value| (other.into(), value.clone())));
            merger.merge_base.set(&[other], proposed.get(other));
            merger.kept.retain(|kept| kept.field != other);
        }
    }

    match take.iter().find(|field| !merger.taken.contains(*field)) {
        Some(field) => {
            Err(format!("the file and the proposal do not differ in `{field}`, so it cannot be taken"))
        }
        None => Ok(Merged { terms, kept: merger.kept, merge_base: merger.merge_base }),
    }
}

impl Merged {
    /// Drops the secrets and values that the proposal does not name, and says whether there were any.
    pub(crate) fn drop_unproposed_fields(&mut self) -> bool {
        let Self { terms, kept, merge_base } = self;
        let dropped = kept.extract_if(.., |kept| {
            let Some((table @ ("secrets" | "values"), field)) = kept.field.split_once('.') else {
                return false;
            };
            let is_dropped = kept.new.is_none() && remove_entry(terms, table, field).is_some();
            if is_dropped {
                merge_base.set(&[table, field], None);
            }
            is_dropped
        });
        dropped.count() > 0
    }
}

struct Merger<'a> {
    history: &'a History,
    take: &'a [String],
    taken: HashSet<String>,
    kept: Vec<Change>,
    /// The merge base changes only for a field that follows the proposal, or that `take` names.
    merge_base: MergeBase,
}

impl Merger<'_> {
    /// Merges the top level. `secrets.NAME` and `values.NAME` count as one field. If the file and the
    /// proposal have that field in different tables, it is resolved here, before the tables are merged.
    fn terms(&mut self, mut file: Terms, mut proposed: Terms) -> Terms {
        let mut moved = Vec::new();
        for (own, theirs) in [("secrets", "values"), ("values", "secrets")] {
            let names = file.get(own).and_then(Value::as_object).into_iter().flat_map(Terms::keys);
            for name in Vec::from_iter(names.cloned()) {
                let Some(new) = remove_entry(&mut proposed, theirs, &name) else { continue };
                let Some(old) = remove_entry(&mut file, own, &name) else { continue };
                let (table, value) = self.moved_field(&name, (own, old), (theirs, new));
                moved.push((table, name, value));
            }
        }
        let mut terms = self.table(&[], &file, &proposed);
        for (table, name, value) in moved {
            if let Value::Object(entries) = terms.entry(table).or_insert_with(|| Terms::new().into()) {
                entries.insert(name, value);
            }
        }
        terms
    }

    /// Chooses between the file's table and value for `name`, and the proposal's.
    fn moved_field<'t>(
        &mut self,
        name: &str,
        (own, old): (&'t str, Value),
        (theirs, new): (&'t str, Value),
    ) -> (&'t str, Value) {
        let field = format!("{own}.{name}");
        let names = [field.clone(), format!("{theirs}.{name}"), own.into(), theirs.into()];
        let taken = Vec::from_iter(names.into_iter().filter(|name| self.take.contains(name)));
        let follows_proposal = match self.history {
            History::Known(merge_base) => merge_base.matches_base(&[own, name], Some(&old)),
            History::Unknown => false,
            History::Superseded => new != "",
        };
        if !follows_proposal && taken.is_empty() {
            self.kept.push(Change { field, old: Some(old.clone()), new: Some(new) });
            return (own, old);
        }
        self.taken.extend(taken);
        self.merge_base.set(&[own, name], None);
        self.merge_base.set(&[theirs, name], Some(&new));
        (theirs, new)
    }

    fn table(&mut self, parent: &[&str], file: &Terms, proposed: &Terms) -> Terms {
        let keys: BTreeSet<_> = file.keys().chain(proposed.keys()).collect();
        let merged = keys.into_iter().filter_map(|key| {
            Some((key.clone(), self.field(&[parent, &[key]].concat(), file.get(key), proposed.get(key))?))
        });
        merged.collect()
    }

    fn field(&mut self, path: &[&str], file: Option<&Value>, proposed: Option<&Value>) -> Option<Value> {
        let field = path.join(".");
        if file != proposed && self.take.contains(&field) {
            self.taken.insert(field);
            self.merge_base.replace(path, file, proposed);
            return proposed.cloned();
        }
        let is_wording = matches!(path, ["provider"] | ["actions", _, "description"]);
        let follows_proposal = match self.history {
            History::Known(merge_base) => merge_base.matches_base(path, file),
            History::Unknown => file.is_none() || is_wording && proposed.is_some(),
            History::Superseded => proposed.is_some(),
        };
        if !follows_proposal && proposed.is_some() {
            self.merge_base.mark_edited(path);
        }

        let empty = Terms::new();
        let [own, theirs] = [file, proposed].map(|value| match value {
            Some(value) => value.as_object().filter(|_| is_merged_by_key(path)),
            None => is_collection(path).then_some(&empty),
        });
        if let Some((own, theirs)) = own.zip(theirs) {
            let taken_before = self.taken.len();
            let merged = self.table(path, own, theirs);
            let is_proposed = |(key, value): (&String, _)| {
                self.merge_base.matches_base(&[path, &[key]].concat(), Some(value))
            };
            let is_given_up =
                self.taken.len() > taken_before && merged == *theirs && merged.iter().all(is_proposed);
            if follows_proposal || is_given_up {
                self.merge_base.set(path, proposed);
            }
            return (!merged.is_empty() || file == proposed).then(|| merged.into());
        }

        if follows_proposal {
            self.merge_base.replace(path, file, proposed);
            return proposed.cloned();
        }
        // A blank asks the admin for a value, so the admin's value is no disagreement.
        let fills_blank = file.is_some() && proposed.is_some_and(|proposed| proposed == "");
        if file != proposed && !fills_blank {
            self.kept.push(Change { field, old: file.cloned(), new: proposed.cloned() });
        }
        file.cloned()
    }
}

fn remove_entry(terms: &mut Terms, table: &str, name: &str) -> Option<Value> {
    terms.get_mut(table)?.as_object_mut()?.remove(name)
}
