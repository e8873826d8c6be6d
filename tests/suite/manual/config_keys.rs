//! The page of config keys, generated from the JSON Schemas, which come from the doc comments in `policy`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{assert_page_is, cell, run};

const INTRODUCTION: &str = "\
# Config keys

This page lists every key of [`agent.toml`](#agenttoml), [`allowlist.toml`](#allowlisttoml), a
[connection file](#connection-file) and a [hook file](#hook-file). [Value formats](#value-formats) explains the types. For
how the files are loaded, see [Configuration](configuration.md). The [glossary](../concepts.md#glossary) defines
Legate's own terms, such as target, consumer and standing approval. A request is a *read* or a *write* according to its
[class](request-classes.md). By default, GET and HEAD are reads, and every other method is a write.

";

/// These tables share their type with another table, but refuse some of the type's keys. Each entry has the
/// file, the table's path and the keys that get no row.
const REFUSED_KEYS: [(&str, &str, &[&str]); 3] = [
    ("allowlist.toml", "deny", &["expires", "plain_http", "via_proxy"]),
    ("Connection file", "login.ended", &["report_as"]),
    ("Hook file", "filter", &["actions", "paths"]),
];

/// Writes the sections of one kind of file.
struct Writer<'a> {
    file: &'a str,
    root: &'a Value,
    page: &'a mut String,
    /// The description of each named type that a key has used so far.
    formats: &'a mut BTreeMap<String, String>,
}

/// The choices of a schema that is one of several. A table's own `anyOf` only says which keys it needs.
fn alternatives(schema: &Value) -> Option<Vec<&Value>> {
    if schema["properties"].is_object() {
        return None;
    }
    let listed = ["allOf", "anyOf", "oneOf"].iter().find_map(|key| schema[key].as_array())?;
    Some(listed.iter().filter(|choice| choice["type"] != "null").collect())
}

/// The schema's JSON type, apart from `null`.
fn json_type(schema: &Value) -> &str {
    schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap_or("any")
}

impl<'a> Writer<'a> {
    /// Follows references and wrappers. Also returns the name of the last definition on the way.
    fn resolve(&self, mut schema: &'a Value) -> (Option<&'a str>, &'a Value) {
        let mut name = None;
        loop {
            if let Some(reference) = schema["$ref"].as_str() {
                (name, schema) = (reference.rsplit('/').next(), self.root.pointer(&reference[1..]).unwrap());
            } else if let Some(&[only]) = alternatives(schema).as_deref() {
                schema = only;
            } else {
                return (name, schema);
            }
        }
    }

    /// The shapes of a table: one, or one for each `type` or `method`. There are none if `schema` is not a table.
    fn shapes(&self, schema: &'a Value) -> Vec<&'a Value> {
        let schema = self.resolve(schema).1;
        let choices = alternatives(schema).unwrap_or(vec![schema]);
        let is_table = |choice: &&Value| choice["properties"].is_object();
        if choices.iter().all(is_table) { choices } else { Vec::new() }
    }

    /// If the key at `path` holds a table, returns that table's TOML header, its path and its schema.
    fn table_at(&self, path: &str, schema: &'a Value) -> Option<(String, String, &'a Value)> {
        let schema = self.resolve(schema).1;
        let list = alternatives(schema).and_then(|choices| choices.first().copied()).unwrap_or(schema);
        let named = format!("{path}.NAME");
        [
            (format!("[{path}]"), path.to_owned(), schema),
            (format!("[[{path}]]"), path.to_owned(), &list["items"]),
            (format!("[{named}]"), named, &schema["additionalProperties"]),
        ]
        .into_iter()
        .find(|(.., table)| !self.shapes(table).is_empty())
    }

    fn type_of(&mut self, schema: &'a Value) -> String {
        let (name, schema) = self.resolve(schema);
        let choices = alternatives(schema).unwrap_or_default();
        let constants = schema["enum"].as_array().into_iter().flatten();
        let constants =
            constants.chain(choices.iter().flat_map(|choice| {
                choice["enum"].as_array().into_iter().flatten().chain(choice.get("const"))
            }));
        let constants =
            Vec::from_iter(constants.chain(schema.get("const")).map(|value| format!("`{value}`")));
        match (name, json_type(schema), &choices[..]) {
            _ if !constants.is_empty() => constants.join(", "),
            (_, _, [list, one]) if list["items"] == **one => {
                format!("{}, or a list of them", self.type_of(one))
            }
            (_, _, [_, ..]) => {
                Vec::from_iter(choices.iter().map(|choice| self.type_of(choice))).join(", or ")
            }
            (_, "array", _) => format!("list of {}", self.type_of(&schema["items"])),
            (_, "object", _) if schema["additionalProperties"].is_object() => {
                format!("table of {}", self.type_of(&schema["additionalProperties"]))
            }
            (_, "object", _) => "table".into(),
            (Some(name), ..) => {
                self.formats.insert(name.into(), cell(&schema["description"]));
                name.into()
            }
            (None, other, _) => other.into(),
        }
    }

    fn refuses(&self, path: &str, key: &str) -> bool {
        REFUSED_KEYS
            .iter()
            .any(|&(file, table, keys)| (file, table) == (self.file, path) && keys.contains(&key))
    }

    fn write_table(&mut self, path: &str, schema: &'a Value) {
        let (shapes, mut nested) = (self.shapes(schema), Vec::new());
        for &shape in &shapes {
            let mut keys = Vec::from_iter(shape["properties"].as_object().unwrap());
            let required =
                |key: &str| shape["required"].as_array().is_some_and(|keys| keys.contains(&key.into()));
            let tag = keys.extract_if(.., |(_, key)| shapes.len() > 1 && key.get("const").is_some()).next();
            let tag = tag.map(|(key, value)| format!("`{key} = {}`", value["const"]));
            if let Some(tag) = &tag {
                *self.page += &format!("**{tag}.** {}\n\n", cell(&shape["description"]));
            }
            keys.retain(|(key, _)| !self.refuses(path, key));
            keys.sort_by_key(|(key, _)| !required(key));
            let mut rows = String::new();
            for (key, schema) in keys {
                let meaning =
                    cell(schema.get("description").unwrap_or(&self.resolve(schema).1["description"]));
                if let Some(table) = self.table_at(format!("{path}.{key}").trim_start_matches('.'), schema) {
                    nested.push((table, tag.clone(), meaning, required(key)));
                    continue;
                }
                let default = match &schema["default"] {
                    _ if required(key) => "required".into(),
                    Value::Null => String::new(),
                    value => format!("`{value}`"),
                };
                rows += &format!("| `{key}` | {} | {default} | {meaning} |\n", self.type_of(schema));
            }
            if !rows.is_empty() {
                *self.page += &format!("| Key | Type | Default | Meaning |\n|---|---|---|---|\n{rows}\n");
            }
        }
        for ((header, path, table), tag, meaning, is_required) in nested {
            let tag = tag.map(|tag| format!(", with {tag}")).unwrap_or_default();
            let note = if is_required { " This table is required." } else { "" };
            *self.page += &format!("### {}: `{header}`{tag}\n\n{meaning}{note}\n\n", self.file);
            self.write_table(&path, table);
        }
    }
}

#[test]
fn the_keys_are_generated_from_the_schemas() {
    let (mut page, mut formats) = (INTRODUCTION.to_owned(), BTreeMap::new());
    for (kind, file) in [
        ("agent", "agent.toml"),
        ("allowlist", "allowlist.toml"),
        ("connection", "Connection file"),
        ("hook", "Hook file"),
    ] {
        let root: Value = serde_json::from_str(&run("legate", &["generate", "schema", kind])).unwrap();
        page += &format!("## {file}\n\n");
        Writer { file, root: &root, page: &mut page, formats: &mut formats }.write_table("", &root);
        for table in root["definitions"].as_object().unwrap().values() {
            for key in table["properties"].as_object().into_iter().flatten().map(|(key, _)| key) {
                // A key has a row, is a table in a heading, or is shown in an inline table.
                let is_shown = [format!("| `{key}` |"), format!(".{key}"), format!("{{ {key} = ")]
                    .iter()
                    .any(|form| page.contains(form));
                assert!(is_shown, "the page lacks the key `{key}` of {file}");
            }
        }
    }
    page += "## Value formats\n\n| Type | Format |\n|---|---|\n";
    page.extend(formats.iter().map(|(name, format)| format!("| {name} | {format} |\n")));
    assert_page_is("config-keys.md", &page);
}
