//! Applies a connection's filters to a response (LEGATE-SEC-027).
//!
//! The order is fixed. Fields are removed first, because redaction could change a key that a path names. Secrets are
//! redacted next, because a mask could replace one part of a secret and so hide the rest from the search. Masks come
//! last.

mod field_path;
mod fields;
mod masking;
mod records;
mod removals;
mod stream;
mod tool_result;

use std::sync::Arc;

use legate_protocol::Reservation;

pub use self::field_path::FieldPath;
use self::masking::Masking;
use self::records::Records;
pub use self::removals::Removals;
pub use self::stream::FilteredStream;
use crate::mask::{LabelKey, Layout, Mask, Masker, Pattern};
use crate::{Redacted, Redactor};

/// What one `[[filter]]` removes.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FilterRule {
    /// The only fields that stay. `None` keeps every field.
    pub keep: Option<Vec<FieldPath>>,
    /// The fields that are removed.
    pub drop: Vec<FieldPath>,
    /// The kinds of value that become labels.
    pub masks: Vec<Mask>,
    /// The admin's own kinds of value that become labels.
    pub patterns: Vec<Pattern>,
}

impl FilterRule {
    /// Whether the rule has `keep` or `drop`, and so needs JSON.
    pub fn removes_fields(&self) -> bool {
        self.keep.is_some() || !self.drop.is_empty()
    }

    /// Whether the rule has `mask` or `patterns`, and so needs text.
    pub fn masks_values(&self) -> bool {
        !self.masks.is_empty() || !self.patterns.is_empty()
    }
}

/// What a body is declared to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One JSON value, or several in a row.
    Json,
    /// Server-sent events.
    Events,
    /// The result of an MCP tool.
    ToolResult,
    /// `text/plain`, or no type at all. Some servers send JSON like this.
    Plain,
    /// Other text, such as CSV or HTML.
    OtherText,
    /// Anything that a filter cannot read, such as an archive, a byte range or text in UTF-16.
    Opaque,
}

/// Why a body is not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    /// `keep` or `drop` applies, and the body is not made of JSON objects or arrays.
    NotJson,
    /// A mask applies, and the body is not text in UTF-8.
    NotText,
    /// The body is not text and holds a secret or a private address. Replacing that would corrupt the body.
    MatchInBinary,
    /// One JSON record is too long to filter.
    LongRecord,
    /// One line or one JSON string is too long to mask.
    LongLine,
    /// The result is over the size limit.
    TooLarge,
    /// The memory budget cannot hold a parsed record.
    OutOfMemory,
}

/// Everything besides secrets that is removed from one job's response.
pub struct ResponseFilter {
    /// The rules of the filters that match the job.
    pub rules: Vec<Arc<FilterRule>>,
    /// The key for the labels of those rules.
    pub key: LabelKey,
    /// The key for the labels of private addresses. This is set if a language model reads the response.
    pub address_key: Option<LabelKey>,
    /// A list of what was removed, if an admin has asked for one.
    pub removals: Option<Arc<Removals>>,
}

impl ResponseFilter {
    /// Whether some rule has `keep` or `drop`.
    pub fn removes_fields(&self) -> bool {
        self.rules.iter().any(|rule| rule.removes_fields())
    }

    fn masks_values(&self) -> bool {
        self.rules.iter().any(|rule| rule.masks_values())
    }

    fn masker(&self) -> Masker<'_> {
        let masks = self.rules.iter().flat_map(|rule| rule.masks.iter().copied());
        let patterns = self.rules.iter().flat_map(|rule| &rule.patterns);
        Masker::new(masks, patterns, self.key).with_addresses(self.address_key)
    }

    /// Filters and redacts a whole body. The result may have at most `limit` bytes. `memory` must be empty.
    pub fn apply(
        &self,
        mut body: Vec<u8>,
        format: Format,
        redactor: &Redactor,
        limit: usize,
        mut memory: Reservation,
    ) -> Result<Redacted, Withheld> {
        let mut removed = 0;
        if format == Format::ToolResult && !self.rules.is_empty() {
            (body, removed) = tool_result::filter(&body, self, &mut memory)?;
        } else if self.removes_fields() {
            (body, removed) = Records::new(format, memory).filter(body, true, self)?;
        }
        let is_json = matches!(format, Format::Json | Format::ToolResult);
        let mut body = redactor.redact_body(body, limit, is_json).ok_or(Withheld::TooLarge)?;
        body.filtered = removed;
        let mut body = Masking::new(format).mask(body, true, self, limit)?;
        // Spare capacity in a large response would be outside the memory budget.
        body.bytes.shrink_to_fit();
        Ok(body)
    }

    /// Masks the value of a header.
    pub fn mask_header(&self, mut value: Redacted) -> Redacted {
        let text = std::mem::take(&mut value.bytes);
        masking::append_masked(&text, Layout::Reference, &self.masker(), self, &mut value);
        value
    }
}

#[cfg(test)]
mod tests;
