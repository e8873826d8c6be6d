//! Edits `allowlist.toml`. An edit splices the text, so comments and layout elsewhere stay as they were.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use legate_allowlist::{Origin, RuleSpec};
use legate_dial::Pin;

use super::entry::{KeyValue, device_text, quoted, rule_keys};
use super::saving::Original;
use super::{EntryKind, SaveError, lists, rule_text, spans};
use legate_policy::parse::{Source, parse_allowlist};
use legate_policy::{ConfigDir, DeviceName, Policy, Problem, Problems, Rules};

/// `allowlist.toml`, with changes that are not saved yet.
#[derive(Debug)]
pub struct AllowlistEdit {
    original: Original,
    text: String,
    /// The kinds of entry that the file writes inline, as in `allow = [{ ... }]`. Those cannot be edited.
    inline_kinds: Vec<(EntryKind, Problem)>,
    blocking_problem: Option<Problem>,
}

impl AllowlistEdit {
    /// Reads the file. It only has to be valid TOML, so that an edit can fix it. A missing file counts as
    /// empty.
    pub fn open(directory: &ConfigDir) -> Result<Self, Problems> {
        let original = Original::read(directory, directory.allowlist_file())?;
        let inline_kinds = spans::inline_kinds(&source(&original.file, &original.text))?;
        Ok(Self { text: original.text.clone(), original, inline_kinds, blocking_problem: None })
    }

    /// The file that is being changed.
    pub fn file(&self) -> &Path {
        &self.original.file
    }

    /// Adds an `[[allow]]` or a `[[deny]]` at the end.
    pub fn add_rule(&mut self, kind: EntryKind, rule: &RuleSpec) {
        self.append(kind, &rule_text(kind, rule));
    }

    /// Rewrites the keys in which `new` differs from `old`. The rule keeps its position and its other lines.
    pub fn change_rule(&mut self, kind: EntryKind, old: &RuleSpec, new: &RuleSpec) {
        self.check_editable(kind);
        // The ports that a rule has by default depend on `plain_http`.
        let must_rewrite = |key| key == "ports" && old.plain_http != new.plain_http;
        // The rule is found by its name, so the keys are changed in reverse order and the name changes last.
        for ((key, before), (_, after)) in rule_keys(old).into_iter().zip(rule_keys(new)).rev() {
            if before == after && !must_rewrite(key) {
                continue;
            }
            let fresh = after.as_ref().map(KeyValue::to_string);
            let Some((span, text)) = spans::splice(&self.source(), kind, &old.name, key, fresh.as_deref())
            else {
                continue;
            };
            let with_comments = match (&before, &after) {
                (Some(KeyValue::List(old)), Some(KeyValue::List(new))) => {
                    lists::with_entries(&self.text[span.clone()], old, new)
                }
                _ => None,
            };
            let text = with_comments.unwrap_or_else(|| text.replace('\n', self.newline()));
            self.text.replace_range(span, &text);
        }
    }

    /// Adds a `[[device]]` at the end.
    pub fn add_device(&mut self, name: &DeviceName, origin: &Origin, pin: Pin) {
        self.append(EntryKind::Device, &device_text(name, origin, pin));
    }

    /// Replaces the pin of each named device, and says whether all of the devices were found.
    pub fn set_device_pins(&mut self, pins: &HashMap<&str, Pin>) -> bool {
        let (mut text, mut copied, mut found) = (String::new(), 0, 0);
        for (name, span) in spans::pin_spans(&self.source()) {
            if let Some(pin) = pins.get(name.as_str()) {
                text.extend([&self.text[copied..span.start], &quoted(pin)]);
                (copied, found) = (span.end, found + 1);
            }
        }
        self.text.replace_range(..copied, &text);
        found == pins.len()
    }

    /// Returns the kinds of entry that have this name. A rule and a device may share a name.
    pub fn kinds_named(&self, name: &str) -> Vec<EntryKind> {
        spans::kinds_named(&self.source(), name)
    }

    /// Removes an entry. A comment above the entry stays, because it may be the heading of a whole section.
    pub fn remove(&mut self, kind: EntryKind, name: &str) {
        self.check_editable(kind);
        if let Some(span) = spans::entry_span(&self.source(), kind, name) {
            self.text.replace_range(span, "");
        }
    }

    /// Loads the changed text as the agent would, `[[test]]` included.
    pub fn validate(&self) -> Result<Rules, Problems> {
        if let Some(blocking_problem) = &self.blocking_problem {
            return Err(blocking_problem.clone().into());
        }
        self.original.check_size(&self.text)?;
        parse_allowlist(&self.source())
    }

    /// Returns the rules of the file as it was opened. If `loaded` has the same text, its rules are reused.
    pub fn rules_before(&self, loaded: Option<&Policy>) -> Result<Arc<Rules>, Problems> {
        let before = source(self.file(), &self.original.text);
        match loaded.and_then(|policy| policy.rules_parsed_from(&before)) {
            Some(rules) => Ok(rules),
            None => parse_allowlist(&before).map(Arc::new),
        }
    }

    /// Returns the whole text of the file, with the changes.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The change as a unified diff.
    pub fn diff(&self) -> String {
        self.original.diff(&self.text)
    }

    /// Validates the change, and saves the file atomically as UTF-8.
    pub fn save(&self) -> Result<(), SaveError> {
        self.validate().map_err(SaveError::Invalid)?;
        self.original.replace(&self.text)
    }

    fn append(&mut self, kind: EntryKind, entry: &str) {
        self.check_editable(kind);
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

    fn check_editable(&mut self, kind: EntryKind) {
        if let Some((_, problem)) = self.inline_kinds.iter().find(|(closed, _)| *closed == kind) {
            self.blocking_problem = Some(problem.clone());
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
