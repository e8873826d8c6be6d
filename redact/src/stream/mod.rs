//! Redacts a body that arrives in pieces, with the same output as for the whole body (LEGATE-SEC-007,
//! LEGATE-SEC-025).
//!
//! The end of the text so far may be the start of a secret, so some text is held back. How much is held back never
//! depends on whether the text resembles a secret. Otherwise the platform could make a target echo a guess, and
//! learn from the delay whether the guess was right.
//!
//! - The text in the last [`Window`] is held back.
//! - A complete line is released at once, because no match can span a line break. The exception is a line that
//!   ends like wrapped base64.

mod window;

use memchr::{memchr, memrchr, memrchr_iter};

use self::window::Window;
use crate::escapes::MIN_WRAPPED_LINE;
use crate::redacted::Redacted;
use crate::redactor::{ALWAYS_RELEVANT_BYTES, Redactor};
use crate::replace::Rewriter;
use crate::runs::{AFTER_BYTES, BEFORE_BYTES};

/// A release waits until the held text exceeds the window by this fraction of the window, so that a slow target cannot
/// force a search for each byte.
const RELEASES_PER_WINDOW: usize = 8;
/// This much released text is kept, because it may hold the label of a match that follows. Escapes can make a label
/// longer.
const CONTEXT_BYTES: usize = 4 * BEFORE_BYTES;

/// What a response's `Content-Type` says about its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyType {
    /// JSON, or a series of JSON values.
    Json,
    /// Other text, or no type at all.
    Text,
    /// Anything else, such as an archive.
    Binary,
}

/// A body that is not text holds a match. Replacing the match would corrupt the body, so the stream must end.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MatchInBinary;

/// Redacts one body, piece by piece.
pub(crate) struct StreamRedactor {
    redactor: Redactor,
    rewriter: Rewriter,
    /// Text that has been released and is kept as context, followed by the text that is held back.
    buffer: Vec<u8>,
    context_bytes: usize,
    /// No line can be released before this position in `buffer`.
    searched_for_lines: usize,
    window: Window,
    /// The size that the window had when it was last measured.
    window_bytes: usize,
    releases_lines: bool,
    is_binary: bool,
    has_match: bool,
}

impl StreamRedactor {
    /// Makes a redactor for one body. A body with a zero byte counts as binary, whatever its type says.
    pub(crate) fn new(redactor: Redactor, body_type: BodyType) -> Self {
        let window = Window::of(&redactor);
        Self {
            rewriter: Rewriter::new(body_type == BodyType::Json),
            buffer: Vec::new(),
            context_bytes: 0,
            searched_for_lines: 0,
            window,
            window_bytes: window.min_bytes(),
            releases_lines: !redactor.has_multi_line_secret(),
            is_binary: body_type == BodyType::Binary,
            has_match: false,
            redactor,
        }
    }

    /// See [`Redactor::copy_request_notes`]. An upload may still be running while its response arrives.
    pub(crate) fn copy_request_notes(&mut self, copy: &Redactor) {
        self.redactor.copy_request_notes(copy);
    }

    pub(crate) fn is_binary(&self) -> bool {
        self.is_binary
    }

    /// Adds the next piece of the body.
    pub(crate) fn push(&mut self, piece: &[u8]) {
        self.buffer.extend_from_slice(piece);
    }

    /// How many bytes are in memory. The next release searches at most this many.
    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Returns the text that no later piece can affect. It may be empty.
    pub(crate) fn release(&mut self) -> Result<Redacted, MatchInBinary> {
        let from = self.buffer.len().saturating_sub(self.window.min_bytes()).max(self.searched_for_lines);
        let mut line_breaks = memrchr_iter(b'\n', &self.buffer[from..]).map(|at| from + at);
        let line_end =
            line_breaks.find(|&at| self.releases_lines && !self.may_be_wrapped(at)).map(|at| at + 1);
        self.searched_for_lines = self.buffer.len();
        if let Some(end) = line_end {
            self.window_bytes = self.window.min_bytes();
            return self.release_up_to(end, true);
        }
        let held = &self.buffer[self.context_bytes..];
        if held.len() >= self.window_bytes + self.window_bytes / RELEASES_PER_WINDOW {
            self.window_bytes = self.window.bytes_at_end_of(held);
            if self.window_bytes < held.len() {
                return self.release_up_to(self.buffer.len() - self.window_bytes, false);
            }
        }
        Ok(Redacted::default())
    }

    /// Returns the rest of the body. Call this only if the body is complete, since a cut body may end inside a secret.
    pub(crate) fn finish(&mut self) -> Result<Redacted, MatchInBinary> {
        self.release_up_to(self.buffer.len(), true)
    }

    /// Whether the line that ends at `line_break` may be joined to the next line, so that a match can span the two.
    fn may_be_wrapped(&self, line_break: usize) -> bool {
        let is_encoded =
            |text: &[u8]| text.iter().all(|&byte| ALWAYS_RELEVANT_BYTES[usize::from(byte)] || byte == b'\r');
        let ends_encoded =
            |text: &[u8]| text.last_chunk::<MIN_WRAPPED_LINE>().is_some_and(|end| is_encoded(end));
        let line_start = memrchr(b'\n', &self.buffer[..line_break]).map_or(0, |at| at + 1);
        let (line, before) =
            (&self.buffer[line_start..line_break], &self.buffer[..line_start.saturating_sub(1)]);
        // Once a short line has been joined to a wrapped line, it can be joined to the next line too.
        let follows_wrapped_line = is_encoded(line) && ends_encoded(before);
        !matches!(line, [] | [b'\r']) && (ends_encoded(line) || follows_wrapped_line)
    }

    /// If `is_boundary`, no match spans `end`.
    fn release_up_to(&mut self, end: usize, is_boundary: bool) -> Result<Redacted, MatchInBinary> {
        let (start, held) = (self.context_bytes, &self.buffer[self.context_bytes..]);
        let (part, searched) = if is_boundary {
            (self.rewriter.last_part(&held[..end - start]), end)
        } else {
            let separator = self.buffer[end..].iter().position(|&byte| self.redactor.separates_matches(byte));
            let searched = separator.map_or(usize::MAX, |at| end + at + AFTER_BYTES);
            (self.rewriter.next_part(held, end - start), searched.min(self.buffer.len()))
        };
        let end = start + part.text.len();

        let (marks, had_secret) = self.redactor.find_all(&self.buffer[..searched]);
        let runs = marks.runs().filter(|run| run.end > start && run.start < end);
        let runs = runs.map(|run| run.start.max(start) - start..run.end.min(end) - start);
        self.has_match |= runs.clone().next().is_some();
        self.is_binary = self.is_binary || memchr(0, part.text).is_some();
        if self.has_match && self.is_binary {
            return Err(MatchInBinary);
        }
        let mut bytes = Vec::with_capacity(part.text.len());
        let replacements = part.rewrite(runs, |piece| bytes.extend_from_slice(piece));
        self.rewriter.after_replacement = replacements.reach_the_end;

        let kept_from = match is_boundary {
            true => end.saturating_sub(CONTEXT_BYTES),
            false => {
                let released = &self.buffer[..end];
                self.redactor.context_start_within(released, self.window.bytes_at_end_of(released))
            }
        };
        // A new vector is made, so that an idle stream does not keep the memory of its largest burst.
        self.buffer = self.buffer[kept_from..].to_vec();
        (self.context_bytes, self.searched_for_lines) = (end - kept_from, self.buffer.len());
        Ok(Redacted::new(bytes, replacements.count, had_secret && replacements.count > 0))
    }
}

impl Redactor {
    /// Returns where the part of an upload's `text` starts that must be searched again with the text that follows it.
    pub fn context_start(&self, text: &[u8]) -> usize {
        self.context_start_within(text, Window::of(self).min_bytes())
    }

    fn context_start_within(&self, text: &[u8], window_bytes: usize) -> usize {
        let earliest = text.len().saturating_sub(window_bytes);
        let separator = text[earliest..].iter().rposition(|&byte| self.separates_matches(byte));
        (earliest + separator.unwrap_or(0)).saturating_sub(CONTEXT_BYTES)
    }
}

#[cfg(test)]
mod tests;
