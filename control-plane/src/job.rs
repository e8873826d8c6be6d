//! What a caller asks for, and what it gets back.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use legate_protocol::{Audience, Frame, HttpRequest, Job, JobId, Outcome, PlaneRecord};

use crate::limits;

/// A call for an agent to make. The agent, not the control plane, judges whether it is allowed.
#[derive(Clone)]
pub struct Request {
    /// An absolute URL, or a path and query that go with `connection`.
    pub url: String,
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
            url: url.into(),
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

    /// The job's bytes, which only `instance` will run.
    pub(crate) fn into_frame(self, id: &JobId, instance: &str) -> Result<Frame, Refusal> {
        let job = Job {
            id: id.clone(),
            sent_at: unix_millis(),
            timeout_ms: millis(self.capped_timeout()),
            consumer: self.consumer,
            connection: self.connection,
            device: self.device,
            instance: Some(instance.into()),
            audience: self.audience,
            traceparent: self.traceparent,
            http: HttpRequest { method: self.method, url: self.url, headers: self.headers },
        };
        PlaneRecord::Job(Box::new(job)).encode(&self.body).map_err(|_| Refusal::TooLarge)
    }
}

/// The same job, for another instance.
pub(crate) fn for_instance(frame: &Frame, instance: &str) -> Option<Frame> {
    let PlaneRecord::Job(mut job) = PlaneRecord::decode(frame).ok()? else { return None };
    job.instance = Some(instance.into());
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

/// Why a request never became a job. Nothing was sent to any agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No agent has that id.
    #[error("No agent has that id.")]
    UnknownAgent,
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
    #[error("The body is over 8 MiB, or the rest of the job is over 64 KiB.")]
    TooLarge,
    /// The server is stopping.
    #[error("The control plane is shutting down.")]
    ShuttingDown,
}

pub(crate) fn unix_millis() -> u64 {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
