//! Audit lines that are waiting to be appended. Their first keys are still missing, because those keys depend
//! on the last line of the file.

use std::collections::VecDeque;
use std::io;

use jiff::Timestamp;
use serde::Serialize;

/// The approximate number of bytes that the missing keys add to a line.
pub(super) const PREFIX_BYTES: usize = 150;

/// How long a line is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    /// The line is kept until its file is deleted.
    WithFile,
    /// The line is kept for `audit.keep_evidence`, however many lines follow it.
    AsEvidence,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    json: Vec<u8>,
    /// The length of each line in `json`.
    lines: VecDeque<(usize, Keep)>,
}

impl Batch {
    pub(super) fn one(event: &'static str, keep: Keep, facts: &impl Serialize) -> io::Result<Self> {
        let mut batch = Self::default();
        batch.push(event, keep, facts).map(|_| batch)
    }

    /// Adds an event with the current time. Returns the approximate length of its line.
    pub(super) fn push(
        &mut self,
        event: &'static str,
        keep: Keep,
        facts: &impl Serialize,
    ) -> io::Result<usize> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            time: Timestamp,
            event: &'static str,
            #[serde(flatten)]
            facts: &'a T,
        }
        self.push_object(keep, &Line { time: Timestamp::now(), event, facts })
    }

    /// Adds a line that has its own `time` and `event`.
    pub(super) fn push_object(&mut self, keep: Keep, object: &impl Serialize) -> io::Result<usize> {
        let start = self.json.len();
        serde_json::to_writer(&mut self.json, object).inspect_err(|_| self.json.truncate(start))?;
        self.lines.push_back((self.json.len() - start, keep));
        Ok(self.json.len() - start + PREFIX_BYTES)
    }

    /// Returns each line without its opening brace.
    pub(super) fn lines(&self) -> impl Iterator<Item = (&[u8], Keep)> {
        self.lines.iter().scan(0, |end, &(length, keep)| {
            *end += length;
            Some((&self.json[*end - length + 1..*end], keep))
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.json.len()
    }

    pub(super) fn count(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn remove_first(&mut self, count: usize) {
        let bytes: usize = self.lines.drain(..count).map(|(length, _)| length).sum();
        self.json.drain(..bytes);
    }
}
