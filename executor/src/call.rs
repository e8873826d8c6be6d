//! A job as the executor receives it, and its result.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use legate_protocol::{Job, Outcome, StreamOptions};
use legate_redact::{Redacted, Removals};

use crate::approvals::ApprovalNotice;
use crate::job_stream::JobStream;

/// A callback that runs each time the job starts to wait for a person's approval.
pub type OnWait<'a> = &'a (dyn Fn(ApprovalNotice) + Sync);

/// A job as it arrived.
pub struct Call {
    /// The header of the job's record.
    pub job: Job,
    /// The request's body.
    pub body: Bytes,
    /// The SHA-256 of the job's record.
    pub digest: [u8; 32],
    /// When the job first arrived.
    pub arrived: Instant,
    /// The local admin who makes this call and has approved it. This is never set for a job from the link.
    pub approved_by: Option<String>,
    /// Carries the pieces of the job's bodies. It is used only if the job has `stream`.
    pub stream: Option<Arc<dyn JobStream>>,
    /// Collects what the filters remove, for a local admin. This is never set for a job from the link.
    pub removals: Option<Arc<Removals>>,
}

/// The caller's end of a stream, and what the job asked for.
#[derive(Clone, Copy)]
pub(crate) struct Streaming<'a> {
    pub(crate) caller: &'a Arc<dyn JobStream>,
    pub(crate) options: StreamOptions,
}

impl Call {
    /// The job's stream and its options, if the job's bodies may travel in pieces.
    pub(crate) fn streaming(&self) -> Option<Streaming<'_>> {
        Some(Streaming { caller: self.stream.as_ref()?, options: self.job.stream? })
    }

    /// Like [`Self::streaming`], but only if the request's body follows in pieces.
    pub(crate) fn uploading(&self) -> Option<Streaming<'_>> {
        self.streaming().filter(|streaming| streaming.options.upload)
    }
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
    /// The redacted body of the response. It is empty if the body was streamed.
    pub body: Redacted,
    /// Whether the job was a write that may have been sent. The result of such a job must not be lost.
    pub wrote: bool,
    /// The cause of a failure, and its fix. This text stays on the agent's machine, and never goes to the platform.
    pub detail: Option<String>,
}
