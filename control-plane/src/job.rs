//! The request that a caller makes, and the reply or refusal that the caller gets back.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use legate_protocol::{
    Audience, Check, Failure, Frame, Hello, HttpRequest, Job, JobId, Outcome, PlaneRecord, Sent,
    StreamOptions, Task, sha256,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::store::{JobStamp, StorageError};
use crate::time::{millis, unix_millis};

/// A call for an agent to make. The agent, not the control plane, decides whether the call is allowed.
#[derive(Clone)]
pub struct Request {
    /// Makes the request safe to retry after a lost response or a restart. For 24 hours, a write with this id
    /// runs at most once. If this is `None`, the job gets a random id.
    pub id: Option<JobId>,
    /// An absolute URL, or a path and query that go with `connection`.
    pub url: String,
    /// An action of `connection`, in place of `url`, `method` and `headers`. `body` is then its input.
    pub action: Option<String>,
    /// A check, in place of `url`, `method`, `headers` and `body`.
    pub check: Option<Check>,
    /// Set this if `action` is known to be a read, so that the job may fail over. The agent still decides the
    /// class.
    pub is_read: bool,
    /// The connection to use.
    pub connection: Option<String>,
    /// The device to use, if the connection has several.
    pub device: Option<String>,
    /// The HTTP method, in upper case.
    pub method: String,
    /// The request's headers, as names and values.
    pub headers: Vec<(String, String)>,
    /// The request's body, of at most 8 MiB.
    pub body: Bytes,
    /// The consumer on whose behalf the job runs.
    pub consumer: String,
    /// Whether an app or a model reads the result.
    pub audience: Option<Audience>,
    /// How long the job may take. More than an hour counts as an hour.
    pub timeout: Duration,
    /// A W3C trace context.
    pub traceparent: Option<String>,
}

impl Request {
    /// A `GET` of `url` for the consumer `api`, with 30 seconds to finish.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            id: None,
            url: url.into(),
            action: None,
            check: None,
            is_read: false,
            connection: None,
            device: None,
            method: "GET".into(),
            headers: Vec::new(),
            body: Bytes::new(),
            consumer: "api".into(),
            audience: None,
            timeout: Duration::from_secs(30),
            traceparent: None,
        }
    }

    pub(crate) fn capped_timeout(&self) -> Duration {
        self.timeout.min(limits::MAX_JOB_TIMEOUT)
    }

    /// Whether the request is a read, as far as the control plane can tell. The agent's config decides the
    /// real class.
    pub(crate) fn looks_like_a_read(&self) -> bool {
        if self.action.is_some() { self.is_read } else { matches!(self.method.as_str(), "GET" | "HEAD") }
    }

    /// The feature that an instance must list in its hello to run this request.
    pub(crate) fn needed_feature(&self) -> Option<&'static str> {
        self.action.as_ref().map(|_| Hello::ACTIONS).or(self.check.as_ref().map(|_| Hello::CHECKS))
    }

    /// Computes the stamp for a job that is sent now.
    pub(crate) fn stamp(&self, digest_key: &str) -> JobStamp {
        let Self { url, connection, device, method, headers, body, consumer, audience, .. } = self;
        // The digest leaves out the timeout and the trace context, because a retry may change them.
        let content = serde_json::to_vec(&(
            digest_key,
            &self.action,
            &self.check,
            url,
            connection,
            device,
            method,
            headers,
            consumer,
            audience,
            hex::encode(sha256(body)),
        ));
        JobStamp {
            digest: sha256(&content.unwrap_or_default()),
            sent_at: unix_millis(),
            timeout_ms: millis(self.capped_timeout()),
            traceparent: self.traceparent.clone(),
        }
    }

    /// Encodes the job. Only `instance` will run it.
    pub(crate) fn to_frame(
        &self,
        id: &JobId,
        stamp: &JobStamp,
        instance: &str,
        stream: Option<StreamOptions>,
    ) -> Result<Frame, Refusal> {
        let Self { url, connection, device, method, headers, body, consumer, audience, .. } = self.clone();
        let job = Job {
            id: id.clone(),
            sent_at: stamp.sent_at,
            timeout_ms: stamp.timeout_ms,
            consumer,
            connection,
            device,
            instance: Some(instance.into()),
            failover: false,
            audience,
            traceparent: stamp.traceparent.clone(),
            stream,
            task: match (&self.action, &self.check) {
                (Some(name), _) => Task::Action { name: name.clone() },
                (None, Some(check)) => Task::Check(check.clone().into()),
                (None, None) => Task::Http(HttpRequest { method, url, headers }),
            },
        };
        PlaneRecord::Job(Box::new(job)).encode(&body).map_err(|_| Refusal::TooLarge)
    }
}

/// Re-encodes a job so that it is addressed to another instance.
pub(crate) fn for_instance(frame: &Frame, instance: &str, failover: bool) -> Option<Frame> {
    let PlaneRecord::Job(mut job) = PlaneRecord::decode(frame).ok()? else { return None };
    (job.instance, job.failover) = (Some(instance.into()), failover);
    PlaneRecord::Job(job).encode(&frame.body()).ok()
}

// The URL, headers and body are left out, because any of them may be private.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("connection", &self.connection)
            .finish_non_exhaustive()
    }
}

/// How a job ended.
#[derive(Clone)]
pub struct Reply {
    /// The job's id, which is also in the agent's log and audit log.
    pub id: JobId,
    /// The target's status and headers, or the error that ended the job.
    pub outcome: Outcome,
    /// The target's body.
    pub body: Bytes,
}

impl Reply {
    /// The reason of a job that this replica has given up without cancelling it.
    pub(crate) const MOVED: &str = "moved";

    /// Whether the job may be going on at another replica, so that this reply is not its last.
    pub(crate) fn has_moved(&self) -> bool {
        matches!(&self.outcome, Outcome::Failed { error } if error.reason() == Some(Self::MOVED))
    }

    pub(crate) fn failed(id: &JobId, failure: Failure) -> Self {
        Self { id: id.clone(), outcome: failure.into(), body: Bytes::new() }
    }

    /// Returns one word for logs: `answered`, or the failure's code.
    pub(crate) fn summary(&self) -> &'static str {
        match &self.outcome {
            Outcome::Answered { .. } => "answered",
            Outcome::Failed { error } => error.code.as_str(),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("id", &self.id)
            .field("outcome", &self.summary())
            .finish_non_exhaustive()
    }
}

/// What the control plane has recorded about a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct WriteStatus {
    /// The job's id.
    pub id: JobId,
    /// The instance that the write was sent to.
    pub instance: String,
    /// When the write was sent, in Unix milliseconds.
    pub sent_at: u64,
    /// `yes` once the target is known to have responded. Until then it is `maybe`.
    pub sent: Sent,
}

/// Why a request never became a job. This request sent nothing, but an earlier request with the same id may
/// have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No agent has that id.
    #[error("No agent has that id.")]
    UnknownAgent,
    /// Every login of the agent has been revoked.
    #[error("The agent has been revoked.")]
    Revoked,
    /// An earlier request with this id is still running.
    #[error("A job with that id is still running.")]
    StillRunning,
    /// The id belongs to another request.
    #[error("That id belongs to a job with other content.")]
    IdTaken,
    /// No linked instance has the feature that the request needs.
    #[error("The agent's release does not support this.")]
    Unsupported,
    /// The instance's link ended, or the instance did not respond in time. The instance may still have acted.
    #[error("The agent did not answer.")]
    Unanswered,
    /// No write with that id waits for approval.
    #[error("No write with that id is waiting.")]
    NotWaiting,
    /// The database failed.
    #[error("The control plane's database cannot be used.")]
    Storage,
    /// No instance of the agent is linked.
    #[error("No instance of the agent is connected.")]
    NotConnected,
    /// Every linked instance is draining.
    #[error("Every connected instance of the agent is draining.")]
    Draining,
    /// The agent has reached its limit on unanswered jobs, by count or by size.
    #[error("The agent has too many unanswered jobs, or its account has used up its share of memory.")]
    NoRoom,
    /// The request does not fit in a job.
    #[error("A job's body is over 8 MiB, a proposal is over 1 MiB, or something else is over 64 KiB.")]
    TooLarge,
    /// The server is stopping.
    #[error("The control plane is shutting down.")]
    ShuttingDown,
}

impl From<StorageError> for Refusal {
    fn from(_: StorageError) -> Self {
        Self::Storage
    }
}

impl Refusal {
    /// The stable name of this refusal, as the API, the history and monitor runs show it.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::UnknownAgent => "unknown_agent",
            Self::Revoked => "revoked",
            Self::StillRunning => "still_running",
            Self::IdTaken => "id_taken",
            Self::Unsupported => "unsupported",
            Self::Unanswered => "unanswered",
            Self::NotWaiting => "not_waiting",
            Self::Storage => "storage",
            Self::NotConnected => "not_connected",
            Self::Draining => "draining",
            Self::NoRoom => "no_room",
            Self::TooLarge => "too_large",
            Self::ShuttingDown => "shutting_down",
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_digest_cannot_be_worked_out_without_its_key() {
        let digest = |key| super::Request::new("/pay").stamp(key).digest;
        assert_eq!(digest("one"), digest("one"));
        assert_ne!(digest("one"), digest("another"));
    }
}
