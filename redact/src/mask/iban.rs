//! Finds international bank account numbers, by their country's length and their ISO 7064 check digits.

use std::ops::Range;

/// The countries that have each length of IBAN, starting at 15 characters.
const COUNTRIES: [&str; 19] = [
    "NO",
    "BE",
    "",
    "DK FI FK FO GL NL SD",
    "MK SI",
    "AT BA EE KZ LT LU MN XK",
    "CH HR LI LV",
    "BG BH CR DE GB GE IE ME RS VA",
    "AE GI IL IQ OM SO TL",
    "AD CZ ES MD PK RO SA SE SK TN VG",
    "LY PT ST",
    "IS TR",
    "BI DJ FR GR IT MC MR SM",
    "AL AZ BY CY DO GT HN HU LB NI PL SV",
    "BR EG PS QA UA",
    "JO KW MU YE",
    "MT SC",
    "LC",
    "RU",
];

/// The length of an IBAN for each pair of letters, or 0 if no country has that code.
const LENGTHS: [[u8; 32]; 32] = {
    let (mut lengths, mut row) = ([[0; 32]; 32], 0);
    while row < COUNTRIES.len() {
        let (codes, mut at) = (COUNTRIES[row].as_bytes(), 0);
        while at < codes.len() {
            lengths[codes[at] as usize % 32][codes[at + 1] as usize % 32] = 15 + row as u8;
            at += 3;
        }
        row += 1;
    }
    lengths
};

/// Returns the IBAN whose check digits are at the start of `digits`.
pub(super) fn at(text: &[u8], digits: &Range<usize>) -> Option<Range<usize>> {
    let start = digits.start.checked_sub(2).filter(|_| digits.len() >= 2)?;
    let head @ [first, second, ..] = text[start..].first_chunk::<4>()?;
    if !first.is_ascii_alphabetic() || !second.is_ascii_alphabetic() {
        return None;
    }
    let length = LENGTHS[usize::from(first % 32)][usize::from(second % 32)];
    // In lower case, the end of a hash could pass for an IBAN.
    let is_inside_word = text[..start].last().is_some_and(u8::is_ascii_alphanumeric);
    if length == 0 || is_inside_word && !text[..start].ends_with(b"IBAN") {
        return None;
    }

    let (mut end, mut remainder) = (start + head.len(), 0);
    for _ in head.len()..usize::from(length) {
        end += match text[end..] {
            [b' ' | b'-', ..] => 1,
            [0xc2, 0xa0, ..] => 2,
            _ => 0,
        };
        remainder = append(remainder, text.get(end)?)?;
        end += 1;
    }
    let is_valid = head.iter().try_fold(remainder, append)? % 97 == 1;
    (is_valid && !text.get(end).is_some_and(u8::is_ascii_alphanumeric)).then_some(start..end)
}

/// Appends a character to a number, and keeps the number's remainder modulo 97. The letters stand for 10 to 35.
fn append(number: u64, character: &u8) -> Option<u64> {
    let value = u64::from(char::from(*character).to_digit(36)?);
    let number = if number >= 1 << 56 { number % 97 } else { number };
    Some(number * if value < 10 { 10 } else { 100 } + value)
}
