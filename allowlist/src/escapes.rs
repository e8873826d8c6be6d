//! Percent escapes: the few that are added, and the layers that a server might take off.
//!
//! LEGATE-SEC-004: what is sent differs from what was written only by `escape`, which runs before any check.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

/// Each proxy on the way may decode once. The limit keeps the work linear in the length.
const MAX_LAYERS: usize = 4;

const UNFIT_FOR_REQUEST_LINE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Encodes what may not stand in a request line, and leaves existing escapes alone.
pub(crate) fn escape(text: &str) -> Box<str> {
    Cow::from(utf8_percent_encode(text, UNFIT_FOR_REQUEST_LINE)).into()
}

pub(crate) fn has_broken_escape(text: &str) -> bool {
    let starts_with_hex_pair = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    !text.split('%').skip(1).all(starts_with_hex_pair)
}

/// Takes off one layer, or gives `None` if there is none.
pub(crate) fn decode_once(bytes: &[u8]) -> Option<Vec<u8>> {
    match percent_decode(bytes).into() {
        Cow::Owned(decoded) => Some(decoded),
        Cow::Borrowed(_) => None,
    }
}

/// Takes off every layer, or gives `None` if there are too many.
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
