//! Finds email addresses.

use std::ops::Range;

/// Both parts of an address are shorter than this.
const MAX_PART_BYTES: usize = 256;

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
            _ => break,
        };
    }
    let punctuation = before[rest.len()..].iter().take_while(|byte| b".'".contains(byte)).count();
    let length = before.len() - rest.len() - punctuation;
    // Scripts such as Chinese put no space before an address, so they count only if nothing else does.
    let other_script = || before.iter().rev().take_while(|byte| !byte.is_ascii()).count() / 3 * 3;
    Some(if length > 0 { length } else { other_script() }).filter(|&length| length > 0)
}

/// The length of the domain with which `after` starts. Its last label must be a word, so `react@18.2.0` has none.
fn domain_length(after: &[u8]) -> Option<usize> {
    let (mut at, mut label_start, mut length) = (0, 0, None);
    loop {
        match after[at..] {
            [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-', ..] => at += 1,
            [0xc3..=0xdf, 0x80..=0xbf, ..] => at += 2,
            _ => {
                let label = &after[label_start..at];
                let is_letter = |byte: &u8| !byte.is_ascii_digit() && *byte != b'-';
                if label_start > 0
                    && label.first_chunk::<2>().is_some_and(|start| start.iter().all(is_letter))
                {
                    length = Some(at - label.iter().rev().take_while(|&&byte| byte == b'-').count());
                }
                if label.is_empty() || after.get(at) != Some(&b'.') {
                    return length;
                }
                at += 1;
                label_start = at;
            }
        }
    }
}
