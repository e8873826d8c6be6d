//! Replaces each match in such a way that valid JSON stays valid.

use std::ops::Range;

use memchr::memchr2;
use serde::de::IgnoredAny;

use crate::escapes::backslash_end;
use crate::marks::Marks;

const REDACTED: &[u8] = b"[REDACTED]";
const REDACTED_STRING: &[u8] = b"\"[REDACTED]\"";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The syntax of a text.
#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Plain,
    /// One or more JSON values.
    Json,
}

impl Syntax {
    /// Detects the syntax. A bare number could also be plain text, so it is JSON only if `is_declared_json`.
    pub(crate) fn of(text: &[u8], is_declared_json: bool) -> Self {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let may_be_json = is_declared_json || matches!(text.trim_ascii_start(), [b'{' | b'[' | b'"', ..]);
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        if may_be_json && values.all(|value| value.is_ok()) { Self::Json } else { Self::Plain }
    }

    /// Calls `write` with the pieces of the redacted text in order. Returns the number of replacements.
    pub(crate) fn rewrite(self, text: &[u8], marks: &Marks, mut write: impl FnMut(&[u8])) -> u64 {
        let (mut copied, mut count) = (0, 0);
        let mut replace = |range: Range<usize>, replacement| {
            // Ranges that touch share one replacement.
            if count == 0 || range.start > copied {
                write(&text[copied..range.start]);
                write(replacement);
                count += 1;
            }
            copied = range.end;
        };
        match self {
            Self::Plain => marks.runs().for_each(|run| replace(run, REDACTED)),
            Self::Json => replace_in_json(text, marks, replace),
        }
        write(&text[copied..]);
        count
    }
}

fn replace_in_json(text: &[u8], marks: &Marks, mut replace: impl FnMut(Range<usize>, &'static [u8])) {
    let start = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let mut lexer = Lexer { text, at: start, is_in_string: false };
    let mut current = lexer.next();
    for run in marks.runs() {
        if current.as_ref().is_some_and(|(span, _)| span.end <= run.start) {
            lexer.skip_towards(run.start);
            current = lexer.next();
        }
        while let Some((span, part)) = current.as_ref().filter(|(span, _)| span.start < run.end) {
            let overlap = run.start.max(span.start)..run.end.min(span.end);
            match part {
                _ if overlap.is_empty() => {}
                Part::Characters => replace(whole_characters(text, overlap, span), REDACTED),
                Part::Escape => replace(span.clone(), REDACTED),
                Part::Scalar => replace(span.clone(), REDACTED_STRING),
                Part::Punctuation => {}
            }
            // The next run may begin in the same span.
            if span.end > run.end {
                break;
            }
            current = lexer.next();
        }
    }
}

/// Widens `range` within `bounds`, so that it does not split a UTF-8 character.
fn whole_characters(text: &[u8], range: Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    let is_inside_one = |&at: &usize| text[at] & 0xc0 == 0x80;
    let before = (bounds.start + 1..=range.start).rev().take(3).take_while(is_inside_one).count();
    let after = (range.end..bounds.end).take(3).take_while(is_inside_one).count();
    range.start - before..range.end + after
}

enum Part {
    /// Text inside a string, with no escape in it.
    Characters,
    /// One escape inside a string, or a surrogate pair.
    Escape,
    /// A number, `true`, `false` or `null`.
    Scalar,
    /// A quote, a bracket, a comma, a colon or a space.
    Punctuation,
}

/// Splits valid JSON into parts. It keeps no stack, so it can resume at the end of any part.
struct Lexer<'t> {
    text: &'t [u8],
    at: usize,
    is_in_string: bool,
}

impl Lexer<'_> {
    /// Skips to just after the last quote before `position`. This is far quicker than reading each part.
    fn skip_towards(&mut self, position: usize) {
        let (from, mut is_escaped) = (self.at, false);
        for (byte, at) in self.text.get(from..position).unwrap_or_default().iter().zip(from..) {
            let is_quote = (*byte == b'"') & !is_escaped;
            is_escaped = (*byte == b'\\') & !is_escaped;
            self.is_in_string ^= is_quote;
            self.at = if is_quote { at + 1 } else { self.at };
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = (Range<usize>, Part);

    fn next(&mut self) -> Option<Self::Item> {
        let (start, rest) = (self.at, self.text.get(self.at..)?);
        let is_scalar_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (end, part) = match rest.first()? {
            b'"' => {
                self.is_in_string = !self.is_in_string;
                (start + 1, Part::Punctuation)
            }
            // Half a surrogate pair stands for no character, but is valid JSON.
            b'\\' => (backslash_end(self.text, start).unwrap_or(start + "\\ud800".len()), Part::Escape),
            _ if self.is_in_string => (start + memchr2(b'"', b'\\', rest)?, Part::Characters),
            byte if is_scalar_byte(byte) => {
                (start + rest.iter().take_while(|byte| is_scalar_byte(byte)).count(), Part::Scalar)
            }
            _ => (start + 1, Part::Punctuation),
        };
        self.at = end;
        Some((start..end, part))
    }
}
