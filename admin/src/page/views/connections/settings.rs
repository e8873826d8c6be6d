//! Converts between the keys of a connection's file and the fields of its edit form.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use legate_authoring::{Setting, SettingKey, Terms};
use legate_policy::{AgentConfig, Inert, Moment};
use serde_json::{Value, json};

use self::Shape::{Expiry, Lines, Reference, StoredValue, Text, Words};
use crate::new_rule::parse_expiry;
use crate::page::form::Fields;
use crate::page::views::{bad_reference, is_reference};
use crate::secrets::example_reference;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Text,
    /// A size or a count. Digits alone are saved as a number.
    Number,
    /// A list whose entries are separated by commas or spaces.
    Words,
    /// A list with one entry on each line.
    Lines,
    Expiry,
    Reference,
    /// A reference that is saved as `{ from = "…" }`.
    StoredValue,
    /// One of these words. The first is the default.
    Choice(&'static [&'static str]),
}

impl Shape {
    fn is_reference(self) -> bool {
        matches!(self, Reference | StoredValue)
    }

    fn choices(self) -> &'static [&'static str] {
        if let Self::Choice(choices) = self { choices } else { &[] }
    }
}

/// A key, its label, its shape and its hint.
type Field = (&'static str, &'static str, Shape, &'static str);

const SCOPE: [Field; 5] = [
    ("origins", "Origins", Words, "The only places that the secrets may go to."),
    ("paths", "Paths", Lines, "One on each line. Blank means all."),
    ("methods", "Methods", Words, "Blank means all."),
    (
        "consumers",
        "Consumers",
        Lines,
        "The platform's users who may use it. One on each line. Blank means all.",
    ),
    ("test", "Test", Text, "A path to GET, or a read action."),
];
const CA_FILES: Field =
    ("ca_files", "Extra CA files", Lines, "For a private certificate authority. One path on each line.");
const LIMITS: [Field; 7] = [
    ("limit", "Calls", Text, "Such as 600/1m. Blank means no limit."),
    ("bytes_limit", "Bytes that may leave", Text, "Such as 1GiB/1d. Blank means no limit."),
    ("max_request_bytes", "Largest request", Shape::Number, "Blank means 256KiB."),
    ("max_response_bytes", "Largest response", Shape::Number, "Blank means 1MiB."),
    ("concurrency", "Calls at once", Shape::Number, "For each target. Blank means the default."),
    ("expires", "Expires", Expiry, "A date, or a time from now such as 90d. Blank means never."),
    (
        "unapproved_writes",
        "Other writes",
        Shape::Choice(&["refuse", "ask"]),
        "For a write with no standing approval. “ask” makes it wait for a person.",
    ),
];
const STANDING: [Field; 5] = [
    ("methods", "Methods", Words, "Such as POST."),
    ("paths", "Paths", Lines, "One on each line."),
    ("actions", "Or actions", Words, "Instead of methods and paths."),
    ("limit", "Limit", Text, "Such as 20/1h."),
    ("expires", "Expires", Expiry, "A date, or a time from now such as 30d."),
];
const FILTER: [Field; 5] = [
    ("paths", "Paths", Lines, "With no paths and no actions, every response is filtered."),
    ("actions", "Or actions", Words, ""),
    ("keep", "Keep only", Lines, "JSONPath, such as $.items[*].id. One on each line."),
    ("drop", "Drop", Lines, "Such as $..date_of_birth."),
    ("mask", "Mask", Words, "email, card, iban, phone, us_ssn or credential."),
];

pub(super) struct SettingsForm<'a> {
    connection: &'a str,
    typed: Option<&'a Fields>,
    config: &'a AgentConfig,
    changes: Vec<anyhow::Result<Setting>>,
    /// The context for the template.
    pub(super) shown: Value,
}

impl<'a> SettingsForm<'a> {
    /// Makes the form for a file with these `keys`. `typed` is the form as it was submitted.
    pub(super) fn new(
        connection: &'a str,
        keys: &Terms,
        typed: Option<&'a Fields>,
        config: &'a AgentConfig,
    ) -> Self {
        let (mut form, keys) =
            (Self { connection, typed, config, changes: Vec::new(), shown: Value::Null }, json!(keys));
        let mut credential = Vec::new();
        for (table, prefix, shape) in [("secrets", "secret", Reference), ("values", "value", Text)] {
            for (field, old) in keys[table].as_object().into_iter().flatten() {
                let (shape, old) = match old.get("from") {
                    Some(reference) if shape == Text => (StoredValue, reference),
                    _ => (shape, old),
                };
                if !old.is_string() {
                    continue;
                }
                let mut shown = form.field(
                    format!("{prefix}.{field}"),
                    SettingKey::InTable(table, field.clone()),
                    old,
                    ("", "", shape, ""),
                );
                if shape.is_reference() {
                    shown["hint"] = "A reference into one of your stores, never the secret itself.".into();
                    shown["example"] = json!(example_reference(config, connection, field));
                }
                shown["label"] =
                    if shape.is_reference() { format!("Where {field} is kept") } else { field.clone() }
                        .into();
                credential.push(shown);
            }
        }
        let applies = |(key, ..): &&Field| match *key {
            "origins" => !keys["origins"].is_null(),
            "paths" | "methods" => keys["protocol"].is_null(),
            _ => true,
        };
        let mut top =
            |&field: &Field| form.field(field.0.into(), SettingKey::Top(field.0), &keys[field.0], field);
        let (mut scope, limits) = (
            Vec::from_iter(SCOPE.iter().filter(applies).map(&mut top)),
            Vec::from_iter(LIMITS.iter().map(top)),
        );
        if !keys["origins"].is_null() {
            scope.push(form.field(
                "ca_files".into(),
                SettingKey::InTable("tls", "ca_files".into()),
                &keys["tls"]["ca_files"],
                CA_FILES,
            ));
        }
        let (standing, filters) =
            (form.entries("standing", &keys, &STANDING), form.entries("filter", &keys, &FILTER));
        form.shown = json!({ "credential": credential, "scope": scope, "limits": limits, "standing": standing, "filters": filters });
        form
    }

    /// Returns the keys whose fields differ from the file.
    pub(super) fn changes(self) -> anyhow::Result<Vec<Setting>> {
        self.changes.into_iter().collect()
    }

    /// Describes each entry of a list of tables, and then a blank one.
    fn entries(&mut self, list: &'static str, keys: &Value, fields: &[Field]) -> Vec<Value> {
        let (olds, mut removed) = (entries_of(&keys[list]), Vec::new());
        let count = olds.len();
        let entry = |index| {
            let (old, start) = (olds.get(index).unwrap_or(&Value::Null), self.changes.len());
            let shown = fields.iter().map(|&field| {
                self.field(
                    format!("{list}.{index}.{}", field.0),
                    SettingKey::InEntry(list, index, field.0),
                    &old[field.0],
                    field,
                )
            });
            let (shown, remove) = (Vec::from_iter(shown), format!("{list}.{index}.remove"));
            let is_removed = index < count && self.typed.is_some_and(|typed| typed.given(&remove).is_some());
            if is_removed {
                self.changes.truncate(start);
                removed.push(index);
            }
            let is_blank = |field: &Field| {
                self.typed.is_some_and(|typed| typed.sent(&format!("{list}.{index}.{}", field.0)) == Some(""))
            };
            if index < count && !is_removed && self.changes.len() > start && fields.iter().all(is_blank) {
                self.changes.push(Err(anyhow!(
                    "entry {} of `{list}` is blank; to remove it, tick the box below it",
                    index + 1
                )));
            }
            let others = old
                .as_object()
                .into_iter()
                .flat_map(Terms::keys)
                .filter(|key| fields.iter().all(|field| field.0 != *key));
            json!({
                "fields": shown, "is_new": index == count, "is_typed": self.changes.len() > start,
                "remove": remove, "is_removed": is_removed, "other_keys": Vec::from_iter(others),
            })
        };
        let entries = (0..=count).map(entry).collect();
        // The last entry goes first, so that the positions of the others still hold.
        self.changes.extend(
            removed
                .into_iter()
                .rev()
                .map(|index| Ok(Setting { key: SettingKey::Entry(list, index), value: None })),
        );
        entries
    }

    /// Describes one field, and notes its change.
    fn field(&mut self, name: String, key: SettingKey, old: &Value, (_, label, shape, hint): Field) -> Value {
        let before = text_of(old, shape);
        let mut text = self
            .typed
            .and_then(|typed| typed.sent(&name))
            .map_or(before.clone(), |text| text.replace("\r\n", "\n"));
        // Text that is not a reference may be a pasted secret, so it is not shown. Left blank, it stays as it is.
        let is_hidden = shape.is_reference() && !is_reference(&text, self.config);
        let was_hidden = shape.is_reference() && !is_reference(&before, self.config);
        if let Some(typed) =
            self.typed.filter(|_| text != before.trim() && text != before && !(was_hidden && text.is_empty()))
        {
            let value = self.parse(&name, shape, typed, old);
            let value = if label.is_empty() { value } else { value.context(label) };
            // A time from now would be another time at the next step.
            if let (Expiry, Ok(Some(moment))) = (shape, &value) {
                text = text_of(moment, shape);
            }
            self.changes.push(value.map(|value| Setting { key, value }));
        }
        json!({ "name": name, "label": label, "hint": hint, "example": "", "choices": shape.choices(), "has_lines": shape == Lines, "text": if is_hidden { "" } else { &text } })
    }

    fn parse(&self, name: &str, shape: Shape, typed: &Fields, old: &Value) -> anyhow::Result<Option<Value>> {
        let is_required = name == "origins" || name.starts_with("value.");
        let text = match typed.given(name) {
            None if !is_required && !shape.is_reference() => return Ok(None),
            text => text.with_context(|| {
                format!("`{}` must not be blank", name.split_once('.').map_or(name, |(_, field)| field))
            })?,
        };
        // An entry that the admin has left alone keeps its exact text, although the form shows it escaped.
        let shown = HashMap::<_, _>::from_iter(
            entries_of(old).iter().map(|entry| (text_of(entry, Text).trim().to_owned(), entry)),
        );
        let restore = |entry: String| shown.get(&entry).map_or(entry.into(), |&old| old.clone());
        Ok(Some(match shape {
            Shape::Number => text.parse::<u32>().map_or(text.into(), Value::from),
            Lines if !name.ends_with("paths") => typed.lines(name).into_iter().map(restore).collect(),
            Words | Lines => {
                let entries = typed.list_with(name, &shown.keys().map(String::as_str).collect())?;
                entries.into_iter().flatten().map(restore).collect()
            }
            Expiry => {
                let moment = Timestamp::try_from(parse_expiry(text)?)?;
                if text.parse::<Moment>().is_ok() { text.into() } else { moment.to_string().into() }
            }
            Reference | StoredValue if !is_reference(text, self.config) => {
                bail!(bad_reference(
                    name.split_once('.').map_or(name, |(_, field)| field),
                    self.connection,
                    self.config
                ))
            }
            StoredValue => json!({ "from": text }),
            Text | Reference | Shape::Choice(_) => text.into(),
        }))
    }
}

/// A file may have one entry in place of a list.
fn entries_of(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(entries) => entries,
        one => std::slice::from_ref(one),
    }
}

/// Returns a value as its field shows it. Invisible characters are escaped, since a browser would drop some of them.
fn text_of(value: &Value, shape: Shape) -> String {
    match value {
        Value::Null => shape.choices().first().copied().unwrap_or_default().into(),
        Value::String(text) => Inert(text).to_string(),
        Value::Array(entries) => Vec::from_iter(entries.iter().map(|entry| text_of(entry, Text)))
            .join(if shape == Lines { "\n" } else { ", " }),
        other => other.to_string(),
    }
}
