//! An edit of the allowlist, of one connection or of both, and what it changes for the platform.

use std::path::Path;
use std::sync::Arc;

use legate_authoring::{AllowlistEdit, ConnectionEdit, PolicyDiff, PolicyFiles};
use legate_policy::{Policy, Rules};

/// Changes that are reviewed together.
#[derive(Clone, Default)]
pub struct PolicyEdit<'a> {
    /// The edited allowlist, and the rules that it holds.
    pub allowlist: Option<(&'a AllowlistEdit, Arc<Rules>)>,
    /// A connection's file, and its new text.
    pub connection: Option<(&'a ConnectionEdit, &'a str)>,
}

/// One file that an edit changes.
pub(crate) struct EditedFile<'a> {
    pub(crate) path: &'a Path,
    /// The connection, or `None` for the allowlist.
    pub(crate) connection: Option<&'a ConnectionEdit>,
    pub(crate) text: &'a str,
    pub(crate) diff: String,
}

impl EditedFile<'_> {
    /// Returns the lines of the diff to show. They hide a secret that was pasted into a connection's file.
    pub(crate) fn shown_diff(&self, is_reference: impl Fn(&str) -> bool) -> Vec<String> {
        let masked = self.connection.map(|edit| edit.masked_diff(self.text, is_reference));
        masked.as_ref().unwrap_or(&self.diff).lines().map(str::to_owned).collect()
    }
}

impl<'a> PolicyEdit<'a> {
    /// Wraps an edit of the allowlist. Fails if the file would not load.
    pub fn of_allowlist(edit: &'a AllowlistEdit) -> anyhow::Result<Self> {
        let rules = anyhow::Context::context(edit.validate(), "the file would not load after this change")?;
        Ok(Self { allowlist: Some((edit, rules.into())), connection: None })
    }

    /// Wraps an edit of a connection.
    pub fn of_connection(edit: &'a ConnectionEdit, text: &'a str) -> Self {
        Self { allowlist: None, connection: Some((edit, text)) }
    }

    /// Returns the files whose text changes.
    pub(crate) fn files(&self) -> Vec<EditedFile<'a>> {
        let connection = self.connection.map(|(edit, text)| EditedFile {
            path: edit.file(),
            connection: Some(edit),
            text,
            diff: edit.diff(text),
        });
        let allowlist = self.allowlist.as_ref().map(|&(edit, _)| EditedFile {
            path: edit.file(),
            connection: None,
            text: edit.text(),
            diff: edit.diff(),
        });
        connection.into_iter().chain(allowlist).filter(|file| !file.diff.is_empty()).collect()
    }

    /// Compares `policy`, which was loaded from the files, with what the edit would make of it.
    pub fn effect(&self, policy: &Policy) -> anyhow::Result<PolicyDiff> {
        let before = self.allowlist.as_ref().map(|(edit, _)| edit.rules_before(Some(policy))).transpose()?;
        let state = self
            .connection
            .map(|(edit, text)| edit.state_of(text).map(|state| (edit.name(), state)))
            .transpose()?;
        let after = policy.edited(self.allowlist.as_ref().map(|(_, rules)| rules.clone()), state);
        let old = PolicyFiles::of_loaded(
            policy.edited(before, None),
            self.connection.map(|(edit, _)| (edit.name(), edit.text())),
        );
        let new = PolicyFiles::of_loaded(after, self.connection.map(|(edit, text)| (edit.name(), text)));
        Ok(PolicyDiff::between(&old, &new))
    }
}
