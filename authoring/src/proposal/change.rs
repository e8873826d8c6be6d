//! What a proposal would change, field by field.

use std::collections::BTreeSet;
use std::fmt;

use legate_policy::Tool;
use serde::Serialize;
use serde_json::Value;

use super::Terms;

const MAX_DETAILED_CHANGES: usize = 40;

/// One field that differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// The path of the field, such as `actions.close.path`.
    pub field: String,
    /// What the file says, if it has the field.
    pub old: Option<Value>,
    /// The new value, or `None` if the field would be removed.
    pub new: Option<Value>,
}

impl Change {
    /// Lists the fields in which a server's description of a tool differs from the pinned one.
    pub fn between_tools(pinned: &Tool, live: &Tool) -> Vec<Self> {
        let terms = |tool: &Tool| tool.definition().as_object().cloned().unwrap_or_default();
        Self::between(&terms(pinned), &terms(live))
    }

    pub(crate) fn between(old: &Terms, new: &Terms) -> Vec<Self> {
        let mut changes = Vec::new();
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let empty = Terms::new();
            let as_table =
                |value: Option<&Value>| value.map_or(Some(empty.clone()), |value| value.as_object().cloned());
            match (as_table(old.get(key)), as_table(new.get(key))) {
                _ if old.get(key) == new.get(key) => {}
                (Some(old), Some(new)) if old != new => {
                    let inner = Self::between(&old, &new).into_iter();
                    changes.extend(
                        inner.map(|change| Self { field: format!("{key}.{}", change.field), ..change }),
                    );
                }
                _ => changes.push(Self {
                    field: key.clone(),
                    old: old.get(key).cloned(),
                    new: new.get(key).cloned(),
                }),
            }
        }
        changes
    }

    /// Describes each change on one line. In a long list, an action that is added or removed gets only one line.
    pub fn summarise(changes: &[Self]) -> Vec<String> {
        fn action_of(change: &Change) -> Option<(&str, &str)> {
            change.field.strip_prefix("actions.")?.split_once('.')
        }
        let is_whole = |change: &&Self| {
            changes.len() > MAX_DETAILED_CHANGES && (change.old.is_none() || change.new.is_none())
        };
        let paths = changes.iter().filter(is_whole).filter_map(action_of).filter(|(_, key)| *key == "path");
        let whole = BTreeSet::from_iter(paths.map(|(name, _)| name));
        let is_shown = |change: &&Self| {
            action_of(change).is_none_or(|(name, key)| key == "path" || !whole.contains(name))
        };
        changes.iter().filter(is_shown).map(Self::to_string).collect()
    }

    /// Describes a proposed change that is not made because the admin has edited the field.
    pub fn as_kept(&self) -> String {
        let show = |value: &Option<Value>| value.as_ref().map_or("left out".into(), Value::to_string);
        format!("{}: stays {} (proposed: {})", self.field, show(&self.old), show(&self.new))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "changed {}: {old} -> {new}", self.field),
            (None, Some(new)) => write!(f, "added   {}: {new}", self.field),
            (old, None) => write!(f, "removed {}: {}", self.field, old.as_ref().unwrap_or(&Value::Null)),
        }
    }
}
