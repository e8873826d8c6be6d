//! Cuts a body into chunks that no masked value can span.
//!
//! A chunk ends after a line, or after a comma between two JSON values. Small chunks keep the working memory small,
//! and let a stream go on before its body has ended.

use memchr::{memchr, memrchr};

use super::credential;
use super::rewrite::json_start;
use crate::escapes::ends_in_an_encoded_line;
use crate::json_state::JsonState;

const USUAL_CHUNK_BYTES: usize = 32 << 10;
/// A line of text, or a single JSON string, cannot be cut. Masking one takes up to eight times its length in memory.
pub(crate) const MAX_CHUNK_BYTES: usize = 4 << 20;

/// Remembers how far it has searched, so that a long line that arrives in pieces is read only once.
#[derive(Default)]
pub(crate) struct Chunker {
    searched: usize,
    /// Where the line starts that has not ended by `searched`.
    line_start: usize,
    /// How far that line has been read as JSON, and the state there.
    json: Option<(usize, JsonState)>,
}

impl Chunker {
    /// Returns the length of the first chunk of `text`, if the chunk is complete. The next call must be given the rest
    /// of the text after that chunk, or else the same text with more appended.
    pub(crate) fn next_length(&mut self, text: &[u8]) -> Option<usize> {
        while self.searched < text.len() {
            let (start, end) = (self.searched, text.len().min(self.searched + USUAL_CHUNK_BYTES));
            self.searched = end;
            let cut = match memrchr(b'\n', &text[start..end]).map(|at| start + at + 1) {
                Some(line_end) => {
                    (self.line_start, self.json) = (line_end, None);
                    last_safe_line_end(&text[..line_end], start)
                }
                None => self.after_json_comma(&text[..end]),
            };
            if cut.is_some() {
                *self = Self::default();
                return cut;
            }
        }
        None
    }

    /// Returns the length of the first chunk of a line that is too long. No address spans that point, but another kind
    /// of value could.
    pub(crate) fn cut_between_addresses(&mut self, text: &[u8]) -> usize {
        *self = Self::default();
        let is_outside_address = |byte: &u8| !byte.is_ascii_hexdigit() && !b".:%\\u&#x;".contains(byte);
        text[..MAX_CHUNK_BYTES].iter().rposition(is_outside_address).map_or(MAX_CHUNK_BYTES, |at| at + 1)
    }

    fn after_json_comma(&mut self, text: &[u8]) -> Option<usize> {
        let (earliest, line) = (self.line_start + USUAL_CHUNK_BYTES, &text[self.line_start..]);
        let line = line.get(..USUAL_CHUNK_BYTES)?;
        let (mut at, mut state) =
            self.json.unwrap_or_else(|| (earliest, JsonState::start(true).after(&line[json_start(line)..])));
        while let Some(comma) = memchr(b',', &text[at..]).filter(|_| !state.is_plain_text()) {
            (state, at) = (state.after(&text[at..=at + comma]), at + comma + 1);
            if state.is_outside_string() {
                return Some(at);
            }
        }
        self.json = Some((text.len(), state.after(&text[at..])));
        None
    }
}

/// Returns the end of the last line after `earliest` that the next line cannot continue.
fn last_safe_line_end(lines: &[u8], earliest: usize) -> Option<usize> {
    let mut ends = memchr::memrchr_iter(b'\n', &lines[earliest..]).map(|at| earliest + at + 1);
    let is_wrapped = |&end: &usize| {
        let line = &lines[..end - 1];
        ends_in_an_encoded_line(line.strip_suffix(b"\r").unwrap_or(line))
    };
    // A list of hashes looks like wrapped base64, and may go on for ever.
    let is_overdue = lines.len() > MAX_CHUNK_BYTES / 2;
    ends.find(|end| is_overdue || !is_wrapped(end))
        .filter(|&end| is_overdue || !credential::may_continue(&lines[..end]))
}
