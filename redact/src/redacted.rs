//! The only type that may leave the agent as the body of a response (LEGATE-SEC-007).

/// Bytes that have been through a [`Redactor`](crate::Redactor). This is the only type that a job's result accepts as
/// its body.
///
/// The default value is empty, and is the body of a job that failed.
#[derive(Default)]
pub struct Redacted {
    pub(crate) bytes: Vec<u8>,
    pub(crate) redactions: u64,
    pub(crate) filtered: u64,
    had_secret: bool,
}

impl Redacted {
    /// The text, with `[REDACTED]` in place of each secret.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the text. Bytes that are not UTF-8 become the replacement character.
    pub fn into_string_lossy(self) -> String {
        String::from_utf8(self.bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
    }

    /// How many secrets and private addresses were replaced.
    pub fn redactions(&self) -> u64 {
        self.redactions
    }

    /// How many values the connection's filters removed or masked.
    pub fn filtered(&self) -> u64 {
        self.filtered
    }

    /// Whether a secret was replaced.
    pub fn had_secret(&self) -> bool {
        self.had_secret
    }

    /// Appends the next part of the same body.
    pub fn append(&mut self, next: Self) {
        if self.bytes.is_empty() {
            self.bytes = next.bytes;
        } else {
            self.bytes.extend_from_slice(&next.bytes);
        }
        self.redactions += next.redactions;
        self.filtered += next.filtered;
        self.had_secret |= next.had_secret;
    }

    pub(crate) fn new(bytes: Vec<u8>, redactions: u64, had_secret: bool) -> Self {
        Self { bytes, redactions, filtered: 0, had_secret }
    }
}
