//! Writes a connection's file: either the terms that the admin reviewed, or a tombstone (LEGATE-SEC-018).

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use toml_edit::{Document, DocumentMut, Item};

use super::saving::Original;
use super::{SaveError, Setting, comments, settings};
use crate::proposal::has_machine_identity;
use crate::proposal::{
    History, MergeBase, Merged, merge, quoted, with_placeholders, write_local_keys, write_terms,
};
use crate::warnings::connection_warnings;
use crate::{Change, KnownProvider, Proposal, Terms};
use legate_policy::parse::{NAME_RULE, Source, digest_of_terms, is_name, parse_connection, terms_of};
use legate_policy::{AgentConfig, Class, ConfigDir, Connection, ConnectionState, Policy, Problem, Tool};

const REVOKED: &str = "it has been revoked; to use the name again, remove this file first";

/// The values that the admin supplies when approving or adding a connection.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// The secret reference for each field of `[secrets]`.
    pub secrets: Vec<(String, String)>,
    /// The text for each field of `[values]`.
    pub values: Vec<(String, String)>,
    /// Origins that replace the origins or devices in the terms.
    pub origins: Vec<String>,
    /// Devices that replace the origins or devices in the terms.
    pub devices: Vec<String>,
    /// The fields that follow the proposal although the admin has edited them, such as `actions.close`.
    pub take: Vec<String>,
}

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

    /// Drafts a file with terms that the admin has chosen.
    pub fn draft_terms(&self, terms: &Terms, answers: &Answers) -> Result<Draft, Problem> {
        self.draft_with(terms, answers, &Terms::new())
    }

    /// Drafts a file with the terms and the local keys of `provider`. Only the admin's own choice of a provider
    /// may lead here.
    pub fn draft_provider(&self, provider: &KnownProvider, answers: &Answers) -> Result<Draft, Problem> {
        self.draft_with(&provider.terms(), answers, provider.local_keys())
    }

    /// Drafts the file with `proposal` merged into it. Local keys, the admin's edits and comments are kept.
    pub fn draft_proposal(
        &self,
        proposal: &Proposal,
        imported: bool,
        answers: &Answers,
    ) -> Result<Draft, Problem> {
        // Proposals and imports each have their own merge base. A later proposal thus treats imported values
        // as the admin's edits.
        let merge_base_key = if imported { "imported_fields" } else { "proposed_fields" };
        let file = self.keys()?;
        if has_machine_identity(&file) {
            return Err(self.problem("this file uses a machine identity, so no proposal or import may change it; edit the file by hand, or reject the proposal"));
        }
        let has_merge_base = file.contains_key("imported_fields") || file.contains_key("proposed_fields");
        let history = match (file.get(merge_base_key).and_then(Value::as_str), file.get("approved_proposal"))
        {
            (Some(merge_base), _) => History::Known(MergeBase::parse(merge_base)),
            // The file says exactly what was approved, so nobody has edited it.
            (None, Some(digest)) if !has_merge_base && *digest == digest_of_terms(&self.name, &file) => {
                History::Known(MergeBase::of(&self.terms()?))
            }
            (None, None) if imported => History::Superseded,
            (None, _) => History::Unknown,
        };
        let mut merged = merge(&terms_of(file), proposal.terms(), &history, &answers.take)
            .map_err(|why| self.problem(why))?;

        let draft = |merged: &Merged| {
            let marks =
                [("approved_proposal", proposal.digest()), (merge_base_key, merged.merge_base.text())];
            let marks = Terms::from_iter(marks.map(|(key, text)| (key.into(), text.into())));
            Ok(Draft { kept: merged.kept.clone(), ..self.draft_with(&merged.terms, answers, &marks)? })
        };
        draft(&merged).or_else(|mut problem: Problem| {
            if !merged.kept.is_empty() {
                let fields = Vec::from_iter(merged.kept.iter().map(|kept| kept.field.as_str())).join(", ");
                problem.message += &format!(
                    ". Your edits of {fields} are kept; if one does not fit the proposal, change it in the file or give --take FIELD"
                );
            }
            // An unused field is a load error. So if the header that used a field is gone, try without that
            // field.
            match merged.drop_unproposed_fields() {
                true => draft(&merged).map_err(|_| problem),
                false => Err(problem),
            }
        })
    }

    /// Drafts the file with the actions from an OpenAPI document. `converted` has `actions`, and perhaps
    /// `request_headers`. `credential` is used only if the file is new. The admin's edits are kept.
    pub fn draft_openapi(
        &self,
        converted: &Terms,
        credential: Terms,
        answers: &Answers,
    ) -> Result<Draft, Problem> {
        let file = self.keys()?;
        let base = file.get("openapi_fields").and_then(Value::as_str).unwrap_or_default();
        let history = History::Known(MergeBase::parse(base));
        let mut terms = if self.exists() { terms_of(file) } else { credential };
        let only_actions = |terms: &Terms| {
            Terms::from_iter(terms.get("actions").map(|actions| ("actions".into(), actions.clone())))
        };
        let merged = merge(&only_actions(&terms), &only_actions(converted), &history, &answers.take)
            .map_err(|why| self.problem(why))?;
        let before = terms.remove("actions").unwrap_or_default();
        terms.extend(merged.terms);
        let is_gone = |name: &str| {
            before.get(name).is_some() && terms.get("actions").and_then(|actions| actions.get(name)).is_none()
        };
        if terms.get("test").and_then(Value::as_str).is_some_and(is_gone) {
            terms.remove("test");
        }

        let listed = |terms: &Terms| match terms.get("request_headers") {
            Some(Value::Array(names)) => names.clone(),
            other => Vec::from_iter(other.cloned()),
        };
        let mut headers = listed(&terms);
        let kept_actions =
            terms.get("actions").and_then(Value::as_object).into_iter().flat_map(Terms::values);
        let used = Vec::from_iter(
            kept_actions
                .filter_map(|action| action["headers"].as_object())
                .flat_map(Terms::values)
                .filter_map(Value::as_str)
                .map(str::to_ascii_lowercase),
        );
        let is_new = |name: &Value| used.iter().any(|used| name == used) && !headers.contains(name);
        let added = Vec::from_iter(listed(converted).into_iter().filter(is_new));
        if !added.is_empty() {
            headers.extend(added);
            terms.insert("request_headers".into(), headers.into());
        }
        let marks = Terms::from_iter([("openapi_fields".into(), merged.merge_base.text().into())]);
        Ok(Draft { kept: merged.kept, ..self.draft_with(&terms, answers, &marks)? })
    }

    /// Drafts the file with `terms` in place of its current terms, and sets `local_keys`.
    fn draft_with(&self, terms: &Terms, answers: &Answers, local_keys: &Terms) -> Result<Draft, Problem> {
        let (old, mut new) = (self.terms()?, terms.clone());
        let [secrets, values] = [("secrets", &answers.secrets), ("values", &answers.values)]
            .map(|(table, given)| fill(table, &mut new, &old, given).map_err(|why| self.problem(why)));
        let blanks = [secrets?, values?];
        for (key, other, given) in
            [("origins", "devices", &answers.origins), ("devices", "origins", &answers.devices)]
        {
            if !given.is_empty() {
                new.remove(other);
                new.insert(key.into(), json!(given));
            }
        }

        let mut document: DocumentMut =
            self.original.text.parse().map_err(|_| self.problem("it is not valid TOML"))?;
        // Raw requests are on by default where there are no actions, and only the admin may turn them on.
        let closes_raw_http = has_actions(&old) && !has_actions(&new) && !document.contains_key("raw_http");
        if closes_raw_http
            && new.get("test").and_then(Value::as_str).is_some_and(|test| test.starts_with('/'))
        {
            new.remove("test");
        }
        write_terms(&mut document, &old, &with_placeholders(&new));
        if closes_raw_http {
            document["raw_http"] = toml_edit::value(false);
            new.insert("raw_http".into(), false.into());
        }
        write_local_keys(&mut document, local_keys);
        let text = self.text_of(&document);
        match self.state_of(&text)? {
            ConnectionState::Approved(connection) => {
                let secrets = new.get("secrets").and_then(Value::as_object).into_iter().flat_map(Terms::keys);
                let (secrets, changes) = (secrets.cloned().collect(), Change::between(&old, &new));
                Ok(Draft { connection, changes, kept: Vec::new(), secrets, blanks, text })
            }
            ConnectionState::Revoked => Err(self.problem(REVOKED)),
        }
    }

    /// Returns the file's text with each of these MCP tools pinned in a class. A tool with `None` is
    /// unpinned.
    pub fn with_tools<'t>(
        &self,
        tools: impl IntoIterator<Item = (&'t str, Option<(&'t Tool, Class)>)>,
    ) -> Result<String, Problem> {
        let mut document: DocumentMut =
            self.original.text.parse().map_err(|_| self.problem("it is not valid TOML"))?;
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
        let mut document: DocumentMut =
            self.original.text.parse().map_err(|_| self.problem("it is not valid TOML"))?;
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

fn has_actions(terms: &Terms) -> bool {
    terms.get("actions").and_then(Value::as_object).is_some_and(|actions| !actions.is_empty())
}

/// Rewords a problem in a draft. The line number is dropped, because it refers to text that is not on disk.
fn as_draft(problem: Problem) -> Problem {
    Problem { line: None, message: format!("it would not load: {}", problem.message), ..problem }
}

/// Fills the fields of `table` from `given` or from the `old` terms. Returns the fields that are still blank.
fn fill(
    table: &str,
    new: &mut Terms,
    old: &Terms,
    given: &[(String, String)],
) -> Result<Vec<String>, String> {
    let mut none = Terms::new();
    let fields = new.get_mut(table).and_then(Value::as_object_mut).unwrap_or(&mut none);
    if given.iter().any(|(field, _)| !fields.contains_key(field)) {
        // The name that was given is not quoted: it may be half of a pasted secret.
        let known: Vec<_> = fields.keys().map(|field| format!("`{field}`")).collect();
        return Err(format!(
            "no such field is under [{table}]; it has {}",
            if known.is_empty() { "none".into() } else { known.join(", ") }
        ));
    }
    let mut blanks = Vec::new();
    for (field, value) in fields {
        let supplied = given.iter().rfind(|(name, _)| name == field).map(|(_, text)| json!(text));
        let earlier = old.get(table).and_then(|table| table.get(field)).filter(|_| value == "");
        match supplied.or(earlier.cloned()) {
            Some(filled) => *value = filled,
            None if value == "" => blanks.push(field.clone()),
            None => {}
        }
    }
    Ok(blanks)
}
