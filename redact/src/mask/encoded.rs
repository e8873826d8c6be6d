//! Finds values that are hidden by escapes or by base64.

use std::ops::Range;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use memchr::{memchr2_iter, memchr3};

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
    let is_opener = |byte: &u8| matches!(byte, b'\\' | b'%' | b'&' | 0);
    if text.len() > 64 || text.iter().any(is_opener) {
        let spans_lines =
            |escaping: &Escaping| matches!(escaping, Wide | Wrapped) && escaping.hides_any(text, &ALL_BYTES);
        if escapings.iter().any(spans_lines) {
            add_decoded(text, 0..text.len(), escapings, finder, &mut matches);
        } else {
            escaped_parts(text).for_each(|part| add_decoded(text, part, escapings, finder, &mut matches));
        }
    }
    merge_overlapping(&mut matches);
    matches
}

/// Returns the lines and the JSON members that may have an escape, so that the rest is searched only once.
fn escaped_parts(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_boundary = |&at: &usize| text[at] == b'\n' || text.get(at + 1) == Some(&b'"');
    let mut from = 0;
    std::iter::from_fn(move || {
        let opener = from + memchr3(b'\\', b'%', b'&', &text[from..])?;
        let start =
            memchr2_iter(b',', b'\n', &text[from..opener]).rev().map(|at| from + at).find(is_boundary);
        let end = memchr2_iter(b',', b'\n', &text[opener..]).map(|at| opener + at).find(is_boundary);
        let part = start.unwrap_or(from)..end.unwrap_or(text.len());
        from = part.end;
        Some(part)
    })
}

/// Decodes the first kind of escape that `part` of `text` has, and searches the result.
fn add_decoded(
    text: &[u8],
    part: Range<usize>,
    escapings: &[Escaping],
    finder: Finder<'_>,
    matches: &mut Vec<Match>,
) {
    let (start, text) = (part.start, &text[part]);
    let Some(index) = escapings.iter().position(|escaping| escaping.hides_any(text, &ALL_BYTES)) else {
        return;
    };
    let escaping = escapings[index];
    let decoded = find_in_layers(&escaping.decode_redacted(text), &escapings[index + 1..], finder);
    let places = escaping.trace_back(text, decoded.iter().map(|found| found.at.clone()));
    matches.extend(decoded.iter().zip(places).map(|(found, at)| Match {
        at: start + at.start..start + at.end,
        layers: found.layers + 1,
        ..*found
    }));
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
        if !starts_like_text(&text[run.clone()]) && memchr::memchr(b'/', &text[run.clone()]).is_none() {
            continue;
        }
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

/// A run that is long enough holds one of the text's blocks of eight bytes, and a block is quick to test.
fn next_base64_run(text: &[u8], mut from: usize) -> Option<Range<usize>> {
    let is_base64 = |byte: &&u8| SEXTETS[usize::from(**byte)] < 64;
    let is_whole = |block: &[u8; 8]| {
        // One subtraction finds a space or a quote, which rules out most blocks.
        let below_plus = u64::from_le_bytes(*block).wrapping_sub(u64::from_le_bytes([b'+'; 8]));
        below_plus & u64::from_le_bytes([0x80; 8]) == 0
            && block.iter().fold(0, |all, &byte| all | SEXTETS[usize::from(byte)]) < 64
    };
    loop {
        let block = from + 8 * text[from..].as_chunks().0.iter().position(is_whole)?;
        let start = block - text[from..block].iter().rev().take_while(is_base64).count();
        from = block + 8 + text[block + 8..].iter().take_while(is_base64).count();
        if from - start >= MIN_BASE64_BYTES {
            return Some(start..from);
        }
    }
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
