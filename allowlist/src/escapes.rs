//! Checks the characters of a URL, adds percent escapes, and decodes them as a server might.
//!
//! LEGATE-SEC-004: `escape` makes the only difference between what a job wrote and what is sent. It runs
//! before any check of the path or query.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::error::UrlError;

const MAX_URL_BYTES: usize = 16 * 1024;
/// The most layers of escapes that are decoded. Each proxy on the way may decode one layer. The limit keeps
/// the work linear in the length.
const MAX_LAYERS: usize = 4;

const INVALID_IN_REQUEST_LINE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Runs the checks that apply both to a whole URL and to each of its parts.
pub(crate) fn check_characters(text: &str) -> Result<(), UrlError> {
    if text.len() > MAX_URL_BYTES {
        Err(UrlError::TooLong)
    } else if text.contains(char::is_control) {
        Err(UrlError::ControlCharacter)
    } else if text.contains('#') {
        Err(UrlError::Fragment)
    } else {
        Ok(())
    }
}

/// Encodes the characters that are not valid in a request line. Existing escapes are left unchanged.
pub(crate) fn escape(text: &str) -> Box<str> {
    Cow::from(utf8_percent_encode(text, INVALID_IN_REQUEST_LINE)).into()
}

pub(crate) fn has_broken_escape(text: &str) -> bool {
    let starts_with_hex_pair = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    !text.split('%').skip(1).all(starts_with_hex_pair)
}

/// Decodes one layer of escapes. Returns `None` if there are no escapes.
pub(crate) fn decode_once(bytes: &[u8]) -> Option<Vec<u8>> {
    match percent_decode(bytes).into() {
        Cow::Owned(decoded) => Some(decoded),
        Cow::Borrowed(_) => None,
    }
}

/// Decodes every layer of escapes. Returns `None` if there are too many layers.
pub(crate) fn decode_fully(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut bytes = Cow::Borrowed(bytes);
    for _ in 0..=MAX_LAYERS {
        match decode_once(&bytes) {
            Some(decoded) => bytes = Cow::Owned(decoded),
            None => return Some(bytes),
        }
    }
    None
}

/// Lax decoders read `C0 AE` as a dot and `C0 AF` as a slash.
pub(crate) fn has_overlong_utf8(bytes: &[u8]) -> bool {
    bytes
        .windows(2)
        .any(|pair| matches!(pair, [0xC0 | 0xC1, 0x80..=0xBF] | [0xE0, 0x80..=0x9F] | [0xF0, 0x80..=0x8F]))
}
