//! A job as the executor receives it, and its result.

use std::time::Instant;

use bytes::Bytes;
use legate_protocol::{Job, Outcome};
use legate_redact::Redacted;

use crate::approvals::Notice;

/// Is told each time that the job begins to wait for a person.
pub type OnWait<'a> = &'a (dyn Fn(Notice) + Sync);

/// A job as it arrived.
pub struct Call {
    /// Its header.
    pub job: Job,
    /// The request's body.
    pub body: Bytes,
    /// SHA-256 of its record.
    pub digest: [u8; 32],
    /// When it first arrived.
    pub arrived: Instant,
    /// The admin who makes this call, and has said yes to it. Never set for a job from the link.
    pub approved_by: Option<String>,
}

/// How a job ended.
///
/// Its body must come from a redactor:
///
/// ```
/// # use legate_executor::Finished;
/// # use legate_redact::Redactor;
/// fn with_body(finished: Finished, from_target: Vec<u8>, redactor: &Redactor) -> Option<Finished> {
///     Some(Finished { body: redactor.redact(from_target, 1024)?, ..finished })
/// }
/// ```
///
/// A target's own bytes do not compile:
///
/// ```compile_fail,E0308
/// # use legate_executor::Finished;
/// # use legate_redact::Redactor;
/// fn with_body(finished: Finished, from_target: Vec<u8>, redactor: &Redactor) -> Option<Finished> {
///     Some(Finished { body: from_target, ..finished })
/// }
/// ```
pub struct Finished {
    /// What the platform is told.
    pub outcome: Outcome,
    /// The redacted body of the response.
    pub body: Redacted,
    /// It was a write that may have been sent, so its result must not be lost.
    pub wrote: bool,
    /// The cause and remedy of a failure. It is for this machine, never for the platform.
    pub detail: Option<String>,
}
