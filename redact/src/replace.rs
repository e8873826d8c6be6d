//! Replaces each match in such a way that valid JSON stays valid.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memrchr};

use crate::escapes::backslash_end;
use crate::json_state::{JsonState, is_scalar_byte};

const REDACTED: &[u8] = b"[REDACTED]";
const REDACTED_STRING: &[u8] = b"\"[REDACTED]\"";
/// How far the end of a part moves back, so that the part does not end inside a number, an escape or a character.
const MAX_TOKEN_BYTES: usize = 256;

/// Rewrites a body in one or more parts. The output is the same however the body is divided.
pub(crate) struct Rewriter {
    state: JsonState,
    /// Whether the previous part ended with a replacement.
    pub(crate) after_replacement: bool,
}

/// The next part of a body.
pub(crate) struct BodyPart<'t> {
    pub(crate) text: &'t [u8],
    /// How much of the text is JSON. The rest is plain text.
    json_bytes: usize,
    starts_in_string: bool,
    after_replacement: bool,
}

/// What [`BodyPart::rewrite`] did.
pub(crate) struct Replacements {
    pub(crate) count: u64,
    /// Whether the part ends with a replacement.
    pub(crate) reach_the_end: bool,
}

impl Rewriter {
    /// A bare number could also be plain text, so it is JSON only if `is_declared_json`.
    pub(crate) fn new(is_declared_json: bool) -> Self {
        Self { state: JsonState::start(is_declared_json), after_replacement: false }
    }

    /// Takes all of `text`, which ends the body or ends a line.
    pub(crate) fn last_part<'t>(&mut self, text: &'t [u8]) -> BodyPart<'t> {
        let start = self.state;
        self.state = start.after(text);
        let json_bytes = if self.state.is_between_escapes() {
            text.len()
        } else {
            // The next part cannot be read as JSON from the middle of an escape.
            self.state = JsonState::PLAIN_TEXT;
            json_prefix(start, text)
        };
        BodyPart {
            text,
            json_bytes,
            starts_in_string: start.is_in_string(),
            after_replacement: self.after_replacement,
        }
    }

    /// Takes about the first `length` bytes of `text`, which goes on beyond them.
    pub(crate) fn next_part<'t>(&mut self, text: &'t [u8], length: usize) -> BodyPart<'t> {
        let (start, earliest) = (self.state, length.saturating_sub(MAX_TOKEN_BYTES));
        let mut state = start.after(&text[..earliest]);
        let mut end = None;
        for at in earliest..=length {
            if state.may_split_between(&text[..at], &text[at..]) {
                end = Some((at, state));
            }
            state = state.after(&text[at..text.len().min(at + 1)]);
        }
        match end.filter(|(_, state)| state.is_between_escapes()) {
            Some((at, state)) => {
                self.state = state;
                let (starts_in_string, after_replacement) = (start.is_in_string(), self.after_replacement);
                BodyPart { text: &text[..at], json_bytes: at, starts_in_string, after_replacement }
            }
            None => self.last_part(&text[..end.map_or(length, |(at, _)| at)]),
        }
    }
}

/// Returns how much of `text` is JSON. A number or an escape in which the JSON ends does not count.
fn json_prefix(mut state: JsonState, text: &[u8]) -> usize {
    let mut length = 0;
    for at in 0..text.len() {
        if state.is_plain_text() {
            break;
        }
        let is_inside_word =
            at > 0 && !state.is_in_string() && is_scalar_byte(&text[at - 1]) && is_scalar_byte(&text[at]);
        if state.is_between_escapes() && !is_inside_word {
            length = at;
        }
        state = state.after(&text[at..=at]);
    }
    length
}

impl BodyPart<'_> {
    /// Calls `write` with the pieces of the redacted text in order. `runs` are the ranges that matched, in order.
    pub(crate) fn rewrite(
        &self,
        runs: impl Iterator<Item = Range<usize>> + Clone,
        mut write: impl FnMut(&[u8]),
    ) -> Replacements {
        let Self { text, json_bytes, .. } = *self;
        let (mut copied, mut count, mut has_replaced) = (0, 0, self.after_replacement);
        let mut replace = |range: Range<usize>, replacement| {
            // Ranges that touch share one replacement.
            if !has_replaced || range.start > copied {
                write(&text[copied..range.start]);
                write(replacement);
                count += 1;
            }
            (copied, has_replaced) = (range.end, true);
        };
        let lexer = Lexer { text: &text[..json_bytes], at: 0, is_in_string: self.starts_in_string };
        let in_json = runs.clone().take_while(|run| run.start < json_bytes).map(|run| (run, ()));
        replace_in_json(lexer, in_json, |range, (), is_scalar| {
            replace(range, if is_scalar { REDACTED_STRING } else { REDACTED });
        });
        for run in runs.filter(|run| run.end > json_bytes) {
            replace(run.start.max(json_bytes)..run.end, REDACTED);
        }
        write(&text[copied..]);
        Replacements { count, reach_the_end: has_replaced && copied == text.len() }
    }
}

/// Calls `replace` with each range that must be replaced for `runs` to be hidden, and with the tag of that run. The
/// last argument is true for a number or a word, whose replacement needs quotes.
pub(crate) fn replace_in_json<T: Copy>(
    mut lexer: Lexer<'_>,
    runs: impl Iterator<Item = (Range<usize>, T)>,
    mut replace: impl FnMut(Range<usize>, T, bool),
) {
    let text = lexer.text;
    let mut current = lexer.next();
    for (run, tag) in runs {
        if current.as_ref().is_some_and(|(span, _)| span.end <= run.start) {
            lexer.skip_towards(run.start);
            current = lexer.next();
        }
        while let Some((span, part)) = current.as_ref().filter(|(span, _)| span.start < run.end) {
            let overlap = run.start.max(span.start)..run.end.min(span.end);
            match part {
                _ if overlap.is_empty() => {}
                Part::Characters => replace(whole_characters(text, overlap, span), tag, false),
                Part::Escape => replace(span.clone(), tag, false),
                Part::Scalar => replace(span.clone(), tag, true),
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

pub(crate) enum Part {
    /// Text inside a string, with no escape in it.
    Characters,
    /// One escape inside a string, or a surrogate pair.
    Escape,
    /// A number, `true`, `false` or `null`.
    Scalar,
    /// A quote, a bracket, a comma, a colon or a space.
    Punctuation,
}

/// Splits JSON into parts. It keeps no stack, so it can resume at the end of any part.
pub(crate) struct Lexer<'t> {
    text: &'t [u8],
    at: usize,
    is_in_string: bool,
}

impl<'t> Lexer<'t> {
    /// `text` must start outside a string.
    pub(crate) fn new(text: &'t [u8]) -> Self {
        Self { text, at: 0, is_in_string: false }
    }

    /// Skips to just after the last quote before `position`. This is far quicker than reading each part.
    fn skip_towards(&mut self, position: usize) {
        let mut from = self.at;
        while let Some(rest) = self.text.get(from..position) {
            let plain = &rest[..memchr(b'\\', rest).unwrap_or(rest.len())];
            if let Some(last) = memrchr(b'"', plain) {
                self.is_in_string ^= memchr_iter(b'"', plain).count() % 2 == 1;
                self.at = from + last + 1;
            }
            from += plain.len() + 2;
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = (Range<usize>, Part);

    fn next(&mut self) -> Option<Self::Item> {
        let (start, rest) = (self.at, self.text.get(self.at..)?);
        let (end, part) = match rest.first()? {
            b'"' => {
                self.is_in_string = !self.is_in_string;
                (start + 1, Part::Punctuation)
            }
            // Half a surrogate pair stands for no character, but is valid JSON.
            b'\\' => (backslash_end(self.text, start).unwrap_or(start + "\\ud800".len()), Part::Escape),
            _ if self.is_in_string => {
                (start + memchr2(b'"', b'\\', rest).unwrap_or(rest.len()), Part::Characters)
            }
            byte if is_scalar_byte(byte) => {
                (start + rest.iter().take_while(|byte| is_scalar_byte(byte)).count(), Part::Scalar)
            }
            _ => (start + 1, Part::Punctuation),
        };
        self.at = end;
        Some((start..end, part))
    }
}
