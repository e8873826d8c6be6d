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

pub(super) fn value_span(source: &Source, kind: EntryKind, name: &str, key: &str) -> Option<Range<usize>> {
    Some(find(&source.table().ok()?, kind, name)?.get_ref().get(key)?.span())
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

/// Returns the range of an entry's lines, including its comment and one of the blank lines around it.
pub(super) fn entry_span(source: &Source, kind: EntryKind, name: &str) -> Option<Range<usize>> {
    let (root, text) = (source.table().ok()?, source.text());
    let entry = find(&root, kind, name)?;
    let last_value = entry.get_ref().as_table()?.values().map(|value| value.span().end).max()?;
    let header = text.get(..entry.span().start)?.rfind('\n').map_or(0, |newline| newline + 1);
    let end = text.get(last_value..)?.find('\n').map_or(text.len(), |newline| last_value + newline + 1);

    let lines_above = |offset| text.get(..offset).unwrap_or_default().split_inclusive('\n').rev();
    let blank_length = |line: Option<&str>| line.filter(|line| line.trim().is_empty()).map(str::len);
    let comment: usize =
        lines_above(header).take_while(|line| line.trim_start().starts_with('#')).map(str::len).sum();
    // With no blank line above it, a comment may be about the whole file or the entry before.
    let start =
        if blank_length(lines_above(header - comment).next()).is_some() { header - comment } else { header };

    let (above, below) = (lines_above(start).next(), text.get(end..)?.split_inclusive('\n').next());
    Some(match (blank_length(above), blank_length(below)) {
        (Some(blank), _) if below.is_none_or(|line| line.trim().is_empty()) => start - blank..end,
        (None, Some(blank)) if above.is_none() => start..end + blank,
        _ => start..end,
    })
}

fn entries<'a, 'i>(root: &'a DeTable<'i>, kind: EntryKind) -> &'a [Entry<'i>] {
    let Some(value) = root.get(kind.as_str()) else { return &[] };
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items)
}

fn find<'a, 'i>(root: &'a DeTable<'i>, kind: EntryKind, name: &str) -> Option<&'a Entry<'i>> {
    entries(root, kind).iter().find(|entry| {
        let written = match entry.get_ref().get("name").map(Spanned::get_ref) {
            Some(DeValue::String(text)) => text.trim().to_owned(),
            Some(DeValue::Integer(number)) => number.to_string(),
            _ => return false,
        };
        written == name || kind == EntryKind::Device && written.eq_ignore_ascii_case(name)
    })
}
