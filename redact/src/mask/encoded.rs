//! Finds values that are hidden by escapes or by base64.

use std::ops::Range;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};

use super::Match;
use crate::escapes::Escaping::{self, Backslash, Entity, Percent, Wide, Wrapped};
use crate::redactor::ALL_BYTES;

/// Each kind is decoded twice, which covers JSON inside JSON and a URL inside a URL.
const DECODING_ORDER: [Escaping; 8] = [Wide, Backslash, Percent, Entity, Backslash, Percent, Entity, Wrapped];
/// A match can start this far inside an escape, as the address `u00a0ann@example.com` does after a backslash.
const MAX_ESCAPE_TAIL: usize = 5;
/// This is the length of a Social Security number in base64.
const MIN_BASE64_BYTES: usize = 15;
/// Base64 is decoded only if this many characters at its start decode to text.
const PROBE_BYTES: usize = 12;

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_allow_trailing_bits(true)
    .with_decode_padding_mode(DecodePaddingMode::Indifferent);
const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, LENIENT);

/// The value of each character of base64 in either alphabet, or 64 for any other byte.
const SEXTETS: [u8; 256] = {
    let (mut sextets, mut byte) = ([64; 256], 0u8);
    while byte < 128 {
        sextets[byte as usize] = match byte {
            b'A'..=b'Z' => byte - b'A',
            b'a'..=b'z' => byte - b'a' + 26,
            b'0'..=b'9' => byte - b'0' + 52,
            b'+' | b'-' => 62,
            b'/' | b'_' => 63,
            _ => 64,
        };
        byte += 1;
    }
    sextets
};

/// Adds the values in a text to a list.
type Finder<'a> = &'a dyn Fn(&[u8], &mut Vec<Match>);

/// Returns what `finder` finds in `text` or in a decoding of it. The matches are in order, and do not overlap.
pub(super) fn find(text: &[u8], decodes_base64: bool, finder: Finder<'_>) -> Vec<Match> {
    let with_base64 = |text: &[u8], matches: &mut Vec<Match>| {
        finder(text, matches);
        find_in_base64(text, finder, matches);
    };
    find_in_layers(text, &DECODING_ORDER, if decodes_base64 { &with_base64 } else { finder })
}

/// The text is also searched before it is decoded, because `100%4111…` only looks as if it held an escape.
fn find_in_layers(text: &[u8], escapings: &[Escaping], finder: Finder<'_>) -> Vec<Match> {
    let mut matches = Vec::new();
    finder(text, &mut matches);
    let may_have_escape = text.len() > 64 || text.iter().any(|byte| matches!(byte, b'\\' | b'%' | b'&' | 0));
    if may_have_escape
        && let Some(index) = escapings.iter().position(|escaping| escaping.hides_any(text, &ALL_BYTES))
    {
        let escaping = escapings[index];
        let decoded = find_in_layers(&escaping.decode_redacted(text), &escapings[index + 1..], finder);
        let places = escaping.trace_back(text, decoded.iter().map(|found| found.at.clone()));
        matches.extend(decoded.iter().zip(places).map(|(found, at)| Match {
            at,
            layers: found.layers + 1,
            ..*found
        }));
    }
    merge_overlapping(&mut matches);
    matches
}

/// Sorts the matches, and joins those that overlap. If two layers have the same value, the decoded one gives the label.
pub(super) fn merge_overlapping(matches: &mut Vec<Match>) {
    matches.sort_by_key(|found| found.at.start);
    matches.dedup_by(|next, kept| {
        let overlaps = next.at.start < kept.at.end;
        if overlaps {
            let end = kept.at.end.max(next.at.end);
            let is_same_value = next.at.start - kept.at.start <= MAX_ESCAPE_TAIL && next.layers > kept.layers;
            if is_same_value {
                *kept = next.clone();
            }
            kept.at.end = end;
        }
        overlaps
    });
}

/// A run of base64 that holds a value is replaced as a whole.
fn find_in_base64(text: &[u8], finder: Finder<'_>, matches: &mut Vec<Match>) {
    let mut from = 0;
    while let Some(run) = next_base64_run(text, from) {
        from = run.end;
        // In a URL, the base64 may be one segment of the path.
        let segments = text[run.clone()].split(|&byte| byte == b'/').scan(run.start, |start, segment| {
            let at = *start..*start + segment.len();
            *start = at.end + 1;
            Some(at)
        });
        let segments = segments.filter(|segment| (MIN_BASE64_BYTES..run.len()).contains(&segment.len()));
        for at in [run.clone()].into_iter().chain(segments).filter(|at| starts_like_text(&text[at.clone()])) {
            let standard = |&byte: &u8| {
                if byte == b'-' {
                    b'+'
                } else if byte == b'_' {
                    b'/'
                } else {
                    byte
                }
            };
            // A single character at the end stands for no byte.
            let encoded =
                Vec::from_iter(text[at.start..at.end - usize::from(at.len() % 4 == 1)].iter().map(standard));
            let decoded = BASE64.decode(encoded).unwrap_or_default();
            let padding = text[at.end..].iter().take(2).take_while(|&&byte| byte == b'=').count();
            let first = find_in_layers(&decoded, &DECODING_ORDER[1..4], finder).into_iter().next();
            matches.extend(first.map(|first| Match { at: at.start..at.end + padding, layers: 0, ..first }));
        }
    }
}

/// Tests the last byte that a run would need first, which skips most of the text.
fn next_base64_run(text: &[u8], mut start: usize) -> Option<Range<usize>> {
    let is_other = |byte: &u8| SEXTETS[usize::from(*byte)] == 64;
    while let Some(other) = text.get(start..start + MIN_BASE64_BYTES)?.iter().rposition(is_other) {
        start += other + 1;
    }
    let rest = &text[start + MIN_BASE64_BYTES..];
    Some(start..start + MIN_BASE64_BYTES + rest.iter().position(is_other).unwrap_or(rest.len()))
}

/// Hashes, ids and long words are valid base64 too, but they decode to bytes that are not text.
fn starts_like_text(encoded: &[u8]) -> bool {
    let bits = encoded[..PROBE_BYTES]
        .iter()
        .fold(0, |bits: u128, &byte| bits << 6 | u128::from(SEXTETS[usize::from(byte)]));
    let decoded = &bits.to_be_bytes()[16 - PROBE_BYTES / 4 * 3..];
    decoded.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace())
        && str::from_utf8(decoded).map_or_else(|error| error.error_len().is_none(), |_| true)
}
