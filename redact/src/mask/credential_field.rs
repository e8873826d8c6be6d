//! Finds the value of a field whose name says that it is a credential, in JSON, YAML, XML, a query or a log line.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::credential::length_while;

/// A field holds a credential if its name ends in one of these.
const NAMES: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
    "token",
    "authorization",
];
/// A client needs the tokens with which it asks for the next page.
const PAGING_WORDS: [&str; 10] =
    ["page", "paging", "pagination", "next", "continue", "continuation", "skip", "delta", "sync", "resume"];
const SCHEMES: [&str; 3] = ["basic ", "bearer ", "token "];
/// A value on later lines is followed only this far, so that a stream holds back little text.
const MAX_LINES_BYTES: usize = 4 << 10;

type Found<'a> = &'a mut dyn FnMut(Range<usize>);

/// Returns each `:`, `=` or `>` that may follow the name of a credential or the scheme of a URL. Searching for the ends
/// of those names is much quicker than visiting every separator.
pub(super) fn separators(text: &[u8]) -> impl Iterator<Item = usize> {
    #[allow(clippy::expect_used, reason = "the endings are constants")]
    static ENDINGS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let ends =
            NAMES.iter().map(|name| if name.ends_with("key") { "key" } else { &name[name.len() - 4..] });
        let cases = ends.flat_map(|end| [end.to_owned(), end.to_uppercase()]);
        let endings = BTreeSet::from_iter(cases.chain(["Key", "Word", "name", "://"].map(str::to_owned)));
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(endings).expect("valid endings")
    });
    ENDINGS.find_iter(text).filter_map(|ending| {
        let gap = text[ending.end()..].iter().take(40).take_while(|byte| b"\"' \t".contains(byte)).count();
        let at = if text[ending.start()] == b':' { ending.start() } else { ending.end() + gap };
        matches!(text.get(at), Some(b':' | b'=' | b'>')).then_some(at)
    })
}

/// Reports the values after `separator`, if they are credentials. Returns whether they may go on after the text's end.
#[inline]
pub(super) fn values(text: &[u8], separator: usize, found: Found<'_>) -> bool {
    let padding =
        text[..separator].iter().rev().take(40).take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let (name, has_quotes) = match &text[..separator - padding] {
        [name @ .., b'"' | b'\''] => (name, true),
        name => (name, false),
    };
    if text[separator] == b'>' {
        if is_credential_name(name) && is_opening_tag(name) {
            let length = length_while(&text[separator + 1..], |byte| !b"<\n".contains(&byte));
            let value = separator + 1..separator + 1 + length;
            if text.get(value.end) == Some(&b'<') {
                report(text, value, found);
            }
        }
        false
    } else if is_credential_name(name) {
        values_after(text, separator, has_quotes, found)
    } else {
        text[separator] == b':' && name.ends_with(b"name") && values_of_variable(text, separator, found)
    }
}

/// Whether `text`, which ends with a line, ends before the value of a credential does.
pub(super) fn may_continue(text: &[u8]) -> bool {
    let recent = text.len().saturating_sub(MAX_LINES_BYTES);
    memchr::memchr_iter(b':', &text[recent..]).any(|at| values(text, recent + at, &mut |_| ()))
}

fn is_opening_tag(name: &[u8]) -> bool {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-:".contains(byte);
    name.iter().rev().take(64).find(|byte| !is_in_name(byte)) == Some(&b'<')
}

/// Kubernetes writes an environment variable as `{"name": "DB_PASSWORD", "value": "…"}`.
fn values_of_variable(text: &[u8], separator: usize, found: Found<'_>) -> bool {
    let near = &text[..text.len().min(separator + 256)];
    let skip = |from: usize, bytes: &[u8]| from + length_while(&near[from..], |byte| bytes.contains(&byte));
    let start = skip(separator + 1, b" \"");
    let end = start + length_while(&near[start..], |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_credential_name(&near[start..end]) {
        return false;
    }
    let key = skip(end, b"\", \t\r\n");
    match &near[key..] {
        [] => key == text.len(),
        rest if rest.starts_with(b"value\":") => values_after(text, key + 6, true, found),
        rest => rest.starts_with(b"value:") && values_after(text, key + 5, false, found),
    }
}

fn values_after(text: &[u8], separator: usize, has_quotes: bool, found: Found<'_>) -> bool {
    let after = separator + 1 + usize::from(text[separator..].starts_with(b"=>"));
    let (near, is_at_end) =
        (&text[..text.len().min(separator + MAX_LINES_BYTES)], text.len() < separator + MAX_LINES_BYTES);
    let is_blank = |byte: u8| matches!(byte, b' ' | b'\t') || has_quotes && byte.is_ascii_whitespace();
    let start = after + length_while(&near[after..], is_blank);
    match &text[start..] {
        [] => return has_quotes && is_at_end,
        // Here the quote ends a string of JSON, as in `"Enter your password:",`.
        [b'"', b',' | b'}' | b']', ..] if !has_quotes => {}
        [b'"' | b'\'', ..] => report(text, quoted(text, start), found),
        [b'[', ..] => return list_items(text, start + 1, near.len(), found) && is_at_end,
        [b'{', ..] => {}
        [b'|' | b'>', b'\r' | b'\n', ..] | [b'|' | b'>', b'-' | b'+', b'\r' | b'\n', ..]
            if start < near.len() =>
        {
            return yaml_block(near, start, found) && is_at_end;
        }
        rest => {
            let is_scheme = |scheme: &&str| {
                rest.get(..scheme.len()).is_some_and(|own| own.eq_ignore_ascii_case(scheme.as_bytes()))
            };
            let value = start + SCHEMES.into_iter().find(is_scheme).map_or(0, str::len);
            // In `password=a user=b` a space ends the value, but in `password: a b` it does not.
            let ends: &[u8] = match (has_quotes, start > after) {
                (true, _) => b" \t,}]\"\\",
                (false, false) => b" \t&<",
                (false, true) => b"<",
            };
            let length = (value..text.len())
                .take_while(|&at| !ends.contains(&text[at]) && !ends_line(&text[at..]))
                .count();
            report(text, value..value + text[value..value + length].trim_ascii_end().len(), found);
        }
    }
    false
}

/// Whether `rest` starts with the end of a line, or of a JSON string that holds the line.
fn ends_line(rest: &[u8]) -> bool {
    matches!(
        rest,
        [b'\r' | b'\n', ..]
            | [b'\\', b'n' | b'r' | b'"', ..]
            | [b'"']
            | [b'"', b',' | b'}' | b']' | b':' | b' ' | b'\r' | b'\n', ..]
    )
}

/// The text inside the quotes that open at `quote`. A quote that is never closed ends with its line.
fn quoted(text: &[u8], quote: usize) -> Range<usize> {
    let (mut end, closer) = (quote + 1, text[quote]);
    loop {
        end += match text[end..] {
            [] | [b'\n', ..] | [b'"', b',' | b'}' | b']', ..] => return quote + 1..end,
            [byte, ..] if byte == closer => return quote + 1..end,
            [b'\\', escaped, ..] if escaped != b'\n' => 2,
            _ => 1,
        };
    }
}

/// Reports the strings of a list, up to `limit`. Returns whether the list reaches that limit.
fn list_items(text: &[u8], mut at: usize, limit: usize, found: Found<'_>) -> bool {
    while at < limit {
        at = match text[at] {
            b'"' | b'\'' => {
                let item = quoted(text, at);
                report(text, item.clone(), found);
                item.end + 1
            }
            b',' | b' ' | b'\t' | b'\r' | b'\n' => at + 1,
            _ => return false,
        };
    }
    true
}

/// Reports the indented lines after `password: |`. Returns whether they reach the end of `text`.
fn yaml_block(text: &[u8], indicator: usize, found: Found<'_>) -> bool {
    let mut lines = text[indicator..].split_inclusive(|&byte| byte == b'\n');
    let (mut at, mut first_indent) = (indicator + lines.next().map_or(0, <[u8]>::len), None);
    for line in lines {
        let (indent, content) = (length_while(line, |byte| byte == b' '), line.trim_ascii_end().len());
        if content > 0 {
            if indent < *first_indent.get_or_insert(indent.max(1)) {
                return false;
            }
            found(at + indent..at + content);
        }
        at += line.len();
    }
    true
}

fn report(text: &[u8], value: Range<usize>, found: Found<'_>) {
    if !matches!(&text[value.clone()], b"" | b"0" | b"1" | b"null" | b"true" | b"false" | b"[REDACTED]") {
        found(value);
    }
}

#[inline]
fn is_credential_name(before: &[u8]) -> bool {
    // Most names are ruled out by their last three letters.
    let ending = before.last_chunk::<3>().map(|ending| ending.map(|byte| byte | 0x20));
    if !matches!(ending.as_ref(), Some(b"ord" | b"swd" | b"ase" | b"ret" | b"key" | b"ken" | b"ion")) {
        return false;
    }
    let word =
        before.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    let (mut name, mut first) = ([0; 24], 24);
    for letter in word.take(32).filter(|byte| byte.is_ascii_alphanumeric()).take(name.len()) {
        first -= 1;
        name[first] = letter.to_ascii_lowercase();
    }
    let is_for_paging = |stem: &[u8]| PAGING_WORDS.iter().any(|word| stem.ends_with(word.as_bytes()));
    NAMES.iter().any(|ending| name.ends_with(ending.as_bytes()))
        && !name.strip_suffix(b"token").is_some_and(is_for_paging)
}
