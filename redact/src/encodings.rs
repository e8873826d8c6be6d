//! The encodings of a secret that are searched for, and what must surround a match for it to count.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use zeroize::Zeroizing;

use crate::escapes::{decode_all, is_escape_byte};

/// A shorter run of hex or base64 reveals little about a secret, and would match ordinary text.
const MIN_ENCODED_BYTES: usize = 4;
/// A shorter secret appears inside other words by chance, so it counts only as a whole token.
const MIN_SUBSTRING_BYTES: usize = 8;
/// The same limit for a secret of digits. Digits have far fewer combinations, and responses are full of long numbers.
const MIN_SUBSTRING_DIGITS: usize = 16;
/// From this length on, [`may_hold_encoded_utf16`] detects ASCII text at every alignment.
const MIN_DETECTABLE_UTF16: usize = 6;
/// How far to look back before a token. One character under two layers of escapes, such as `%5Cu0020`, fits in this.
const ESCAPED_EDGE_BYTES: usize = 16;

/// How a needle encodes its secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Plain text, which counts wherever it appears.
    Text,
    /// Short text, which counts only as a whole token. For example, `admin` does not match in `sysadmin`.
    Token,
    Hex,
    /// Base64. The needle has only the characters that depend on the secret alone.
    Base64 {
        /// How many bytes come before the secret in its first group of three.
        lead: usize,
        /// The secret's bits in the character before the needle, and in the character after it.
        edges: [SharedBits; 2],
    },
    /// The text from which the secret was encoded, such as `user:password` for Basic authentication. It counts only
    /// in requests.
    Source,
}

/// The bits of a base64 character that come from the secret. The other bits come from the neighbouring byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SharedBits {
    mask: u8,
    bits: u8,
}

impl SharedBits {
    /// Whether `character` can have these bits. A character that is not base64 may be an escape or a line break, so
    /// it is accepted too.
    fn accepts(self, character: Option<&u8>) -> bool {
        character.and_then(|&character| sextet(character)).is_none_or(|value| value & self.mask == self.bits)
    }
}

impl Form {
    pub(crate) fn of_text(text: &[u8]) -> Self {
        let is_number = text.iter().all(u8::is_ascii_digit);
        let min_length = if is_number { MIN_SUBSTRING_DIGITS } else { MIN_SUBSTRING_BYTES };
        if text.len() < min_length { Self::Token } else { Self::Text }
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Token)
    }

    /// Whether the match in the range `at` is the secret itself, and not a part of something else.
    pub(crate) fn is_real_match(self, text: &[u8], at: &Range<usize>) -> bool {
        let (before, found, after) = (&text[..at.start], &text[at.clone()], &text[at.end..]);
        match self {
            Self::Text | Self::Hex | Self::Source => true,
            Self::Token => !continues(found.last(), after.iter()) && begins_a_token(found.first(), before),
            Self::Base64 { edges: [first, last], .. } => {
                first.accepts(before.last()) && last.accepts(after.first())
            }
        }
    }

    /// Whether the hex or base64 in the range `at`, once decoded, is part of a longer word or number.
    pub(crate) fn encodes_part_of_a_word(self, text: &[u8], at: &Range<usize>) -> bool {
        let after = text.get(at.end..at.end + 2).and_then(|digits| match self {
            Self::Base64 { edges: [_, last], .. } => {
                let bits = u16::from(sextet(digits[0])?) << 6 | u16::from(sextet(digits[1])?);
                Some((bits >> (4 - last.mask.count_ones())) as u8)
            }
            _ => hex::decode(digits).ok()?.pop(),
        });
        let before = self.text_before(text, at.start, 3).last().copied();
        // A zero byte is half of a character in UTF-16.
        before.into_iter().chain(after).any(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | 0))
    }

    /// Decodes and returns the text before the match at `start`, looking back about `max_bytes`.
    pub(crate) fn text_before(self, text: &[u8], start: usize, max_bytes: usize) -> Zeroizing<Vec<u8>> {
        let run_before = |end: usize, group: usize, is_digit: fn(u8) -> bool| {
            let length =
                text[..end].iter().rev().take(2 * max_bytes).take_while(|&&byte| is_digit(byte)).count();
            end - length / group * group
        };
        Zeroizing::new(match self {
            Self::Text | Self::Token | Self::Source => text[start.saturating_sub(max_bytes)..start].to_vec(),
            Self::Hex => hex::decode(&text[run_before(start, 2, |byte| byte.is_ascii_hexdigit())..start])
                .unwrap_or_default(),
            Self::Base64 { lead, .. } => {
                let group = start.saturating_sub(characters_holding(lead));
                let digits = &text[run_before(group, 4, |byte| sextet(byte).is_some())..group + 4];
                let decoded = BASE64_STANDARD_NO_PAD.decode(digits);
                let mut decoded =
                    decoded.or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(digits)).unwrap_or_default();
                decoded.truncate((decoded.len() + lead).saturating_sub(3));
                decoded
            }
        })
    }
}

/// Returns the range of the word or number that contains the range `at`.
pub(crate) fn word_around(text: &[u8], at: &Range<usize>) -> Range<usize> {
    let mut word = at.clone();
    while continues(text.get(word.start), text[..word.start].iter().rev()) {
        word.start -= if text[word.start - 1] == b'.' { 2 } else { 1 };
    }
    while continues(text[..word.end].last(), text[word.end..].iter()) {
        word.end += if text[word.end] == b'.' { 2 } else { 1 };
    }
    word
}

/// Whether a token can start with `first` after the text `before`. Escapes in `before` are decoded, because an escape
/// such as `\n` or `%20` ends in a letter or a digit but means another character.
fn begins_a_token(first: Option<&u8>, before: &[u8]) -> bool {
    let near = &before[before.len().saturating_sub(ESCAPED_EDGE_BYTES)..];
    !continues(first, near.iter().rev())
        || (near.iter().any(|&byte| is_escape_byte(byte)) && !continues(first, decode_all(near).iter().rev()))
}

/// Whether the word or number that has `edge` at one end continues into `beyond`.
fn continues<'t>(edge: Option<&u8>, mut beyond: impl Iterator<Item = &'t u8>) -> bool {
    match (edge, beyond.next()) {
        (Some(edge), Some(b'.')) => edge.is_ascii_digit() && beyond.next().is_some_and(u8::is_ascii_digit),
        (Some(edge), Some(next)) => edge.is_ascii_alphanumeric() && next.is_ascii_alphanumeric(),
        _ => false,
    }
}

/// The value of a character of base64, in either alphabet.
fn sextet(character: u8) -> Option<u8> {
    Some(match character {
        b'A'..=b'Z' => character - b'A',
        b'a'..=b'z' => character - b'a' + 26,
        b'0'..=b'9' => character - b'0' + 52,
        b'+' | b'-' => 62,
        b'/' | b'_' => 63,
        _ => return None,
    })
}

/// How many characters of base64 hold bits of the first `bytes` bytes.
fn characters_holding(bytes: usize) -> usize {
    (bytes * 8).div_ceil(6)
}

/// Calls `each` with every encoding of `secret` that all responses are searched for.
pub(crate) fn common(secret: &[u8], mut each: impl FnMut(&[u8], Form)) {
    let mut as_text = |text: &[u8]| each(text, Form::of_text(text));
    as_text(secret);
    // A server may trim a header, write a space as `+` in a form, or read a header as Latin-1.
    as_text(secret.trim_ascii());
    if secret.contains(&b' ') {
        let in_a_form = secret.iter().map(|&byte| if byte == b' ' { b'+' } else { byte });
        as_text(&Zeroizing::new(Vec::from_iter(in_a_form)));
    }
    if !secret.is_ascii() {
        let mut latin_1 = Zeroizing::new(String::with_capacity(2 * secret.len()));
        latin_1.extend(secret.iter().map(|&byte| char::from(byte)));
        as_text(latin_1.as_bytes());
    }
    // An encoder that leaves `%` alone makes a secret's own `%41` look like an escape.
    if secret.contains(&b'%') {
        let mut decoded = Zeroizing::new(Vec::with_capacity(secret.len()));
        decoded.extend(percent_encoding::percent_decode(secret));
        if decoded.len() >= MIN_ENCODED_BYTES {
            as_text(&decoded);
        }
    }
    encodings(secret, &mut each);

    if let Some(text) = str::from_utf8(secret).ok().filter(|_| !has_detectable_utf16(secret)) {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let mut utf16 = Zeroizing::new(Vec::with_capacity(2 * text.len()));
            utf16.extend(text.encode_utf16().flat_map(to_bytes));
            // ASCII in UTF-16 needs no needle, because it is found when the zero bytes are removed.
            if !text.is_ascii() {
                each(&utf16, Form::Text);
            }
            // One or two characters with zero bytes beside them would match almost any binary data.
            if text.len() >= MIN_ENCODED_BYTES - 1 {
                encodings(&utf16, &mut each);
            }
        }
    }
}

/// Calls `each` with the hex and base64 of `secret` in UTF-16, for the secrets for which [`common`] leaves them out.
pub(crate) fn encoded_utf16(secret: &[u8], mut each: impl FnMut(&[u8], Form)) {
    if has_detectable_utf16(secret) {
        // Without the zero byte at one end, both byte orders are the same.
        let mut utf16 = Zeroizing::new(Vec::with_capacity(2 * secret.len()));
        utf16.extend(secret.iter().flat_map(|&byte| [0, byte]).skip(1));
        encodings(&utf16, &mut each);
    }
}

fn has_detectable_utf16(secret: &[u8]) -> bool {
    secret.len() >= MIN_DETECTABLE_UTF16 && secret.iter().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Whether `text` may hold a needle from [`encoded_utf16`]. Most text does not, and that search is then skipped.
///
/// In base64, the zero bytes appear as `A`s that are alternately three and five characters apart. In hex, a zero byte
/// and a printable character are `002?` to `007?`.
pub(crate) fn may_hold_encoded_utf16(text: &[u8]) -> bool {
    let is_high_digit = |digit: u8| digit.wrapping_sub(b'2') < 6;
    // There is no branch, so that the compiler vectorises it.
    let detected = text.windows(9).fold(0, |detected, at| {
        let in_base64 = (at[0] == b'A') & ((at[3] == b'A') | (at[5] == b'A')) & (at[8] == b'A');
        let has_zeros =
            (at[0] == b'0') & (at[1] == b'0') & (at[4] == b'0') & (at[5] == b'0') & (at[8] == b'0');
        detected | u8::from(in_base64 | (has_zeros & is_high_digit(at[2]) & is_high_digit(at[6])))
    });
    detected != 0
}

fn encodings(secret: &[u8], each: &mut impl FnMut(&[u8], Form)) {
    let (Some(&first), Some(&last)) = (secret.first(), secret.last()) else { return };
    let mut each = |needle: &[u8], form| {
        if needle.len() >= MIN_ENCODED_BYTES {
            each(needle, form);
        }
    };
    let mut scratch = Zeroizing::new(vec![0; 3 * secret.len() + 6]);
    let (padded, buffer) = scratch.split_at_mut(secret.len() + 2);
    let hex = &mut buffer[..2 * secret.len()];
    if hex::encode_to_slice(secret, hex).is_ok() {
        each(hex, Form::Hex);
        hex.make_ascii_uppercase();
        each(hex, Form::Hex);
    }
    padded[2..].copy_from_slice(secret);
    for lead in 0..3 {
        let shifted = &padded[2 - lead..];
        // The characters at the ends also hold bits of the bytes beside the secret.
        let certain = characters_holding(lead)..shifted.len() * 8 / 6;
        let (head_bits, tail_bits) = (certain.start * 6 - lead * 8, shifted.len() * 8 % 6);
        let edges = [
            SharedBits { mask: (1 << head_bits) - 1, bits: (u16::from(first) >> (8 - head_bits)) as u8 },
            SharedBits { mask: (63 << (6 - tail_bits)) & 63, bits: (last << (6 - tail_bits)) & 63 },
        ];
        for engine in [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD] {
            let encoded = engine.encode_slice(shifted, buffer).map_or(&[][..], |length| &buffer[..length]);
            each(encoded.get(certain.clone()).unwrap_or_default(), Form::Base64 { lead, edges });
        }
    }
}
