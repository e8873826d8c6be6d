//! Reads text that is not strict JSON, but that a lenient parser may accept as JSON.
//!
//! Such parsers accept comments, single quotes, bare keys and unknown escapes. The structure that they would find is
//! unknown, so a word counts wherever it appears.

use memchr::memmem;

use super::form::hex_byte;
use super::graphql;
use super::scan::{Field, Scan};
use super::text;

/// Which keys to look for, besides the keys that hold a GraphQL document.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub(super) method_override: bool,
    pub(super) document_id: bool,
}

pub(super) fn read(bytes: &[u8], wanted: Keys, scan: &mut Scan) {
    let plain = unescape(bytes);
    let (mut has_document_key, mut has_extensions) = (false, false);
    for key in keys(&plain) {
        if wanted.method_override {
            scan.note_key(key);
        }
        if scan.error.is_some() {
            return;
        }
        if wanted.document_id {
            scan.note_name(key, false);
        }
        match Field::named(key) {
            Field::Query | Field::Request => has_document_key = true,
            Field::Extensions => has_extensions = true,
            Field::Other => {}
        }
    }
    scan.has_mutation |= has_document_key && graphql::may_hold_mutation(&plain);
    scan.has_unseen_document |= has_extensions && text::contains(&plain, "persistedquery");
}

/// Returns each word that is followed by a colon, an equals sign or a comment.
fn keys(plain: &[u8]) -> impl Iterator<Item = &str> {
    // With `?` and `&` as part of a word, the parameters of a URL are not taken for keys.
    let is_word_byte = |byte: &u8| text::is_name_byte(byte) || b".-$?&".contains(byte);
    let mut rest = plain;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let word;
            (word, rest) =
                text::split_while(text::split_while(rest, |byte| !is_word_byte(byte)).1, is_word_byte);
            let (_, after_quotes) = text::split_while(rest, |byte| b"\"'".contains(byte));
            if matches!(text::first_character(after_quotes), Some(b':' | b'=' | b'/' | b'#')) {
                return str::from_utf8(word).ok();
            }
        }
        None
    })
}

/// Whether the value of `extensions`, which is JSON as text, names a persisted query.
pub(super) fn names_persisted_query(extensions: &[u8]) -> bool {
    text::contains(&unescape(extensions), "persistedquery")
}

/// Whether the text starts with an object or an array, perhaps after a comment or after the prefix that Gson skips.
pub(super) fn may_be_json(bytes: &[u8]) -> bool {
    match text::first_character(bytes) {
        Some(b'{' | b'[') => true,
        Some(b'/' | b'#' | b')') => bytes.contains(&b'{'),
        _ => false,
    }
}

/// Whether the text starts with an object, after any comments. Unlike [`may_be_json`], this is false for source code
/// that starts with a comment.
pub(super) fn starts_with_object(bytes: &[u8]) -> bool {
    // Parsers differ on what ends a line. The last two bytes end U+2028 and U+2029.
    [&b"\n"[..], b"\n\r", b"\n\r\xa8\xa9"].iter().any(|line_ends| {
        let mut rest = bytes;
        loop {
            rest = match text::split_while(rest, |byte| !byte.is_ascii_graphic()).1 {
                [b')', b']', b'}', b'\'', tail @ ..] => tail,
                [b'/', b'*', tail @ ..] => memmem::find(tail, b"*/").map_or(&[][..], |end| &tail[end + 2..]),
                [b'/', b'/', tail @ ..] | [b'#', tail @ ..] => {
                    text::split_while(tail, |byte| !line_ends.contains(byte)).1
                }
                start => return start.starts_with(b"{"),
            };
        }
    })
}

pub(super) fn unescape(escaped: &[u8]) -> Vec<u8> {
    let (mut plain, mut rest) = (Vec::with_capacity(escaped.len()), escaped);
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return plain,
            // JSON5 joins the lines on each side of a backslash.
            [b'\\', b'\r', b'\n', tail @ ..] | [b'\\', b'\r' | b'\n', tail @ ..] => {
                rest = tail;
                continue;
            }
            // Go's JSON decoder treats the long s (`ſ`) as an `s`.
            [b'\\', b'u', b'0', b'1', b'7', b'f' | b'F', tail @ ..] | [0xc5, 0xbf, tail @ ..] => (b's', tail),
            [b'\\', b'u', b'0', b'0', digits @ ..] | [b'\\', b'x', digits @ ..] => {
                hex_byte(digits).unwrap_or((b' ', digits))
            }
            [b'\\', b'u', _, _, _, _, tail @ ..] | [b'\\', b'n' | b'r' | b't' | b'b' | b'f', tail @ ..] => {
                (b' ', tail)
            }
            [b'\\', byte, tail @ ..] | [byte, tail @ ..] => (*byte, tail),
        };
        plain.push(byte);
    }
}
