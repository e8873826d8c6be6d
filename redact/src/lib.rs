//! Takes secrets out of what a target sends back (LEGATE-SEC-007). A [`ResponseFilter`] also removes the fields and
//! masks the values that the admin has named.
//!
//! Redaction is the second line of defence. The first is that a secret is sent only to its connection's origins.
//!
//! A secret has only a few encodings in hex and base64, so each of them is searched for. Escapes can be mixed in
//! endless ways, so they are handled differently: the text is unescaped and searched again, and each match is mapped
//! back to the original text.
//!
//! The job's request is searched too. Redacting text that the job itself supplied would tell the platform that it
//! had guessed a secret. Whether a match counts depends only on the request, and on a bounded range of text around
//! the match.
//!
//! Only a [`Redactor`] can put bytes in a [`Redacted`]:
//!
//! ```
//! # use legate_redact::{Redacted, Redactor};
//! let mut redactor = Redactor::default();
//! redactor.add(b"open-sesame");
//! let body: Redacted = redactor.redact(b"key=open-sesame".to_vec(), 100).unwrap();
//! assert_eq!(body.as_bytes(), b"key=[REDACTED]");
//! ```
//!
//! Other code cannot build a `Redacted` from bytes:
//!
//! ```compile_fail,E0451
//! # use legate_redact::Redacted;
//! let body = Redacted { bytes: b"key=open-sesame".to_vec(), ..Redacted::default() };
//! ```
//!
//! It cannot convert bytes to a `Redacted` either:
//!
//! ```compile_fail,E0277
//! # use legate_redact::Redacted;
//! let body: Redacted = b"key=open-sesame".to_vec().into();
//! ```

mod encodings;
mod escapes;
mod excerpt;
mod filter;
mod json_at;
mod json_state;
mod labels;
mod marks;
mod mask;
mod needles;
mod redacted;
mod redactor;
mod replace;
mod runs;
mod stream;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use filter::{FieldPath, FilterRule, FilteredStream, Format, Removals, ResponseFilter, Withheld};
pub use json_at::json_at;
pub use labels::Labels;
pub use mask::{LabelKey, Mask, Masker, Pattern};
pub use redacted::Redacted;
pub use redactor::Redactor;
pub use stream::BodyType;
