//! Takes secrets out of what a target sends back (LEGATE-SEC-007).
//!
//! Hex and base64 have few spellings, so each is searched for. Escapes can be mixed in endless ways,
//! so the text is unescaped instead, searched again, and the finds are traced back to it.
//! This is the second line of defence. The wall is that a secret goes only to its own origins.
//!
//! The job's request is searched too. Redacting text that the job itself supplied would tell the platform
//! that it had guessed a secret. Whether a find counts depends only on the request, and on a bounded
//! stretch of text around the find.
//!
//! Only a [`Redactor`] can put bytes in a [`Redacted`]:
//!
//! ```
//! # use legate_redact::{Redacted, Redactor};
//! let mut redactor = Redactor::new(false);
//! redactor.add(b"open-sesame");
//! let body: Redacted = redactor.redact(b"key=open-sesame".to_vec(), 100).unwrap();
//! assert_eq!(body.as_bytes(), b"key=[REDACTED]");
//! ```
//!
//! Other code can neither build one from bytes:
//!
//! ```compile_fail,E0451
//! # use legate_redact::Redacted;
//! let body = Redacted { bytes: b"key=open-sesame".to_vec(), ..Redacted::default() };
//! ```
//!
//! nor convert bytes to one:
//!
//! ```compile_fail,E0277
//! # use legate_redact::Redacted;
//! let body: Redacted = b"key=open-sesame".to_vec().into();
//! ```

mod addresses;
mod encodings;
mod escapes;
mod excerpt;
mod json_at;
mod labels;
mod marks;
mod needles;
mod redactor;
mod replace;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use json_at::json_at;
pub use redactor::{Redacted, Redactor};
