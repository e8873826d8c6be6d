//! Finds payment card numbers, by their issuer's prefix, their length and their Luhn check digit.

use std::ops::Range;

use super::digits::next_group;

const MAX_DIGITS: usize = 19;

/// Returns the card number that starts with the digits in `first`.
pub(super) fn at(text: &[u8], first: &Range<usize>) -> Option<Range<usize>> {
    // One in 25 fractions with 16 digits would pass the other tests.
    let is_fraction = || matches!(text[..first.start], [.., b'0'..=b'9', b'.']);
    if !matches!(first.len(), 4 | 6 | 13..=MAX_DIGITS) || text[first.start] < b'2' || is_fraction() {
        return None;
    }
    let (mut digits, mut count, mut end) = ([0; MAX_DIGITS], 0, None);
    let mut next = Some(first.clone());
    while let Some(group) = next.filter(|group| count + group.len() <= MAX_DIGITS) {
        digits[count..count + group.len()].copy_from_slice(&text[group.clone()]);
        count += group.len();
        if is_issued(&digits[..count]) && passes_luhn(&digits[..count]) {
            end = Some(group.end);
            // What follows 16 digits is more often a security code than a part of the number.
            if count >= 16 {
                break;
            }
        }
        next = next_group(text, group.end, b" -.");
    }
    Some(first.start..end?).filter(|number| !is_inside_hex(text, number))
}

/// Whether a card network issues numbers with this prefix and length.
fn is_issued(digits: &[u8]) -> bool {
    match (digits, digits.len()) {
        // Visa.
        ([b'4', ..], 13 | 16 | 19) => true,
        // Mastercard, Mir and RuPay.
        ([b'5', b'1'..=b'5', ..] | [b'2', b'2'..=b'7', ..] | [b'8', b'1' | b'2', ..], 16) => true,
        // American Express.
        ([b'3', b'4' | b'7', ..], 15) => true,
        // Diners Club.
        ([b'3', b'0' | b'6' | b'8' | b'9', ..], 14 | 16) => true,
        // JCB, Maestro, Discover and UnionPay.
        ([b'3', b'5', ..] | [b'5', b'0' | b'6'..=b'8', ..] | [b'6', ..], 16..=19) => true,
        _ => false,
    }
}

fn passes_luhn(digits: &[u8]) -> bool {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let terms = digits.iter().rev().map(|digit| digit - b'0').enumerate();
    let sum: u8 =
        terms.map(|(index, digit)| if index % 2 == 1 { DOUBLED[usize::from(digit)] } else { digit }).sum();
    sum.is_multiple_of(10)
}

/// A long hash can hold such digits by chance.
fn is_inside_hex(text: &[u8], number: &Range<usize>) -> bool {
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    let before = text[..number.start].iter().rev().take(16).take_while(in_word);
    let around = before.chain(text[number.end..].iter().take(16).take_while(in_word));
    around.clone().count() >= 4 && around.clone().all(u8::is_ascii_hexdigit)
}
