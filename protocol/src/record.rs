//! The records that each end sends, and how a header is read as one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::strict_json::{self, Parsed};
use crate::{Code, Frame, FrameError, HttpRequest, Job, JobId, JobResult, PlaneKey};

/// The agent's first record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The agent's id, shared by its replicas.
    pub agent: String,
    /// Names the memory of which writes have run.
    pub instance: String,
    /// 32 fresh random bytes in base64, which tie every signature to this one link.
    pub nonce: String,
    /// The agent's release.
    pub version: String,
    /// How many jobs the agent runs at once.
    pub capacity: u32,
    /// The plane keys that the agent trusts.
    pub keys: Vec<PlaneKey>,
    /// Kinds of job beyond `http`.
    pub features: Vec<String>,
    /// The agent takes no new jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
}

impl Hello {
    /// A value for [`Hello::nonce`].
    pub fn fresh_nonce() -> String {
        BASE64_STANDARD.encode(crate::random_bytes::<32>())
    }
}

/// The plane's first record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The agent that the plane believes it is talking to.
    pub agent: String,
    /// The plane's clock, in Unix milliseconds.
    pub time: u64,
    /// What the plane supports beyond the base protocol.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

/// A record from the control plane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PlaneRecord {
    /// Opens the link.
    Welcome(Welcome),
    /// Asks for a call.
    Job(Box<Job>),
    /// Stops a job.
    Cancel {
        /// The job.
        id: JobId,
    },
    /// Releases a kept result.
    Ack {
        /// The job.
        id: JobId,
    },
    /// Tells the time.
    Clock {
        /// The plane's clock, in Unix milliseconds.
        time: u64,
    },
    /// This gateway is going away, so the agent should dial again.
    Reconnect,
    /// A type that this release does not know, to be ignored.
    #[serde(other)]
    Unknown,
}

/// A record from the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AgentRecord {
    /// Opens the link.
    Hello(Hello),
    /// Answers a job.
    Result(JobResult),
    /// Send no more; running jobs will still answer.
    Drain,
    /// A type that this release does not know, to be ignored.
    #[serde(other)]
    Unknown,
}

/// A well-framed record whose header cannot be used. It fails alone: the link goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// A job that can be answered, because its id is readable.
    #[error("{detail}")]
    Job {
        /// The job to answer.
        id: JobId,
        /// The code to answer with.
        code: Code,
        /// The cause, for the local log.
        detail: &'static str,
    },
    /// Anything else.
    #[error("the header has a repeated key, or a missing or mistyped one")]
    Malformed,
}

impl PlaneRecord {
    /// Frames the record with its body.
    pub fn encode(&self, body: &[u8]) -> Result<Frame, FrameError> {
        Frame::encode(self, body)
    }

    /// Reads a frame's header.
    pub fn decode(frame: &Frame) -> Result<Self, RecordError> {
        let parsed = strict_json::parse(frame.header()).ok_or(RecordError::Malformed)?;
        match parsed.value.get("type").and_then(Value::as_str) {
            Some("job") => decode_job(parsed).map(|job| Self::Job(Box::new(job))),
            _ => parsed.into_typed().ok_or(RecordError::Malformed),
        }
    }
}

impl AgentRecord {
    /// Frames the record with its body.
    pub fn encode(&self, body: &[u8]) -> Result<Frame, FrameError> {
        Frame::encode(self, body)
    }

    /// Reads a frame's header.
    pub fn decode(frame: &Frame) -> Result<Self, RecordError> {
        strict_json::parse(frame.header()).and_then(Parsed::into_typed).ok_or(RecordError::Malformed)
    }
}

fn decode_job(parsed: Parsed) -> Result<Job, RecordError> {
    let header = &parsed.value;
    let id = header.get("id").and_then(|id| JobId::deserialize(id).ok()).ok_or(RecordError::Malformed)?;
    let refuse = |code, detail| RecordError::Job { id: id.clone(), code, detail };
    if parsed.repeats_a_key {
        return Err(refuse(Code::InvalidRequest, "the job repeats a JSON key"));
    }
    // An unknown key might narrow the job, so running without it could do more than was asked.
    if has_unknown_key(header, Job::KEYS) || has_unknown_key(&header["http"], HttpRequest::KEYS) {
        return Err(refuse(Code::Unsupported, "the job has a key that this release does not know"));
    }
    let is_object = header["http"].is_object();
    parsed
        .into_typed()
        .filter(|_| is_object)
        .ok_or_else(|| refuse(Code::InvalidRequest, "the job lacks a key, or one has the wrong type"))
}

fn has_unknown_key(value: &Value, known: &[&str]) -> bool {
    value.as_object().is_some_and(|object| object.keys().any(|key| !known.contains(&key.as_str())))
}
