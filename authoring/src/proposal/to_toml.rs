//! Writes terms as TOML in the layout that a person would use. The library quotes each string, so no string
//! can inject a key.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::{PROPOSABLE, Terms};

/// A list that would be longer than this on one line gets a line for each item.
const MAX_LIST_WIDTH: usize = 100;

/// Sets each of these top-level keys, which need not be keys that a proposal may set.
pub(crate) fn write_local_keys(document: &mut DocumentMut, keys: &Terms) {
    for (key, json) in keys {
        document[key] = item(&[key], json);
    }
}

/// Changes the terms in `document` from `old` to `new`. What is local or unchanged stays as it was written.
pub(crate) fn write_terms(document: &mut DocumentMut, old: &Terms, new: &Terms) {
    for key in PROPOSABLE {
        write_field(document.as_table_mut(), false, &[key], old.get(*key), new.get(*key));
    }
}

/// Writes only the nested keys that differ, so that the other keys keep their layout and their comments.
fn write_field(
    table: &mut dyn TableLike,
    is_inline: bool,
    path: &[&str],
    old: Option<&Json>,
    new: Option<&Json>,
) {
    let Some(&key) = path.last().filter(|_| old != new) else { return };
    let Some(new) = new else {
        table.remove(key);
        return;
    };
    match (table.get_mut(key), old, new) {
        (Some(place), Some(Json::Object(old)), Json::Object(new)) if !new.is_empty() => {
            let is_inline = place.is_inline_table();
            let Some(inner) = place.as_table_like_mut() else { return };
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                write_field(inner, is_inline, &[path, &[key]].concat(), old.get(key), new.get(key));
            }
        }
        (Some(Item::Value(place)), ..) => {
            let decor = place.decor().clone();
            *place = value(new);
            *place.decor_mut() = decor;
        }
        _ => {
            table.remove(key);
            table.insert(key, if is_inline { value(new).into() } else { item(path, new) });
        }
    }
}

fn item(path: &[&str], json: &Json) -> Item {
    match (path, json) {
        (
            [_] | ["actions", _] | ["actions", _, "input"] | ["actions", _, "input", "properties"],
            Json::Object(object),
        ) => table(path, object).into(),
        ([_], Json::Array(items)) if !items.is_empty() && items.iter().all(Json::is_object) => items
            .iter()
            .filter_map(Json::as_object)
            .map(|object| table(path, object))
            .collect::<ArrayOfTables>()
            .into(),
        ([_] | ["classify", _], Json::Array(items)) if json.to_string().len() > MAX_LIST_WIDTH => {
            let mut list = Array::new();
            items.iter().for_each(|item| list.push_formatted(value(item).decorated("\n    ", "")));
            list.set_trailing_comma(true);
            list.set_trailing("\n");
            Value::from(list).into()
        }
        _ => value(json).into(),
    }
}

fn table(path: &[&str], object: &Terms) -> Table {
    let mut table: Table =
        object.iter().map(|(key, json)| (key, item(&[path, &[key]].concat(), json))).collect();
    table.set_implicit(!object.is_empty());
    table
}

pub(crate) fn value(json: &Json) -> Value {
    match json {
        Json::String(text) => quoted(text),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Value::from)
        }
        Json::Array(items) => items.iter().map(value).collect(),
        Json::Object(object) => {
            object.iter().map(|(key, json)| (key, value(json))).collect::<InlineTable>().into()
        }
        Json::Null => "".into(),
    }
}

/// Quotes `text` on one line and in ASCII, so that a reader of the file cannot mistake a part of it for a
/// key.
pub(crate) fn quoted(text: &str) -> Value {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        '\0'..='\u{ffff}' => format!("\\u{:04X}", u32::from(character)),
        _ => format!("\\U{:08X}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>()).parse().unwrap_or_else(|_| text.into())
}
