//! The hashes that link an audit line to earlier lines (LEGATE-SEC-011).
//!
//! There are two hash chains. `prev` links every line. `prev_evidence` links only the evidence, so that the
//! evidence can still be verified after the lines in between have been deleted.

use serde::{Deserialize, Deserializer};

/// The event of each file's first line.
pub(super) const START: &str = "start";
/// `prev_evidence` comes within this many bytes of the start of its line.
const LINK_BYTES: usize = 128;

#[derive(Deserialize)]
pub(super) struct HashLinks {
    pub(super) prev: Option<String>,
    /// Only evidence and `start` lines have this key. Its value is null if there is no earlier evidence.
    #[serde(default, deserialize_with = "present")]
    pub(super) prev_evidence: Option<Option<String>>,
    pub(super) event: String,
}

impl HashLinks {
    /// Returns `None` if the bytes are not an audit line. An example is a partial line that a crash left
    /// behind.
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    pub(super) fn is_evidence(&self) -> bool {
        self.prev_evidence.is_some() && self.event != START
    }
}

/// The head of the evidence chain after `line`, if the line is part of that chain.
pub(super) fn evidence_head(line: &[u8]) -> Option<Option<String>> {
    // Most lines record reads. This search avoids parsing those lines.
    memchr::memmem::find(&line[..line.len().min(LINK_BYTES)], br#""prev_evidence":"#)?;
    let link = HashLinks::read(line)?;
    if link.is_evidence() { Some(Some(hash(line))) } else { link.prev_evidence }
}

/// The SHA-256 of a line without its line ending, in hex.
pub(super) fn hash(line: &[u8]) -> String {
    let (hash, mut digits) = (legate_protocol::sha256(line.strip_suffix(b"\n").unwrap_or(line)), [0; 64]);
    // This is many times quicker than `hex::encode`, and it runs for every job.
    hex::encode_to_slice(hash, &mut digits).ok();
    str::from_utf8(&digits).unwrap_or_default().into()
}

/// Distinguishes a key that is null from a key that is missing.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
