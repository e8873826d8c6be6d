//! The records that each end sends, and how a header is read as one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::strict_json::{self, Parsed};
use crate::{
    Code, Frame, FrameError, Job, JobId, JobResult, KeyShare, Propose, Proposed, PublicKey, Release,
    Released, Task, Waiting,
};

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
    pub keys: Vec<PublicKey>,
    /// What it does beyond `http` jobs: see [`Hello::ACTIONS`] and the like.
    pub features: Vec<String>,
    /// The agent takes no new jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    /// The key share that the login signed, if it signed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_share: Option<KeyShare>,
}

impl Hello {
    /// The feature of taking `action` jobs.
    pub const ACTIONS: &str = "action";
    /// The feature of taking `check` jobs.
    pub const CHECKS: &str = "check";
    /// The feature of answering `propose`.
    pub const PROPOSALS: &str = "propose";
    /// The feature of answering `release`.
    pub const RELEASES: &str = "release";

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
    /// The plane's answer to the hello's key share. From then on, each of the agent's messages has a MAC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_share: Option<KeyShare>,
    /// The plane takes those MACs as proof that a message is the agent's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub authenticated: bool,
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
    /// Suggests a connection. The body is its JSON.
    Propose(Propose),
    /// Carries an approver's signature to a waiting write.
    Release(Release),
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
    /// Answers a proposal.
    Proposed(Proposed),
    /// The body is JSON of what the agent offers.
    Inventory,
    /// A write waits for a person. The body, if there is one, is what an approver may sign.
    Waiting(Waiting),
    /// Answers a release.
    Released(Released),
    /// A type that this release does not know, to be ignored.
    #[serde(other)]
    Unknown,
}

/// A well-framed record whose header cannot be used. It fails alone: the link goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// A job that can be answered, because its id is readable.
    #[error("{}", .0.detail)]
    Job(BrokenJob),
    /// Anything else.
    #[error("the header has a repeated key, or a missing or mistyped one")]
    Malformed,
}

/// What can be read of a job that cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokenJob {
    /// The job to answer.
    pub id: JobId,
    /// Its `instance`, in JSON as it was written.
    pub instance: Option<String>,
    /// Its `sent_at`.
    pub sent_at: Option<u64>,
    /// The code to answer with.
    pub code: Code,
    /// The cause, for the local log.
    pub detail: &'static str,
}

impl PlaneRecord {
    /// Frames the record with its body.
    pub fn encode(&self, body: &[u8]) -> Result<Frame, FrameError> {
        Frame::encode(self, body)
    }

    /// Reads a frame's header.
    pub fn decode(frame: &Frame) -> Result<Self, RecordError> {
        let Some(parsed) = strict_json::parse(frame.header()) else {
            return Err(broken_job(
                frame,
                (Code::InvalidRequest, "the job holds text or a number that JSON cannot carry"),
            ));
        };
        match parsed.value.get("type").and_then(Value::as_str) {
            Some("job") => decode_job(parsed)
                .map(|job| Self::Job(Box::new(job)))
                .map_err(|fault| broken_job(frame, fault)),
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

fn decode_job(parsed: Parsed) -> Result<Job, (Code, &'static str)> {
    let header = &parsed.value;
    if parsed.is_ambiguous {
        return Err((Code::InvalidRequest, "the job repeats a JSON key, or has a reserved one"));
    }
    // An unknown key might narrow the job, so running without it could do more than was asked.
    let kinds: Vec<_> =
        Task::KINDS.iter().filter_map(|(kind, keys)| Some((header.get(kind)?, keys))).collect();
    if has_unknown_key(header, Job::KEYS) || kinds.iter().any(|(task, keys)| has_unknown_key(task, keys)) {
        return Err((Code::Unsupported, "the job has a key that this release does not know"));
    }
    let is_object = matches!(kinds[..], [(task, _)] if task.is_object());
    parsed
        .into_typed()
        .filter(|_| is_object)
        .ok_or((Code::InvalidRequest, "the job lacks a key, or one has the wrong type"))
}

/// Reads the few keys that an answer needs, without interpreting the rest.
fn broken_job(frame: &Frame, (code, detail): (Code, &'static str)) -> RecordError {
    let read = || {
        let members = strict_json::members(frame.header(), &["type", "id", "instance", "sent_at"])?;
        members.only::<String>("type").filter(|kind| kind == "job")?;
        Some(BrokenJob {
            id: members.only("id")?,
            instance: members.written("instance"),
            sent_at: members.only("sent_at"),
            code,
            detail,
        })
    };
    read().map_or(RecordError::Malformed, RecordError::Job)
}

fn has_unknown_key(value: &Value, known: &[&str]) -> bool {
    value.as_object().is_some_and(|object| object.keys().any(|key| !known.contains(&key.as_str())))
}
