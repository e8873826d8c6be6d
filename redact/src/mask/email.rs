//! Finds email addresses.

use std::ops::Range;

/// Both parts of an address are shorter than this.
const MAX_PART_BYTES: usize = 256;
/// These end names such as `logo@2x.png`, and none is a top-level domain.
const FILE_SUFFIXES: [&str; 7] = ["png", "jpg", "jpeg", "gif", "svg", "webp", "service"];

pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'@', text).filter_map(|at| {
        let domain = domain_length(&text[at + 1..text.len().min(at + 1 + MAX_PART_BYTES)])?;
        let local = local_length(&text[at.saturating_sub(MAX_PART_BYTES)..at])?;
        Some(at - local..at + 1 + domain)
    })
}

/// The length of the local part with which `before` ends.
fn local_length(before: &[u8]) -> Option<usize> {
    let mut rest = before;
    loop {
        rest = match rest {
            [start @ .., b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'+' | b'-' | b'\''] => {
                start
            }
            // These are the accented, Greek, Cyrillic, Hebrew and Arabic letters of UTF-8.
            [start @ .., 0xc3..=0xdf, 0x80..=0xbf] => start,
            // These are the letters of Indian scripts, and those that only Vietnamese uses.
            [start @ .., 0xe0 | 0xe1, 0x80..=0xbf, 0x80..=0xbf] => start,
            _ => break,
        };
    }
    let punctuation = before[rest.len()..].iter().take_while(|byte| b".'".contains(byte)).count();
    let length = before.len() - rest.len() - punctuation;
    // Scripts such as Chinese put no space before an address, so they count only if no other letter follows them.
    let has_letter = before[rest.len()..].iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
    let other_script = if has_letter {
        0
    } else {
        3 * rest.rchunks_exact(3).take_while(|letter| is_east_asian(letter)).count()
    };
    Some(if other_script > 0 { before.len() - rest.len() + other_script } else { length })
        .filter(|&length| length > 0)
}

fn is_east_asian(text: &[u8]) -> bool {
    matches!(text, [0xe3, 0x81..=0xbf, _, ..] | [0xe4..=0xed, _, _, ..])
}

/// The length of the domain with which `after` starts. Its last label must be a word, so `react@18.2.0` has none.
fn domain_length(after: &[u8]) -> Option<usize> {
    let (mut at, mut label_start, mut length) = (0, 0, None);
    loop {
        match after[at..] {
            [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-', ..] => at += 1,
            [0xc3..=0xdf, 0x80..=0xbf, ..] => at += 2,
            [0xe0 | 0xe1, _, _, ..] => at += 3,
            // The sentence may go on with no space after `example.com`.
            _ if is_east_asian(&after[at..]) && (label_start == 0 || !after[label_start].is_ascii()) => {
                at += 3
            }
            _ => {
                let label = &after[label_start..at];
                let is_letter = |byte: &u8| !byte.is_ascii_digit() && *byte != b'-';
                if label_start > 0
                    && label.first_chunk::<2>().is_some_and(|start| start.iter().all(is_letter))
                {
                    length = Some(at - label.iter().rev().take_while(|&&byte| byte == b'-').count());
                }
                if label.is_empty() || after.get(at) != Some(&b'.') {
                    return length.filter(|_| {
                        label_start == 0 || !FILE_SUFFIXES.iter().any(|suffix| label == suffix.as_bytes())
                    });
                }
                at += 1;
                label_start = at;
            }
        }
    }
}
