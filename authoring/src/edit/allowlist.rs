//! Changing `allowlist.toml`. The text is cut and added to, so every other byte stays as it was.

use std::path::Path;
use std::sync::Arc;

use legate_allowlist::{Origin, RuleSpec};
use legate_dial::Pin;

use super::entry::{device_text, quoted, rule_keys};
use super::saving::Original;
use super::{EntryKind, SaveError, layout, rule_text};
use legate_policy::reading::Source;
use legate_policy::{ConfigDir, DeviceName, Policy, Problem, Problems, Rules, allowlist_file};

/// `allowlist.toml`, with changes that are not saved yet.
#[derive(Debug)]
pub struct AllowlistEdit {
    original: Original,
    text: String,
    /// The kinds that the file writes in a form that no `[[section]]` can be added to.
    closed_kinds: Vec<(EntryKind, Problem)>,
    obstacle: Option<Problem>,
}

impl AllowlistEdit {
    /// Reads the file, which need only be TOML, so that an edit can mend it. A missing file is an empty one.
    pub fn open(directory: &ConfigDir) -> Result<Self, Problems> {
        let original = Original::read(directory.allowlist_file())?;
        let closed_kinds = layout::closed_kinds(&source(&original.file, &original.text))?;
        Ok(Self { text: original.text.clone(), original, closed_kinds, obstacle: None })
    }

    /// The file that is being changed.
    pub fn file(&self) -> &Path {
        &self.original.file
    }

    /// Adds an `[[allow]]` or a `[[deny]]` at the end.
    pub fn add_rule(&mut self, kind: EntryKind, rule: &RuleSpec) {
        self.append(kind, &rule_text(kind, rule));
    }

    /// Rewrites the keys in which `new` differs from `old`. The rule keeps its place, and its other lines.
    pub fn change_rule(&mut self, kind: EntryKind, old: &RuleSpec, new: &RuleSpec) {
        self.note_obstacle(kind);
        // The ports that a rule has by default depend on `plain_http`.
        let is_due = |key| key == "ports" && old.plain_http != new.plain_http;
        // Backwards, since the rule is found by its name.
        for ((key, before), (_, after)) in rule_keys(old).into_iter().zip(rule_keys(new)).rev() {
            if (before != after || is_due(key))
                && let Some((span, text)) =
                    layout::splice(&self.source(), kind, &old.name, key, after.as_deref())
            {
                self.text.replace_range(span, &text.replace('\n', self.newline()));
            }
        }
    }

    /// Adds a `[[device]]` at the end.
    pub fn add_device(&mut self, name: &DeviceName, origin: &Origin, pin: Pin) {
        self.append(EntryKind::Device, &device_text(name, origin, pin));
    }

    /// Replaces the pin of the device `name`, and says whether there is such a device.
    pub fn set_device_pin(&mut self, name: &str, pin: Pin) -> bool {
        let span = layout::value_span(&self.source(), EntryKind::Device, name, "pin");
        span.map(|span| self.text.replace_range(span, &quoted(pin))).is_some()
    }

    /// The kinds of entry that have this name. A rule and a device may share one.
    pub fn kinds_named(&self, name: &str) -> Vec<EntryKind> {
        layout::kinds_named(&self.source(), name)
    }

    /// Removes an entry, with the comment that stands directly above it.
    pub fn remove(&mut self, kind: EntryKind, name: &str) {
        self.note_obstacle(kind);
        if let Some(span) = layout::entry_span(&self.source(), kind, name) {
            self.text.replace_range(span, "");
        }
    }

    /// Loads the changed text as the agent would, `[[test]]` included.
    pub fn validate(&self) -> Result<Rules, Problems> {
        if let Some(obstacle) = &self.obstacle {
            return Err(obstacle.clone().into());
        }
        self.original.check_size(&self.text)?;
        allowlist_file::parse(&self.source())
    }

    /// The rules of the file as it was opened. They are taken from `loaded` if that has the same text.
    pub fn rules_before(&self, loaded: Option<&Policy>) -> Result<Arc<Rules>, Problems> {
        let before = source(self.file(), &self.original.text);
        match loaded.map(|policy| &policy.rules) {
            Some((digest, rules)) if *digest == before.digest() => Ok(rules.clone()),
            _ => allowlist_file::parse(&before).map(Arc::new),
        }
    }

    /// The whole file, as it would be.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The change as a unified diff.
    pub fn diff(&self) -> String {
        self.original.diff(&self.text)
    }

    /// Validates the change, and saves it by rename, in the encoding that the file had.
    pub fn save(&self) -> Result<(), SaveError> {
        self.validate().map_err(SaveError::Invalid)?;
        self.original.replace(&self.text)
    }

    fn append(&mut self, kind: EntryKind, entry: &str) {
        self.note_obstacle(kind);
        let newline = self.newline();
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push_str(newline);
        }
        if self.text.lines().next_back().is_some_and(|last| !last.trim().is_empty()) {
            self.text.push_str(newline);
        }
        self.text.push_str(&entry.replace('\n', newline));
    }

    fn newline(&self) -> &'static str {
        if self.text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) { "\r\n" } else { "\n" }
    }

    fn note_obstacle(&mut self, kind: EntryKind) {
        if let Some((_, problem)) = self.closed_kinds.iter().find(|(closed, _)| *closed == kind) {
            self.obstacle = Some(problem.clone());
        }
    }

    fn source(&self) -> Source {
        source(self.file(), &self.text)
    }
}

/// The allowlist names no other file, so it needs no base for relative paths.
fn source(file: &Path, text: &str) -> Source {
    Source::new(file, Path::new(""), text.to_owned())
}
