//! Searches bytes that may not be well-formed text.

use std::borrow::Cow;

/// This replaces a byte that is not UTF-8. Unlike U+FFFD, it does not make the text longer.
const SUBSTITUTE: char = '\u{1a}';

pub(super) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend((!chunk.invalid().is_empty()).then_some(SUBSTITUTE));
    }
    text.into()
}

/// Decodes UTF-16 or UTF-32, if the text starts with a byte order mark or with the zero bytes of an ASCII character.
pub(super) fn decode_wide(bytes: &[u8]) -> Option<String> {
    const UNKNOWN: char = char::REPLACEMENT_CHARACTER;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|decoded| decoded.unwrap_or(UNKNOWN)).collect()
    };
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        units.map(|unit| char::from_u32(unit).unwrap_or(UNKNOWN)).collect()
    };
    match bytes {
        [0, 0, ..] => Some(utf32(u32::from_be_bytes)),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => Some(utf32(u32::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, ..] => Some(utf16(u16::from_be_bytes)),
        [0xff, 0xfe, ..] | [_, 0, ..] => Some(utf16(u16::from_le_bytes)),
        _ => None,
    }
}

/// Where each occurrence of `word` starts, in any case. `word` is in lower case.
pub(super) fn find_all<'a>(bytes: &'a [u8], word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let first = word.bytes().next().unwrap_or_default();
    memchr::memchr2_iter(first, first.to_ascii_uppercase(), bytes)
        .filter(move |&start| starts_with(&bytes[start..], word))
}

/// What follows each occurrence of `word`.
pub(super) fn after_each<'a>(bytes: &'a [u8], word: &'a str) -> impl Iterator<Item = &'a [u8]> + 'a {
    find_all(bytes, word).map(move |start| &bytes[start + word.len()..])
}

/// What follows each occurrence of `word` that is not part of a longer name.
pub(super) fn after_each_whole<'a>(bytes: &'a [u8], word: &'a str) -> impl Iterator<Item = &'a [u8]> + 'a {
    find_all(bytes, word)
        .filter(|&start| !bytes[..start].last().is_some_and(is_name_byte))
        .map(move |start| &bytes[start + word.len()..])
        .filter(|rest| !rest.first().is_some_and(is_name_byte))
}

pub(super) fn contains(bytes: &[u8], word: &str) -> bool {
    find_all(bytes, word).next().is_some()
}

pub(super) fn starts_with(bytes: &[u8], word: &str) -> bool {
    bytes.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

/// Splits `bytes` before the first byte that is not `wanted`.
pub(super) fn split_while(bytes: &[u8], wanted: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| wanted(byte)).count())
}

pub(super) fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// The first visible ASCII character. This skips a byte order mark, and the zero bytes of UTF-16.
pub(super) fn first_character(bytes: &[u8]) -> Option<u8> {
    bytes.iter().copied().find(u8::is_ascii_graphic)
}

/// Returns a parameter's value without its opening quote. `rest` is the text after the parameter's name.
pub(super) fn parameter_value(rest: &[u8]) -> Option<&[u8]> {
    let value = rest.trim_ascii_start().strip_prefix(b"=")?;
    Some(split_while(value, |byte| byte.is_ascii_whitespace() || b"\"'".contains(byte)).1)
}

/// Whether `header` names a charset in which ASCII text has other bytes, or in which a quote or a backslash
/// can be part of another character.
pub(in crate::gates) fn has_foreign_charset(header: &[u8], allows_utf16: bool) -> bool {
    after_each(header, "charset").any(|rest| {
        rest.starts_with(b"*")
            || parameter_value(rest).is_some_and(|name| !is_readable_charset(name, allows_utf16))
    })
}

/// Whether `name` starts with the name of a charset that the agent can read.
pub(super) fn is_readable_charset(name: &[u8], allows_utf16: bool) -> bool {
    const STARTS: [&str; 8] =
        ["utf-8", "utf8", "us-ascii", "ascii", "iso-8859-", "iso8859", "latin", "windows-125"];
    STARTS.iter().any(|start| starts_with(name, start)) || allows_utf16 && starts_with(name, "utf-16")
}
