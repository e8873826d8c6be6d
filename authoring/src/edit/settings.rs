//! Changes single keys of a connection's file. Everything else in the file stays as it was written.

use serde_json::Value as Json;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::lists;
use crate::proposal::{quoted, toml_value};

/// A change to one key.
#[derive(Clone, Debug)]
pub struct Setting {
    /// Where the key is.
    pub key: SettingKey,
    /// The new value. `None` removes the key.
    pub value: Option<Json>,
}

/// The place of a key in a connection's file.
#[derive(Clone, Debug)]
pub enum SettingKey {
    /// A key at the top of the file, such as `limit`.
    Top(&'static str),
    /// A key in a table, such as `token` in `[secrets]`.
    InTable(&'static str, String),
    /// A key in one entry of a list of tables, such as `[[standing]]`. An index past the end adds an entry.
    InEntry(&'static str, usize, &'static str),
    /// A whole entry of a list of tables. It can only be removed.
    Entry(&'static str, usize),
}

/// Makes the changes in order. Returns `None` if a key's place is not a table or a list of tables.
pub(super) fn apply(document: &mut DocumentMut, settings: &[Setting]) -> Option<()> {
    for Setting { key, value } in settings {
        if let SettingKey::InEntry(list, ..) | SettingKey::Entry(list, _) = key {
            document.get_mut(list).into_iter().for_each(make_list);
        }
        let (table, key): (&mut dyn TableLike, &str) = match key {
            SettingKey::Top(key) => (document.as_table_mut(), key),
            SettingKey::InTable(table, key) => {
                (document.entry(table).or_insert_with(toml_edit::table).as_table_like_mut()?, key)
            }
            SettingKey::InEntry(list, index, key) => {
                (entry(document.entry(list).or_insert_with(toml_edit::array), *index)?, key)
            }
            SettingKey::Entry(list, index) => {
                match document.get_mut(list)? {
                    Item::ArrayOfTables(entries) if *index < entries.len() => drop(entries.remove(*index)),
                    Item::Value(Value::Array(entries)) if *index < entries.len() => {
                        drop(entries.remove(*index))
                    }
                    _ => return None,
                }
                continue;
            }
        };
        match (table.get_mut(key).and_then(Item::as_value_mut), value) {
            (_, None) => drop(table.remove(key)),
            (Some(old), Some(new)) => replace(old, new),
            (None, Some(new)) => drop(table.insert(key, toml_value(new).into())),
        }
    }
    // Some tables, such as `[tls]`, must not be empty.
    let was_edited = |name: &str| {
        settings.iter().any(|setting| matches!(setting.key, SettingKey::InTable(table, _) if table == name))
    };
    document
        .retain(|name, item| !(was_edited(name) && item.as_table_like().is_some_and(TableLike::is_empty)));
    Some(())
}

/// A file may have one table in place of a list of tables.
fn make_list(item: &mut Item) {
    *item = match std::mem::take(item) {
        Item::Table(table) => Item::ArrayOfTables([table].into_iter().collect()),
        Item::Value(Value::InlineTable(table)) => Value::from_iter([table]).into(),
        list => list,
    };
}

fn entry(list: &mut Item, index: usize) -> Option<&mut dyn TableLike> {
    match list {
        Item::ArrayOfTables(entries) if index == entries.len() => entries.push(Table::new()),
        Item::Value(Value::Array(entries)) if index == entries.len() => entries.push(InlineTable::new()),
        _ => {}
    }
    list.get_mut(index)?.as_table_like_mut()
}

/// Replaces a value, and keeps the comments around it and between its entries.
fn replace(old: &mut Value, new: &Json) {
    let with_comments = || {
        let before: Option<Vec<_>> =
            old.as_array()?.iter().map(|entry| Some(quoted(entry.as_str()?).to_string())).collect();
        let after = Vec::from_iter(new.as_array()?.iter().map(|entry| toml_value(entry).to_string()));
        lists::with_entries(&old.clone().decorated("", "").to_string(), &before?, &after)?.parse().ok()
    };
    let mut value = with_comments().unwrap_or_else(|| toml_value(new));
    *value.decor_mut() = old.decor().clone();
    *old = value;
}
