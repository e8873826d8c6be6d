//! Lines that wait to be appended. They lack their first keys, which depend on what the file ends with.

use std::collections::VecDeque;
use std::io;

use jiff::Timestamp;
use serde::Serialize;

/// About what the missing keys add to a line.
pub(super) const PREFIX_BYTES: usize = 150;

/// How long a line is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    /// Until its file is deleted.
    WithFile,
    /// For `audit.keep_evidence`, however many lines follow it.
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

    /// Adds an event that happens now. Returns about how long its line will be.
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

    /// Each line without its opening brace.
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
