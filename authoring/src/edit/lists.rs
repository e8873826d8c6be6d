//! Changes the entries of a TOML list, and keeps the comments beside the entries that stay.

use std::collections::HashSet;
use std::ops::Range;

use toml::de::DeValue;

use super::comments::has_comment;

/// Returns the list `written` with the entries `new`. `old` has one text for each entry of `written`, spelt as the
/// entries of `new` are. The comment at the end of a removed entry's line goes with the entry.
///
/// Returns `None` if the list has no comment to keep, so that the caller can write it afresh.
pub(super) fn with_entries(written: &str, old: &[String], new: &[String]) -> Option<String> {
    let list = DeValue::parse(written).ok().filter(|_| has_comment(written))?;
    let spans = Vec::from_iter(list.get_ref().as_array()?.iter().map(toml::Spanned::span));
    let (had, wanted): (HashSet<_>, HashSet<_>) = (old.iter().collect(), new.iter().collect());
    let close = written.rfind(']').filter(|_| spans.len() == old.len())?;
    let (mut text, mut copied, mut indent) = (String::new(), 0, "    ");
    for (index, (span, entry)) in spans.iter().zip(old).enumerate() {
        let comma = find_comma(written, span.end..spans.get(index + 1).map_or(close, |next| next.start));
        let before = &written[copied..span.start];
        let own_indent =
            before.rsplit_once('\n').map(|(_, start)| start).filter(|start| start.trim().is_empty());
        text.push_str(before);
        copied = span.end;
        if wanted.contains(entry) {
            indent = own_indent.unwrap_or(indent);
            text.extend([&written[span.clone()], if comma.is_some() { "" } else { "," }]);
            continue;
        }
        if let Some(comma) = comma {
            text.push_str(&written[copied..comma]);
            copied = comma + 1;
        }
        let (line_start, rest) = (text.rfind('\n').map_or(0, |newline| newline + 1), &written[copied..]);
        let rest_of_line = rest.split_inclusive('\n').next().unwrap_or_default();
        let is_alone = rest_of_line.trim().is_empty() || rest_of_line.trim_start().starts_with('#');
        if is_alone && text[line_start..].trim().is_empty() {
            text.truncate(line_start);
            copied += rest_of_line.len();
        } else if !is_alone {
            copied += rest.len() - rest.trim_start_matches(' ').len();
        }
    }
    text.push_str(&written[copied..close]);
    let newline = if written.contains("\r\n") { "\r\n" } else { "\n" };
    let added = String::from_iter(
        new.iter().filter(|entry| !had.contains(entry)).map(|entry| format!("{indent}{entry},{newline}")),
    );
    match text.rfind('\n').filter(|&end| text[end..].trim().is_empty()) {
        Some(end) => text.insert_str(end + 1, &added),
        None if added.is_empty() => {}
        None => text.extend([newline, &added]),
    }
    Some(text + "]")
}

/// Only spaces, comments and one comma can stand between two entries.
fn find_comma(text: &str, between: Range<usize>) -> Option<usize> {
    let mut start = between.start;
    text[between].split_inclusive('\n').find_map(|line| {
        let found = line.split('#').next()?.find(',').map(|offset| start + offset);
        start += line.len();
        found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(written: &str, old: &str, new: &str) -> String {
        let entries = |letters: &str| Vec::from_iter(letters.chars().map(|letter| format!("'{letter}'")));
        with_entries(written, &entries(old), &entries(new)).unwrap()
    }

    #[test]
    fn comments_stay_with_their_entries() {
        let list = "[\n  # First, these.\n  'a',  # Of a.\n  'b',  # Of b.\n  'c'  # Of c, last.\n]";
        assert_eq!(
            edited(list, "abc", "bcd"),
            "[\n  # First, these.\n  'b',  # Of b.\n  'c',  # Of c, last.\n  'd',\n]"
        );
        assert_eq!(edited(list, "abc", "a"), "[\n  # First, these.\n  'a',  # Of a.\n]");
        assert_eq!(
            edited("['a', 'b', # Both.\r\n 'c']", "abc", "bcd"),
            "['b', # Both.\r\n 'c',\r\n 'd',\r\n]"
        );
    }

    #[test]
    fn every_layout_gives_the_wanted_entries() {
        for layout in
            ["['a', 'b', # x\n'c']", "[ # x\n'a'\n, 'b' # y, z\n,'c',]", "[\n'a',\n'b',\n'c' # ]\n]"]
        {
            for wanted in ["", "a", "b", "c", "ab", "ac", "bc", "abc"]
                .map(|kept| [kept.to_owned(), format!("{kept}d")])
                .concat()
            {
                let text = edited(layout, "abc", &wanted);
                let list: toml_edit::Value = text.parse().unwrap();
                let found =
                    String::from_iter(list.as_array().unwrap().iter().filter_map(|entry| entry.as_str()));
                assert_eq!(found, wanted, "{text}");
            }
        }
    }
}
