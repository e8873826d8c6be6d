//! Writes a connection's file: either the terms that the admin reviewed, or a tombstone (LEGATE-SEC-018).

mod terms;

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use toml_edit::{Document, DocumentMut, Item};

use super::saving::Original;
use super::{SaveError, Setting, comments, settings};
use crate::proposal::quoted;
use crate::warnings::connection_warnings;
use crate::{Change, Terms};
use legate_policy::parse::{NAME_RULE, Source, is_name, parse_connection, terms_of};
use legate_policy::{AgentConfig, Class, ConfigDir, Connection, ConnectionState, Policy, Problem, Tool};

pub use terms::Answers;

const REVOKED: &str = "it has been revoked; to use the name again, remove this file first";

/// An edit of one connection's file. The file need not exist yet.
#[derive(Debug)]
pub struct ConnectionEdit {
    name: String,
    directory: ConfigDir,
    original: Original,
}

/// A connection's file as it would be after the edit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The connection that the new file defines.
    pub connection: Arc<Connection>,
    /// How the new terms differ from the current ones.
    pub changes: Vec<Change>,
    /// The admin's edits that are kept. In each, `old` is the value that stays, and `new` is the proposed
    /// value.
    pub kept: Vec<Change>,
    /// The names of the fields under `[secrets]`.
    pub secrets: Vec<String>,
    /// The secrets and the values that the admin has yet to give.
    pub blanks: [Vec<String>; 2],
    /// The text of the new file.
    pub text: String,
}

impl ConnectionEdit {
    /// Reads the file of the connection `name`.
    pub fn open(directory: &ConfigDir, name: &str) -> Result<Self, Problem> {
        if !is_name(name) {
            let message = format!("a connection's name is {NAME_RULE}");
            return Err(Problem { file: directory.path().join("connections"), line: None, message });
        }
        Ok(Self {
            name: name.into(),
            directory: directory.clone(),
            original: Original::read(directory, directory.connection_file(name))?,
        })
    }

    /// The connection's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the file's path.
    pub fn file(&self) -> &Path {
        &self.original.file
    }

    /// Returns whether the file exists.
    pub fn exists(&self) -> bool {
        self.file().exists()
    }

    /// Returns those keys of the file that a proposal may set.
    pub fn terms(&self) -> Result<Terms, Problem> {
        self.keys().map(terms_of)
    }

    /// Returns every key of the file.
    pub fn keys(&self) -> Result<Terms, Problem> {
        self.source(&self.original.text).json()
    }

    /// Returns the file's text as it was read.
    pub fn text(&self) -> &str {
        &self.original.text
    }

    /// Returns the file's text with each of these MCP tools pinned in a class. A tool with `None` is
    /// unpinned.
    pub fn with_tools<'t>(
        &self,
        tools: impl IntoIterator<Item = (&'t str, Option<(&'t Tool, Class)>)>,
    ) -> Result<String, Problem> {
        let mut document = self.document()?;
        let wrong_layout = || self.problem("write [mcp] as a section, and each tool as [mcp.tools.NAME]");
        let mcp = document.get_mut("mcp").and_then(Item::as_table_mut).ok_or_else(wrong_layout)?;
        let pinned =
            mcp.entry("tools").or_insert_with(toml_edit::table).as_table_mut().ok_or_else(wrong_layout)?;
        pinned.set_implicit(true);
        for (name, pin) in tools {
            let Some((tool, class)) = pin else {
                pinned.remove(name);
                continue;
            };
            let entry = pinned
                .entry(name)
                .or_insert_with(toml_edit::table)
                .as_table_mut()
                .ok_or_else(wrong_layout)?;
            let schemas =
                [("input_schema", Some(&tool.input_schema)), ("output_schema", tool.output_schema.as_ref())];
            let texts = [
                ("class", Some(class.as_str().to_owned())),
                ("description", Some(tool.description().into())),
            ];
            for (key, text) in
                texts.into_iter().chain(schemas.map(|(key, schema)| (key, schema.map(Value::to_string))))
            {
                match text {
                    Some(text) => entry[key] = toml_edit::value(quoted(&text)),
                    None => drop(entry.remove(key)),
                }
            }
        }
        let text = self.text_of(&document);
        self.state_of(&text).map(|_| text)
    }

    /// Drafts the file with single keys changed. The file need not load as it is, so that an edit can fix it.
    pub fn draft_settings(&self, changes: &[Setting]) -> Result<Draft, Problem> {
        let mut document = self.document()?;
        settings::apply(&mut document, changes).ok_or_else(|| {
            self.problem("a table in it has an unusual layout; make this change in an editor")
        })?;
        let text = if changes.is_empty() { self.original.text.clone() } else { self.text_of(&document) };
        let ConnectionState::Approved(connection) = self.state_of(&text)? else {
            return Err(self.problem(REVOKED));
        };
        let (changes, kept, secrets, blanks) = Default::default();
        Ok(Draft { connection, changes, kept, secrets, blanks, text })
    }

    /// Parses `text` as this connection's file.
    pub fn state_of(&self, text: &str) -> Result<ConnectionState, Problem> {
        parse_connection(&self.name, &self.source(text), None).map_err(as_draft)
    }

    fn document(&self) -> Result<DocumentMut, Problem> {
        self.original.text.parse().map_err(|_| self.problem("it is not valid TOML"))
    }

    fn text_of(&self, document: &DocumentMut) -> String {
        let text = comments::restore(&self.original.text, document.to_string());
        // `toml_edit` ends every line with LF, so CRLF has to be restored.
        if self.original.text.contains("\r\n") {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text
        }
    }

    /// Checks that the draft would load with the agent's stores, and would not stop any other connection.
    pub fn check(&self, draft: &Draft, agent: &AgentConfig, policy: &Policy) -> Result<(), Problem> {
        parse_connection(&self.name, &self.source(&draft.text), Some(agent)).map_err(as_draft)?;
        let own = &draft.connection;
        if let Some(why) = policy.hooks().find_map(|hook| hook.exposed_secret_error(own)) {
            return Err(as_draft(self.problem(why)));
        }
        for other in policy.connections().filter(|other| other.name != self.name).chain([own]) {
            if let Some(why) = own.exposed_secret_error(other) {
                return Err(as_draft(self.problem(why)));
            }
            if let Some((value, secret)) = other.credential.value_exposing_secret_of(&own.credential) {
                return Err(self.problem(format!(
                    "the connection `{name}` would stop serving: its `{value}` under [values] is never redacted, and \
                     reads what would be the secret `{secret}` here. Keep the secret elsewhere and give that \
                     reference for `{secret}`, or first move `{value}` to [secrets] in {name}.toml",
                    name = other.name
                )));
            }
        }
        Ok(())
    }

    /// Returns the file's text with `revoked_at` added, or `None` if the file is revoked already. If the old
    /// text would not load, it is kept as a comment.
    pub fn tombstone(&self) -> Option<String> {
        let (old, mark) = (&self.original.text, format!("revoked_at = {:.0}\n", Timestamp::now()));
        let is_tombstone = |text: &str| {
            parse_connection(&self.name, &self.source(text), None) == Ok(ConnectionState::Revoked)
        };
        let commented =
            || old.lines().map(|line| format!("# {}\n", legate_policy::Inert(line))).collect::<String>();
        let marked = Some([mark.as_str(), old].concat()).filter(|text| is_tombstone(text));
        (!is_tombstone(old)).then(|| marked.unwrap_or_else(|| mark + &commented()))
    }

    /// Returns the change from the current file to `text`, as a unified diff.
    pub fn diff(&self, text: &str) -> String {
        self.original.diff(text)
    }

    /// Like [`Self::diff`], but for display. A value in `[secrets]` that is not a reference may be a pasted secret, so it
    /// is hidden.
    pub fn masked_diff(&self, text: &str, is_reference: impl Fn(&str) -> bool) -> String {
        let (mut old, document) = (self.original.text.clone(), Document::parse(&self.original.text).ok());
        let secrets = document.as_ref().and_then(|document| document.get("secrets")?.as_table_like());
        let values = secrets.into_iter().flat_map(|secrets| secrets.iter()).map(|(_, value)| value);
        let mut pasted = Vec::from_iter(
            values.filter(|value| !value.as_str().is_some_and(&is_reference)).filter_map(Item::span),
        );
        pasted.sort_by_key(|span| std::cmp::Reverse(span.start));
        pasted.into_iter().for_each(|span| old.replace_range(span, "(hidden)"));
        self.original.diff_from(&old, text)
    }

    /// Returns the warnings that `text` would get from `legate check` and the file does not get now. The allowlist is not
    /// considered.
    pub fn new_warnings(&self, text: &str) -> Vec<String> {
        let [before, mut after] = [self.text(), text].map(|text| match self.state_of(text) {
            Ok(ConnectionState::Approved(connection)) => Vec::from_iter(
                connection_warnings(&connection, None).into_iter().map(|warning| warning.message),
            ),
            _ => Vec::new(),
        });
        after.retain(|warning| !before.contains(warning));
        after
    }

    /// Saves `text` by rename, unless the file has changed since it was read.
    pub fn save(&self, text: &str) -> Result<(), SaveError> {
        self.original.replace(text)
    }

    fn source(&self, text: &str) -> Source {
        Source::new(self.file(), self.directory.path(), text.into())
    }

    fn problem(&self, message: impl ToString) -> Problem {
        Problem { file: self.file().into(), line: None, message: message.to_string() }
    }
}

/// Rewords a problem in a draft. The line number is dropped, because it refers to text that is not on disk.
fn as_draft(problem: Problem) -> Problem {
    Problem { line: None, message: format!("it would not load: {}", problem.message), ..problem }
}
