//! What ties a line of the audit record to the earlier ones (LEGATE-SEC-011).
//!
//! There are two hash chains. `prev` links every line. `prev_evidence` links only the evidence, so that it can
//! still be verified after the lines in between have been deleted.

use serde::{Deserialize, Deserializer};

/// The event of each file's first line.
pub(super) const START: &str = "start";
/// `prev_evidence` comes within this many bytes of the start of its line.
const LINK_BYTES: usize = 128;

#[derive(Deserialize)]
pub(super) struct Link {
    pub(super) prev: Option<String>,
    /// Evidence and `start` lines have the key. It is null if no evidence came before.
    #[serde(default, deserialize_with = "present")]
    pub(super) prev_evidence: Option<Option<String>>,
    pub(super) event: String,
}

impl Link {
    /// Returns nothing for what is not a line of the record, such as the part of one that a crash left.
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    pub(super) fn is_evidence(&self) -> bool {
        self.prev_evidence.is_some() && self.event != START
    }
}

/// The head of the evidence chain after `line`, if the line is part of that chain.
pub(super) fn evidence_head(line: &[u8]) -> Option<Option<String>> {
    // Most lines are reads, and this spares parsing them.
    memchr::memmem::find(&line[..line.len().min(LINK_BYTES)], br#""prev_evidence":"#)?;
    let link = Link::read(line)?;
    if link.is_evidence() { Some(Some(hash(line))) } else { link.prev_evidence }
}

/// The SHA-256 of a line without its line ending, in hex.
pub(super) fn hash(line: &[u8]) -> String {
    let (hash, mut digits) = (legate_protocol::sha256(line.strip_suffix(b"\n").unwrap_or(line)), [0; 64]);
    // This is many times quicker than `hex::encode`, and it runs for every job.
    hex::encode_to_slice(hash, &mut digits).ok();
    String::from_utf8_lossy(&digits).into_owned()
}

/// Tells a key that is null from one that is missing.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
