//! Reads a URL's query, or an `application/x-www-form-urlencoded` body.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::scan::{Field, Scan};
use super::{json, text};

pub(super) fn read(form: &[u8], scan: &mut Scan) {
    for pair in form.split(|&byte| byte == b'&') {
        // Some servers also split at a semicolon.
        let pieces = pair.contains(&b';').then(|| pair.split(|&byte| byte == b';'));
        for pair in pieces.into_iter().flatten().chain([pair]) {
            read_pair(pair, scan);
            if scan.error.is_some() {
                return;
            }
        }
    }
}

fn read_pair(pair: &[u8], scan: &mut Scan) {
    if pair.is_empty() {
        return;
    }
    let (key, value) = text::split_while(pair, |&byte| byte != b'=');
    let (key, value) = (decode(key), value.get(1..).unwrap_or_default());
    let key = text::lossy(&key);
    let key = key.trim_start_matches('\u{feff}');
    scan.note_form_key(key);
    let field = note_names(key, scan);
    if field == Field::Other || value.is_empty() {
        return;
    }
    let decoded = decode(value);
    json::read_value(&decoded, field, scan);
    if str::from_utf8(&decoded).is_err() || has_broken_escape(value) {
        drop(decoded);
        // Node's `qs` leaves a value as it is if any escape in it is broken.
        let spaced: Vec<_> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        json::read_value(&spaced, field, scan);
        // Most servers decode the other escapes, and leave `%u0022` as it is.
        if text::contains(value, "%u") {
            json::read_value(&Cow::from(percent_decode(&spaced)), field, scan);
        }
    }
}

/// Reads a field whose key and value are decoded already.
pub(super) fn read_field(key: &str, value: &[u8], scan: &mut Scan) {
    let field = note_names(key, scan);
    if field != Field::Other {
        json::read_value(value, field, scan);
    }
}

/// Notes each name in a key such as `batch[0][query]`. Returns what a GraphQL server may find in the key's value.
pub(super) fn note_names(key: &str, scan: &mut Scan) -> Field {
    let names = key.split(['[', ']', '\0']).map(str::trim);
    let mut field = Field::Other;
    for name in names.take_while(|&name| name != "variables") {
        scan.note_name(name, field == Field::Extensions);
        field = field.max(Field::named(name));
    }
    field
}

/// Undoes `+`, `%5F`, and the `%u005F` that ASP.NET also reads.
pub(super) fn decode(encoded: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'%', b'+', encoded).is_none() {
        return encoded.into();
    }
    let (mut decoded, mut rest) = (Vec::with_capacity(encoded.len()), encoded);
    while let [first, tail @ ..] = rest {
        let escape = match (first, tail) {
            (b'+', _) => Some((b' ', tail)),
            (b'%', [b'u' | b'U', b'0', b'0', digits @ ..] | digits) => hex_byte(digits),
            _ => None,
        };
        let (byte, after) = escape.unwrap_or((*first, tail));
        decoded.push(byte);
        rest = after;
    }
    decoded.into()
}

/// Decodes the two hex digits at the start of `digits`. Returns that byte and the remaining input.
pub(super) fn hex_byte(digits: &[u8]) -> Option<(u8, &[u8])> {
    let ((pair, rest), mut byte) = (digits.split_at_checked(2)?, [0]);
    hex::decode_to_slice(pair, &mut byte).ok().map(|()| (byte[0], rest))
}

pub(super) fn has_broken_escape(encoded: &[u8]) -> bool {
    text::after_each(encoded, "%").any(|digits| hex_byte(digits).is_none())
}
