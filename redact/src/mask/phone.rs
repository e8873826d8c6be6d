//! Finds phone numbers. They have no check digit, so only their layout or their field's name tells them from other
//! numbers.

use std::ops::Range;

use super::digits::{is_value_of, next_group, stands_alone};

/// E.164 allows no more.
const MAX_DIGITS: usize = 15;

/// Returns the phone number whose first digits are in `first`.
pub(super) fn at(text: &[u8], first: &Range<usize>) -> Option<Range<usize>> {
    let before = text[..first.start].last();
    if before == Some(&b'+') {
        let (end, digits) = groups(text, first)?;
        let whole = first.start - 1..end;
        return (digits >= 8 && text[first.start] != b'0' && stands_alone(text, &whole)).then_some(whole);
    }
    // This is quick, and rules out nearly every number that is not a phone number.
    let has_second_group = matches!(
        text[first.end..],
        [b' ' | b'-' | b'.' | b'/', b'0'..=b'9' | b'(', ..] | [b')' | 0x80.., ..]
    );
    if !has_second_group && !(7..=MAX_DIGITS).contains(&first.len()) {
        return None;
    }
    let start = first.start - usize::from(before == Some(&b'(') && text.get(first.end) == Some(&b')'));
    let named = || {
        let is_named = is_value_of(text, start, &["phone", "mobile", "tel", "fax", "msisdn"]);
        groups(text, is_named.then_some(first)?).filter(|(_, digits)| *digits >= 7).map(|(end, _)| end)
    };
    let may_be_named = || matches!(text[..start], [.., b'"' | b' ' | b':' | b'=' | b'>']);
    let end = north_american(text, first)
        .or_else(|| national(text, first))
        .or_else(|| may_be_named().then(named)?);
    Some(start..end?).filter(|whole| stands_alone(text, whole))
}

/// Follows groups of digits and brackets. Returns where they end, and how many digits they have.
fn groups(text: &[u8], first: &Range<usize>) -> Option<(usize, usize)> {
    let (mut end, mut digits) = (first.end, first.len());
    while let Some(group) = next_in_number(text, end).filter(|group| digits + group.len() <= MAX_DIGITS) {
        (end, digits) = (group.end, digits + group.len());
    }
    (digits <= MAX_DIGITS).then_some((end, digits))
}

fn next_in_number(text: &[u8], end: usize) -> Option<Range<usize>> {
    let bracket = matches!(text[end..], [b')', b' ' | b'-', ..] | [b' ' | b'-', b'(', ..]);
    next_group(text, end + usize::from(bracket), b" -./()")
}

/// Matches `415-555-0132`, `(415) 555-0132` and `1 415 555 0132`.
fn north_american(text: &[u8], first: &Range<usize>) -> Option<usize> {
    let area = if text[first.clone()] == *b"1" { next_in_number(text, first.end)? } else { first.clone() };
    let is_area = area.len() == 3 && text[area.start] >= b'2';
    let exchange = next_in_number(text, is_area.then_some(area.end)?).filter(|group| group.len() == 3)?;
    next_group(text, exchange.end, b" -.").filter(|group| group.len() == 4).map(|group| group.end)
}

/// Matches a number with a trunk prefix and spaces, such as `020 7946 0958`. With other separators it could be a date.
fn national(text: &[u8], first: &Range<usize>) -> Option<usize> {
    if !matches!(text[first.clone()], [b'0', b'1'..=b'9', ..]) || first.len() > 5 {
        return None;
    }
    let (mut end, mut digits) = (first.end + usize::from(text.get(first.end) == Some(&b')')), first.len());
    while let Some(group) = next_group(text, end, b" ").filter(|group| digits + group.len() <= 12) {
        (end, digits) = (group.end, digits + group.len());
    }
    (digits >= 10 && text.get(end) != Some(&b':')).then_some(end)
}
