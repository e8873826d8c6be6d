//! Finds US Social Security numbers, and the taxpayer numbers (ITINs) that are used in their place.

use std::ops::Range;

use super::digits::{is_value_of, next_group, stands_alone};

/// Returns the number that starts with the digits in `first`.
pub(super) fn at(text: &[u8], first: &Range<usize>) -> Option<Range<usize>> {
    let (area, group, serial) = match first.len() {
        3 => {
            let group = next_group(text, first.end, b"- ").filter(|group| group.len() == 2)?;
            let serial = next_group(text, group.end, b"- ").filter(|serial| serial.len() == 4)?;
            (first.clone(), group, serial)
        }
        // These numbers have no check digit, so nine plain digits are usually something else.
        9 if is_value_of(text, first.start, &["ssn", "socialsecurity"]) => {
            (first.start..first.start + 3, first.start + 3..first.start + 5, first.start + 5..first.end)
        }
        _ => return None,
    };
    let whole = area.start..serial.end;
    let value =
        |at: Range<usize>| text[at].iter().fold(0, |value, digit| 10 * value + u16::from(digit - b'0'));
    let is_issued = match (value(area), value(group), value(serial)) {
        (0 | 666, _, _) | (_, 0, _) | (_, _, 0) => false,
        (900.., group, _) => matches!(group, 50..=65 | 70..=88 | 90..=92 | 94..),
        _ => true,
    };
    (is_issued && stands_alone(text, &whole)).then_some(whole)
}
