//! Filters and redacts a body that arrives in pieces (LEGATE-SEC-025, LEGATE-SEC-027).

use std::sync::Arc;

use legate_protocol::Reservation;

use super::masking::Masking;
use super::records::Records;
use super::{Format, ResponseFilter, Withheld};
use crate::stream::{MatchInBinary, StreamRedactor};
use crate::{BodyType, Redacted, Redactor};

/// Turns the pieces of one body into pieces that may leave the agent.
pub struct FilteredStream {
    redactor: StreamRedactor,
    /// Most streams have no filter, and this keeps those small.
    steps: Option<Box<FilterSteps>>,
}

struct FilterSteps {
    filter: Arc<ResponseFilter>,
    /// The pieces that have arrived since the last release.
    arrived: Vec<u8>,
    records: Records,
    masking: Masking,
    is_binary: bool,
}

impl From<MatchInBinary> for Withheld {
    fn from(_: MatchInBinary) -> Self {
        Self::MatchInBinary
    }
}

impl FilteredStream {
    /// Makes a stream that only redacts secrets.
    pub fn new(redactor: Redactor, body_type: BodyType) -> Self {
        Self { redactor: StreamRedactor::new(redactor, body_type), steps: None }
    }

    /// Adds a filter. `memory` must be empty.
    #[must_use]
    pub fn with_filter(self, filter: Arc<ResponseFilter>, format: Format, memory: Reservation) -> Self {
        let (records, masking) = (Records::new(format, memory), Masking::new(format));
        let is_binary = self.redactor.is_binary();
        Self {
            steps: Some(FilterSteps { filter, arrived: Vec::new(), records, masking, is_binary }.into()),
            ..self
        }
    }

    /// See [`Redactor::copy_request_notes`]. An upload may still be running while its response arrives.
    pub fn copy_request_notes(&mut self, copy: &Redactor) {
        self.redactor.copy_request_notes(copy);
    }

    /// Adds the next piece of the body.
    pub fn push(&mut self, piece: &[u8]) {
        match &mut self.steps {
            Some(steps) if steps.filter.removes_fields() => steps.arrived.extend_from_slice(piece),
            _ => self.redactor.push(piece),
        }
    }

    /// How many bytes are in memory. The next release reads at most this many.
    pub fn buffered_bytes(&self) -> usize {
        let held = |steps: &FilterSteps| {
            steps.arrived.len() + steps.records.held_bytes() + steps.masking.held_bytes()
        };
        self.redactor.buffered_bytes() + self.steps.as_deref().map_or(0, held)
    }

    /// Returns the text that no later piece can affect. It may be empty.
    ///
    /// Set `has_ended` only if the body is complete, since a cut body may end inside a secret.
    pub fn release(&mut self, has_ended: bool) -> Result<Redacted, Withheld> {
        let redact =
            |redactor: &mut StreamRedactor| if has_ended { redactor.finish() } else { redactor.release() };
        let Some(steps) = self.steps.as_deref_mut() else { return Ok(redact(&mut self.redactor)?) };
        let (records, removed) =
            steps.records.filter(std::mem::take(&mut steps.arrived), has_ended, &steps.filter)?;
        self.redactor.push(&records);
        drop(records);
        let mut part = redact(&mut self.redactor)?;
        part.filtered = removed;
        let part = steps.masking.mask(part, has_ended, &steps.filter, usize::MAX)?;
        if steps.is_binary && part.redactions() > 0 { Err(Withheld::MatchInBinary) } else { Ok(part) }
    }
}
