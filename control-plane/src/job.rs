//! What a caller asks for, and what it gets back.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use legate_protocol::{
    Audience, Check, Failure, Frame, Hello, HttpRequest, Job, JobId, Outcome, PlaneRecord, Sent, Task, sha256,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::limits;
use crate::store::Stamp;

/// A call for an agent to make. The agent, not the control plane, judges whether it is allowed.
#[derive(Clone)]
pub struct Request {
    /// Makes it safe to ask again, after a lost answer or a restart: for a day, a write with this id
    /// runs at most once. Without it the job gets a random id.
    pub id: Option<JobId>,
    /// An absolute URL, or a path and query that go with `connection`.
    pub url: String,
    /// An action of `connection`, in place of `url`, `method` and `headers`. `body` is then its input.
    pub action: Option<String>,
    /// A check, in place of `url`, `method`, `headers` and `body`.
    pub check: Option<Check>,
    /// The action is known to be a read, so it may fail over. The agent still has the last word.
    pub is_read: bool,
    /// The connection to use.
    pub connection: Option<String>,
    /// The device to use, of a connection that has several.
    pub device: Option<String>,
    /// The method, in capitals.
    pub method: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// At most 8 MiB.
    pub body: Bytes,
    /// Who on the platform asks.
    pub consumer: String,
    /// Who reads the result.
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
        self.timeout.min(limits::JOB_TIME)
    }

    /// As far as the plane can tell. The agent's own files have the last word.
    pub(crate) fn looks_like_a_read(&self) -> bool {
        if self.action.is_some() { self.is_read } else { matches!(self.method.as_str(), "GET" | "HEAD") }
    }

    /// What the instance must list in its hello.
    pub(crate) fn needed_feature(&self) -> Option<&'static str> {
        self.action.as_ref().map(|_| Hello::ACTIONS).or(self.check.as_ref().map(|_| Hello::CHECKS))
    }

    /// What makes this request into a job that is sent now.
    pub(crate) fn stamp(&self, digest_key: &str) -> Stamp {
        let Self { url, connection, device, method, headers, body, consumer, audience, .. } = self;
        // The time allowed and the trace may differ when a caller asks again.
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
        Stamp {
            digest: sha256(&content.unwrap_or_default()),
            sent_at: unix_millis(),
            timeout_ms: millis(self.capped_timeout()),
            traceparent: self.traceparent.clone(),
        }
    }

    /// The job's bytes, which only `instance` will run.
    pub(crate) fn to_frame(&self, id: &JobId, stamp: &Stamp, instance: &str) -> Result<Frame, Refusal> {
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
            task: match (&self.action, &self.check) {
                (Some(name), _) => Task::Action { name: name.clone() },
                (None, Some(check)) => Task::Check(check.clone().into()),
                (None, None) => Task::Http(HttpRequest { method, url, headers }),
            },
        };
        PlaneRecord::Job(Box::new(job)).encode(&body).map_err(|_| Refusal::TooLarge)
    }
}

/// The same job, for another instance.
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
    /// The job's id, which is also in the agent's log and audit record.
    pub id: JobId,
    /// The target's status and headers, or why there are none.
    pub outcome: Outcome,
    /// The target's body.
    pub body: Bytes,
}

impl Reply {
    pub(crate) fn failed(id: &JobId, failure: Failure) -> Self {
        Self { id: id.clone(), outcome: failure.into(), body: Bytes::new() }
    }

    /// A word for logs: `answered`, or the failure's code.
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

/// What is on record of a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct WriteStatus {
    /// The job's id.
    pub id: JobId,
    /// The instance that it went to.
    pub instance: String,
    /// When, in Unix milliseconds.
    pub sent_at: u64,
    /// `Yes` once the target is known to have answered, and until then `Maybe`.
    pub sent: Sent,
}

/// Why a request never became a job. It sent nothing, though an earlier one with its id may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No agent has that id.
    #[error("No agent has that id.")]
    UnknownAgent,
    /// Every login of the agent has been revoked.
    #[error("The agent has been revoked.")]
    Revoked,
    /// An earlier request with this id has not been answered yet.
    #[error("A job with that id is still running.")]
    StillRunning,
    /// The id belongs to another request.
    #[error("That id belongs to a job with other content.")]
    IdTaken,
    /// No linked instance has the feature that this needs.
    #[error("The agent's release does not support this.")]
    Unsupported,
    /// The instance's link ended, or it did not answer in time. It may have acted all the same.
    #[error("The agent did not answer.")]
    Unanswered,
    /// No write with that id waits for a person.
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
    /// The agent has as many unanswered jobs, or bytes of them, as it may.
    #[error("The agent has too many unanswered jobs.")]
    NoRoom,
    /// The request does not fit in a job.
    #[error("A job's body is over 8 MiB, or something else is over 64 KiB.")]
    TooLarge,
    /// The server is stopping.
    #[error("The control plane is shutting down.")]
    ShuttingDown,
}

pub(crate) fn unix_millis() -> u64 {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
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
