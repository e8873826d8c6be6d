//! Finds the positions of entries and their values in the text of `allowlist.toml`.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::EntryKind;
use legate_policy::Problem;
use legate_policy::parse::Source;

type Entry<'a> = Spanned<DeValue<'a>>;

/// Returns the kinds that are written as `allow = [{ ... }]` or `[allow]`, each with an error that gives the
/// fix.
pub(super) fn inline_kinds(source: &Source) -> Result<Vec<(EntryKind, Problem)>, Problem> {
    let root = source.table()?;
    let closed = |kind: EntryKind| {
        let start = entries(&root, kind).first().or(root.get(kind.as_str()))?.span().start;
        let message = format!("write each entry under its own [[{kind}]] line, or make this change by hand");
        let is_section = source.text().get(start..).is_some_and(|rest| rest.starts_with("[["));
        (!is_section).then(|| (kind, source.problem_at(start, message)))
    };
    Ok(EntryKind::ALL.into_iter().filter_map(closed).collect())
}

pub(super) fn kinds_named(source: &Source, name: &str) -> Vec<EntryKind> {
    let root = source.table().unwrap_or_default();
    EntryKind::ALL.into_iter().filter(|&kind| find(&root, kind, name).is_some()).collect()
}

/// Returns the name of each device, in lower case, and the range of its pin. They are in the order of the file.
pub(super) fn pin_spans(source: &Source) -> Vec<(String, Range<usize>)> {
    let root = source.table().unwrap_or_default();
    let pin =
        |entry: &Entry<'_>| Some((name_of(entry)?.to_ascii_lowercase(), entry.get_ref().get("pin")?.span()));
    entries(&root, EntryKind::Device).iter().filter_map(pin).collect()
}

/// Returns a range and its replacement text, which together set `key` to `value`. `None` removes the key.
pub(super) fn splice(
    source: &Source,
    kind: EntryKind,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> Option<(Range<usize>, String)> {
    let (root, text) = (source.table().ok()?, source.text());
    let entry = find(&root, kind, name)?.get_ref().as_table()?;
    let line_end = |offset: usize| text.get(offset..)?.find('\n').map(|newline| offset + newline + 1);
    match (entry.get_key_value(key), value) {
        (Some((_, old)), Some(value)) => Some((old.span(), value.into())),
        (Some((key, old)), None) => {
            let start = text.get(..key.span().start)?.rfind('\n')? + 1;
            Some((start..line_end(old.span().end).unwrap_or(text.len()), String::new()))
        }
        (None, value) => {
            Some(match (line_end(entry.values().map(|value| value.span().end).max()?), value?) {
                (Some(end), value) => (end..end, format!("{key} = {value}\n")),
                (None, value) => (text.len()..text.len(), format!("\n{key} = {value}\n")),
            })
        }
    }
}

/// Returns the range of an entry's lines, including one of the blank lines around it.
pub(super) fn entry_span(source: &Source, kind: EntryKind, name: &str) -> Option<Range<usize>> {
    let (root, text) = (source.table().ok()?, source.text());
    let entry = find(&root, kind, name)?;
    let last_value = entry.get_ref().as_table()?.values().map(|value| value.span().end).max()?;
    let header = text.get(..entry.span().start)?.rfind('\n').map_or(0, |newline| newline + 1);
    let end = text.get(last_value..)?.find('\n').map_or(text.len(), |newline| last_value + newline + 1);

    let blank_length = |line: Option<&str>| line.filter(|line| line.trim().is_empty()).map(str::len);
    let above = text.get(..header)?.split_inclusive('\n').next_back();
    let below = text.get(end..)?.split_inclusive('\n').next();
    Some(match (blank_length(above), blank_length(below)) {
        (Some(blank), _) if below.is_none_or(|line| line.trim().is_empty()) => header - blank..end,
        (None, Some(blank)) if above.is_none() => header..end + blank,
        _ => header..end,
    })
}

fn entries<'a, 'i>(root: &'a DeTable<'i>, kind: EntryKind) -> &'a [Entry<'i>] {
    let Some(value) = root.get(kind.as_str()) else { return &[] };
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items)
}

fn find<'a, 'i>(root: &'a DeTable<'i>, kind: EntryKind, name: &str) -> Option<&'a Entry<'i>> {
    let is_named =
        |written: String| written == name || kind == EntryKind::Device && written.eq_ignore_ascii_case(name);
    entries(root, kind).iter().find(|entry| name_of(entry).is_some_and(is_named))
}

fn name_of(entry: &Entry<'_>) -> Option<String> {
    match entry.get_ref().get("name")?.get_ref() {
        DeValue::String(text) => Some(text.trim().to_owned()),
        DeValue::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}
