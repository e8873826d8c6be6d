//! Puts labels in a chunk, so that JSON stays valid.
//!
//! A JSON string cannot hold a line break, so each line starts outside a string and can be judged by itself.

use std::ops::Range;

use memchr::{memchr, memrchr};

use super::label::Label;
use super::{Layout, Match};
use crate::json_state::JsonState;
use crate::replace::{Lexer, Part, replace_in_json};

/// Returns where JSON would start in `line`: after the `data:` of a server-sent event, or after a record separator.
pub(super) fn json_start(line: &[u8]) -> usize {
    line.len() - line.strip_prefix(b"data:").or(line.strip_prefix(b"\x1e")).unwrap_or(line).len()
}

/// Returns the part of the `line` of `chunk` that is JSON. A bare number is JSON only if the body is JSON.
fn json_in(chunk: &[u8], line: &Range<usize>, layout: Layout) -> Option<Range<usize>> {
    let json = line.start + json_start(&chunk[line.clone()])..line.end;
    let is_valid =
        || JsonState::start(layout == Layout::Json).after(&chunk[json.clone()]).is_outside_string();
    (layout == Layout::CheckedJson || is_valid()).then_some(json)
}

fn line_end(chunk: &[u8], from: usize) -> usize {
    memchr(b'\n', &chunk[from..]).map_or(chunk.len(), |at| from + at)
}

/// Calls `visit` with each JSON string, each JSON number and each line that is not JSON.
pub(super) fn for_each_value(chunk: &[u8], layout: Layout, mut visit: impl FnMut(Range<usize>)) {
    if layout == Layout::Reference {
        chunk.split(|byte| b"/?&=;<>\" ".contains(byte)).fold(0, |start, part| {
            visit(start..start + part.len());
            start + part.len() + 1
        });
    }
    let mut start = 0;
    while start < chunk.len() {
        let line = start..line_end(chunk, start);
        start = line.end + 1;
        let json = json_in(chunk, &line, layout);
        // A line of CSV with quotes also passes for JSON.
        if json.is_none() || layout == Layout::Lines && chunk[line.clone()].starts_with(b"\"") {
            visit(line.start..line.end - usize::from(chunk[line].ends_with(b"\r")));
        }
        let Some(json) = json else { continue };
        let mut string_start = None;
        for (span, part) in Lexer::new(&chunk[json.clone()]) {
            let span = json.start + span.start..json.start + span.end;
            match (part, string_start) {
                (Part::Scalar, _) => visit(span),
                (Part::Punctuation, Some(start)) => {
                    visit(start..span.start);
                    string_start = None;
                }
                (Part::Punctuation, None) if chunk[span.start] == b'"' => string_start = Some(span.end),
                _ => {}
            }
        }
    }
}

/// Appends `chunk` to `output`, and calls `write_label` in place of each match.
pub(super) fn replace(
    chunk: &[u8],
    mut matches: &[Match],
    layout: Layout,
    output: &mut Vec<u8>,
    mut write_label: impl FnMut(Label, &mut Vec<u8>),
) {
    output.reserve(chunk.len());
    let (mut copied, mut last_match) = (0, None);
    let mut replace = |at: Range<usize>, found: &Match, quote: &[u8]| {
        // A value with escapes comes in several touching parts, and two values can share one number.
        let is_continued = at.start < copied || at.start == copied && last_match == Some(found.at.start);
        if !is_continued {
            output.extend_from_slice(&chunk[copied..at.start]);
            output.extend_from_slice(quote);
            write_label(found.label, output);
            output.extend_from_slice(quote);
        }
        (copied, last_match) = (at.end.max(copied), Some(found.at.start));
    };
    while let Some(first) = matches.first() {
        let line_start = memrchr(b'\n', &chunk[..first.at.start]).map_or(0, |at| at + 1);
        let line = line_start..line_end(chunk, first.at.start);
        let in_line;
        (in_line, matches) = matches.split_at(matches.partition_point(|found| found.at.start <= line.end));
        let is_inside = |json: &Range<usize>| {
            json.start <= first.at.start && in_line.last().is_some_and(|last| last.at.end <= json.end)
        };
        let Some(json) = json_in(chunk, &line, layout).filter(is_inside) else {
            in_line.iter().for_each(|found| replace(found.at.clone(), found, b""));
            continue;
        };
        let runs =
            in_line.iter().map(|found| (found.at.start - json.start..found.at.end - json.start, found));
        replace_in_json(Lexer::new(&chunk[json.clone()]), runs, |at, found, is_scalar| {
            let at = json.start + at.start..json.start + at.end;
            let quote: &[u8] = match is_scalar {
                true => b"\"",
                false if is_nested_number(chunk, &at) => b"\\\"",
                false => b"",
            };
            replace(at, found, quote);
        });
    }
    output.extend_from_slice(&chunk[copied..]);
}

/// Whether `at` is the number in a member of JSON that is itself inside a string, as in an MCP tool's text.
fn is_nested_number(chunk: &[u8], at: &Range<usize>) -> bool {
    matches!(chunk[..at.start], [.., b'\\', b'"', b':'] | [.., b'\\', b'"', b':', b' '])
        && matches!(chunk[at.end..], [b',' | b'}', ..] | [b'\\', b'n', ..])
        && chunk[at.clone()].iter().all(u8::is_ascii_digit)
}
