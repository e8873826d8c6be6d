//! Decides how much of the end of a text could belong to one match (LEGATE-SEC-025).
//!
//! Escapes can make a match hundreds of times as long as its needle. Holding that much back from every stream would be
//! slow, so the window grows only over text that could be made of escapes. Its size depends on the text and on the
//! rounded length of the longest secret, and never on what a secret contains.

use crate::escapes::{ESCAPE_LAYERS, MAX_ESCAPE_BYTES, MAX_WIDE_ZEROS, is_escape_byte};
use crate::redactor::Redactor;
use crate::runs::AFTER_BYTES;

/// At least this much of an unfinished line is held back.
pub(crate) const WINDOW_BYTES: usize = 32 << 10;
/// The longest encoding of a secret is the hex of its UTF-16.
const ENCODING_GROWTH: usize = 4;
/// Every shorter secret counts as this long, so that the window says nothing about a typical secret.
const MIN_SECRET_BYTES: usize = 256;
/// One decoded byte takes at most this much text.
const ESCAPE_GROWTH: usize = MAX_ESCAPE_BYTES.pow(ESCAPE_LAYERS as u32);
/// A byte is in no escape if this many bytes before it start no escape.
const ESCAPE_REACH: usize = MAX_ESCAPE_BYTES * ESCAPE_LAYERS as usize;

#[derive(Clone, Copy)]
pub(super) struct Window {
    /// No needle is longer than this.
    needle_bytes: usize,
}

impl Window {
    pub(super) fn of(redactor: &Redactor) -> Self {
        let secret_bytes = redactor.longest_secret().max(MIN_SECRET_BYTES).next_power_of_two();
        Self { needle_bytes: ENCODING_GROWTH * secret_bytes }
    }

    /// The window over text with few escapes. Only a secret of over 4 KiB makes it larger.
    pub(super) fn min_bytes(self) -> usize {
        (2 * self.needle_bytes).max(WINDOW_BYTES)
    }

    /// The window at the end of `text`. A match that starts before the window ends inside `text`.
    pub(super) fn bytes_at_end_of(self, text: &[u8]) -> usize {
        let decoded_bytes = self.needle_bytes + AFTER_BYTES;
        let widest = &text[text.len().saturating_sub(ESCAPE_GROWTH * decoded_bytes)..];
        suffix_decoding_to(decoded_bytes, widest).max(self.min_bytes())
    }
}

/// Returns the length of a suffix of `text` that has at least `decoded_bytes` left however it is decoded. Returns the
/// length of `text` if no suffix is certain to.
fn suffix_decoding_to(decoded_bytes: usize, text: &[u8]) -> usize {
    // Each count is a lower bound. They cannot be added, because one byte can be in both.
    let (mut symbols, mut out_of_reach) = (0, 0);
    let (mut plain_run, mut zero_run) = (0, 0);
    let enough = text.iter().rev().position(|&byte| {
        let may_start_escape = is_escape_byte(byte) || matches!(byte, b'\r' | b'\n');
        plain_run = if may_start_escape { 0 } else { plain_run + 1 };
        zero_run = if byte == 0 { zero_run + 1 } else { 0 };
        // A symbol such as a quote is in no escape, except after a backslash, where it stands for itself.
        symbols += usize::from(!may_start_escape && !byte.is_ascii_alphanumeric());
        out_of_reach += usize::from(plain_run > ESCAPE_REACH || zero_run > MAX_WIDE_ZEROS);
        symbols.max(out_of_reach) >= decoded_bytes
    });
    enough.map_or(text.len(), |index| index + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::escapes::Escaping;
    use crate::testing::seeded;

    const PARTS: &[&str] = &[
        "%",
        "%25",
        "41",
        "\\",
        "\\u00",
        "\"",
        " ",
        "&",
        "&amp;",
        "&#000000000000038;",
        "#000000000000065;",
        "DiacriticalGrave;",
        "\0",
        "\0\0\0\0\0\0\0\0",
        "\r\n",
        "é",
        "QUJDQUJDQUJDQUJDQUJDQUJDQUJDQUJD",
    ];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_decoding_leaves_less_than_was_counted(
            parts in prop::collection::vec(select(PARTS), 0..200),
            wanted in 1..40usize,
        ) {
            let text = parts.concat().into_bytes();
            let suffix = &text[text.len() - suffix_decoding_to(wanted, &text)..];
            for (outer, inner) in Escaping::ALL.into_iter().flat_map(|outer| Escaping::ALL.map(|inner| (outer, inner))) {
                prop_assert!(suffix == text || inner.decode(&outer.decode(suffix)).len() >= wanted);
            }
        }
    }

    #[test]
    fn the_window_grows_only_over_escapes_and_has_a_limit() {
        let window = Window::of(&Redactor::default());
        let over = |filler: &str| window.bytes_at_end_of(filler.repeat(500_000 / filler.len()).as_bytes());
        for ordinary in ["word ", "QUJD", "\0", "{\"a\":\"b\\n\"},", &format!("{}\r\n", "QUJD".repeat(16))] {
            assert_eq!(over(ordinary), WINDOW_BYTES, "{ordinary:?}");
        }
        assert_eq!(over("%41"), 324 * (1024 + AFTER_BYTES));
    }
}
