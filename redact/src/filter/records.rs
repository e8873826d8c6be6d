//! The first step of filtering: splits a body into JSON records, and applies `keep` and `drop` to each.
//!
//! No byte of a record is passed on before the whole record has been parsed.

use legate_protocol::{MAX_WHOLE_BODY_BYTES, Reservation};

use super::fields::filter_record;
use super::{Format, ResponseFilter, Withheld};

/// OpenAI's API and its imitations end a stream with this in place of JSON.
const END_OF_EVENTS: &[u8] = b"[DONE]";

pub(super) struct Records {
    format: Format,
    memory: Reservation,
    /// The text of a record or an event that is not complete yet.
    held: Vec<u8>,
    /// How much of `held` has been read. The three fields after this one give the state there.
    scanned: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

/// Appends `next` to `held`, without a copy if nothing is held.
pub(super) fn joined(mut held: Vec<u8>, next: Vec<u8>) -> Vec<u8> {
    if held.is_empty() {
        return next;
    }
    held.extend_from_slice(&next);
    held
}

impl Records {
    pub(super) fn new(format: Format, memory: Reservation) -> Self {
        Self {
            format,
            memory,
            held: Vec::new(),
            scanned: 0,
            depth: 0,
            is_in_string: false,
            is_escaped: false,
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Takes the next `piece` of the body. Returns the complete records, and how many values were removed from them.
    pub(super) fn filter(
        &mut self,
        piece: Vec<u8>,
        is_last: bool,
        filter: &ResponseFilter,
    ) -> Result<(Vec<u8>, u64), Withheld> {
        let text = joined(std::mem::take(&mut self.held), piece);
        let (mut rest, mut output, mut removed) = (text.as_slice(), Vec::new(), 0);
        while !rest.is_empty() {
            let length = match self.format {
                Format::Json | Format::Plain => self.next_record(rest, filter, &mut output, &mut removed)?,
                Format::Events => self.next_event(rest, is_last, filter, &mut output, &mut removed)?,
                Format::ToolResult | Format::OtherText | Format::Opaque => return Err(Withheld::NotJson),
            };
            match length {
                _ if length.unwrap_or(rest.len()) > MAX_WHOLE_BODY_BYTES => return Err(Withheld::LongRecord),
                Some(length) => (rest, self.scanned) = (&rest[length..], 0),
                None if is_last => return Err(Withheld::NotJson),
                None => break,
            }
        }
        self.held = if rest.len() == text.len() { text } else { rest.to_vec() };
        Ok((output, removed))
    }

    /// Handles the record or the separator with which `text` starts, and returns its length if it is complete.
    fn next_record(
        &mut self,
        text: &[u8],
        filter: &ResponseFilter,
        output: &mut Vec<u8>,
        removed: &mut u64,
    ) -> Result<Option<usize>, Withheld> {
        match text[0] {
            b'{' | b'[' => {}
            // RFC 7464 puts the byte 0x1e before each record.
            separator @ (b' ' | b'\t' | b'\r' | b'\n' | 0x1e) => {
                output.push(separator);
                return Ok(Some(1));
            }
            // These three bytes make up a byte order mark.
            0xef | 0xbb | 0xbf => return Ok(Some(1)),
            _ => return Err(Withheld::NotJson),
        }
        let Some(length) = self.record_length(text) else { return Ok(None) };
        *removed += filter_record(&text[..length], filter, &mut self.memory, output)?;
        Ok(Some(length))
    }

    fn record_length(&mut self, text: &[u8]) -> Option<usize> {
        for &byte in &text[self.scanned..] {
            self.scanned += 1;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => self.is_escaped = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(self.scanned);
                    }
                }
                _ => {}
            }
        }
        None
    }

    /// Handles the server-sent event with which `text` starts, and returns its length if it is complete.
    fn next_event(
        &mut self,
        text: &[u8],
        is_last: bool,
        filter: &ResponseFilter,
        output: &mut Vec<u8>,
        removed: &mut u64,
    ) -> Result<Option<usize>, Withheld> {
        let mut line_ends = memchr::memchr_iter(b'\n', &text[self.scanned..]).map(|at| self.scanned + at + 1);
        let end = line_ends.find(|&end| {
            matches!(text[..end], [b'\n'] | [b'\r', b'\n'] | [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'])
        });
        self.scanned = text.len();
        let Some(length) = end.or(is_last.then_some(text.len())) else { return Ok(None) };

        let mut data = Vec::new();
        let event = text[..length].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text[..length]);
        for line in event.split(|&byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_empty()) {
            let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
            match field {
                b"data" => data.extend(value.iter().skip(1).chain(b"\n")),
                b"event" | b"id" | b"retry" => output.extend(line.iter().chain(b"\n")),
                // A comment keeps the stream alive, and needs no text for that.
                b"" => output.extend_from_slice(b":\n"),
                _ => return Err(Withheld::NotJson),
            }
        }
        if !data.is_empty() {
            output.extend_from_slice(b"data: ");
            match data.trim_ascii() {
                plain @ (b"" | END_OF_EVENTS) => output.extend_from_slice(plain),
                record => *removed += filter_record(record, filter, &mut self.memory, output)?,
            }
            output.push(b'\n');
        }
        output.extend(end.map(|_| b'\n'));
        Ok(Some(length))
    }
}
