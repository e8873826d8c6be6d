//! Helpers for the masks whose values are made of digits.

use std::ops::Range;

/// How far before a number its field's name may start.
const NAME_BYTES: usize = 28;
const SUFFIXES: [&str; 6] = ["numbers", "number", "no", "s", "home", "work"];

/// Returns the first run of digits at or after `from`.
pub(super) fn next_run(text: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + position(&text[from..], true)?;
    Some(start..position(&text[start..], false).map_or(text.len(), |length| start + length))
}

/// Finds the first digit, or the first byte that is not a digit. Testing eight bytes at once halves the time of a
/// search.
#[inline]
fn position(text: &[u8], is_digit: bool) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // After the XOR, a digit is a byte below 10. Adding 118 sets the top bit of every other byte.
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
        let others = ((word & (ONES * 0x7f)) + ONES * 118) | word;
        let wanted = (if is_digit { !others } else { others }) & (ONES * 0x80);
        if wanted != 0 {
            return Some(8 * index + wanted.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| byte.is_ascii_digit() == is_digit).map(|at| 8 * words.len() + at)
}

/// Rules out most numbers at once, such as the parts of a time and the digits in a hash.
#[inline]
pub(super) fn may_start_a_value(text: &[u8], run: &Range<usize>) -> bool {
    let is_grouped = matches!(
        text[run.end..],
        [b' ' | b'-' | b'.' | b'/', b'0'..=b'9' | b'(', ..] | [b'(' | b')' | 0x80.., ..]
    );
    let may_follow_a_country = run.len() >= 2 && matches!(text[..run.start], [.., b'A'..=b'z', b'A'..=b'z']);
    run.len() >= 7 || is_grouped || may_follow_a_country
}

/// Returns the run of digits after `end`, if exactly one of `separators` comes in between. Typographic spaces and
/// dashes count as plain ones.
pub(super) fn next_group(text: &[u8], end: usize, separators: &[u8]) -> Option<Range<usize>> {
    let start = match text[end..] {
        [0xc2, 0xa0, ..] if separators.contains(&b' ') => end + 2,
        [0xe2, 0x80, 0x89 | 0xaf, ..] if separators.contains(&b' ') => end + 3,
        [0xe2, 0x80, 0x90..=0x93, ..] if separators.contains(&b'-') => end + 3,
        [byte, ..] if separators.contains(&byte) => end + 1,
        _ => return None,
    };
    let length = text[start..].iter().take(32).take_while(|byte| byte.is_ascii_digit()).count();
    (length > 0).then_some(start..start + length)
}

/// Whether the range `at` is not part of a longer word or number, such as a UUID or a version.
pub(super) fn stands_alone(text: &[u8], at: &Range<usize>) -> bool {
    let has_extension = matches!(text[at.end..], [b'x' | b'X', b'0'..=b'9', ..] | [b'e', b'x', b't', ..]);
    let goes_on = matches!(text[at.end..], [b'-' | b'.', b'0'..=b'9', ..] | [b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z', ..]);
    !matches!(text[..at.start], [.., b'0'..=b'9', b'-' | b'.'] | [.., b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z'])
        && (has_extension || !goes_on)
}

/// Whether the number at `start` is the value of a field whose name ends in one of `names`. The name may have a suffix
/// such as `number` or `2`, and its case and punctuation do not matter.
pub(super) fn is_value_of(text: &[u8], start: usize, names: &[&str]) -> bool {
    let before = &text[start.saturating_sub(NAME_BYTES)..start];
    let before =
        match &before[..before.iter().rposition(|byte| !b"\"' :=>[".contains(byte)).map_or(0, |at| at + 1)] {
            [name @ .., b'1'..=b'9'] | name => name,
        };
    let ends_alike = |name: &&str| name.bytes().last() == before.last().map(u8::to_ascii_lowercase);
    if before.last().is_some_and(u8::is_ascii_alphabetic) && !names.iter().chain(&SUFFIXES).any(ends_alike) {
        return false;
    }
    let letters = before.iter().rev().take_while(|byte| !byte.is_ascii_digit() && !b",\n".contains(byte));
    let (mut name, mut first) = ([0; NAME_BYTES], NAME_BYTES);
    for letter in letters.filter(|byte| byte.is_ascii_alphabetic()) {
        first -= 1;
        name[first] = letter.to_ascii_lowercase();
    }
    let name = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes())).unwrap_or(&name);
    names.iter().any(|wanted| name.ends_with(wanted.as_bytes())) && !name.ends_with(b"hotel")
}
