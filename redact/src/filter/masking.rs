//! The last step of filtering: masks a redacted body, whole or in pieces.

use super::{Format, ResponseFilter, Withheld};
use crate::Redacted;
use crate::json_state::JsonState;
use crate::mask::{Chunker, Layout, MAX_CHUNK_BYTES, Masker};

pub(super) struct Masking {
    format: Format,
    /// The text of a chunk that is not complete yet.
    held: Vec<u8>,
    chunker: Chunker,
    /// Whether the body is JSON. If the type does not say so, the first line decides.
    is_json: Option<bool>,
    /// Whether the last chunk ended in the middle of a line of JSON.
    is_inside_json: bool,
}

impl Masking {
    pub(super) fn new(format: Format) -> Self {
        let is_json = matches!(format, Format::Json | Format::ToolResult).then_some(true);
        Self { format, held: Vec::new(), chunker: Chunker::default(), is_json, is_inside_json: false }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Takes the next `part` of the body, and returns the text that no later part can affect.
    pub(super) fn mask(
        &mut self,
        mut part: Redacted,
        is_last: bool,
        filter: &ResponseFilter,
        limit: usize,
    ) -> Result<Redacted, Withheld> {
        let needs_text = filter.masks_values();
        if !needs_text && filter.address_key.is_none() {
            return Ok(part);
        }
        let text = super::records::joined(std::mem::take(&mut self.held), std::mem::take(&mut part.bytes));
        if needs_text && self.format == Format::Opaque && !text.is_empty() {
            return Err(Withheld::NotText);
        }
        let (masker, mut rest) = (filter.masker(), text.as_slice());
        part.bytes.reserve(text.len() + text.len() / 16);
        while !rest.is_empty() {
            let cut = self.chunker.next_length(rest);
            let length = match cut.unwrap_or(rest.len()) {
                ..=MAX_CHUNK_BYTES if cut.is_none() && !is_last => break,
                length @ ..=MAX_CHUNK_BYTES => length,
                _ if needs_text => return Err(Withheld::LongLine),
                _ => self.chunker.cut_between_addresses(rest),
            };
            let chunk;
            (chunk, rest) = rest.split_at(length);
            // The type may be wrong, and a mask finds nothing in compressed or re-encoded text.
            if needs_text && (str::from_utf8(chunk).is_err() || memchr::memchr(0, chunk).is_some()) {
                return Err(Withheld::NotText);
            }
            let is_json = *self.is_json.get_or_insert_with(|| starts_with_json(chunk)) || self.is_inside_json;
            // The chunker has read a line as JSON if it has cut that line.
            let layout = match (is_json, cut == Some(length) && memchr::memchr(b'\n', chunk).is_none()) {
                (true, true) => Layout::CheckedJson,
                (true, false) => Layout::Json,
                (false, _) => Layout::Lines,
            };
            append_masked(chunk, layout, &masker, filter, &mut part);
            self.is_inside_json = chunk.ends_with(b",");
            if part.bytes.len() > limit {
                return Err(Withheld::TooLarge);
            }
        }
        self.held = if rest.len() == text.len() { text } else { rest.to_vec() };
        // A step of a long line returns nothing, and must not keep the room that it reserved.
        if !is_last {
            part.bytes.shrink_to(2 * part.bytes.len());
        }
        Ok(part)
    }
}

fn starts_with_json(chunk: &[u8]) -> bool {
    let first_line = chunk.split(|&byte| byte == b'\n').next().unwrap_or_default();
    first_line.starts_with(b"{")
        || first_line.starts_with(b"[") && JsonState::start(false).after(first_line).is_outside_string()
}

pub(super) fn append_masked(
    chunk: &[u8],
    layout: Layout,
    masker: &Masker<'_>,
    filter: &ResponseFilter,
    output: &mut Redacted,
) {
    masker.mask_chunk(chunk, layout, &mut output.bytes, |name| match name {
        Some(name) => {
            output.filtered += 1;
            filter.removals.iter().for_each(|removals| removals.add_masked(name));
        }
        None => output.redactions += 1,
    });
}
