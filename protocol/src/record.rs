//! The records that each end sends, and how a record's header is parsed.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::strict_json::{self, Parsed};
use crate::{
    ApproverSignature, Code, Frame, FrameError, HookEvent, Job, JobId, JobResult, KeyShare, Propose,
    Proposed, PublicKey, Receipt, SignatureOutcome, StreamHead, Waiting, job_header,
};

/// The agent's first record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The agent's id, shared by its replicas.
    pub agent: String,
    /// The name of the instance's journal, which remembers the writes that have run.
    pub instance: String,
    /// 32 fresh random bytes in base64, which tie every signature to this one link.
    pub nonce: String,
    /// The agent's version.
    pub version: String,
    /// How many jobs the agent runs at once.
    pub capacity: u32,
    /// The control plane's keys that the agent trusts.
    pub keys: Vec<PublicKey>,
    /// The features that the agent supports besides `http` jobs, such as [`Hello::ACTIONS`].
    pub features: Vec<String>,
    /// Whether the agent has stopped accepting new jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    /// The key share that the login signed, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_share: Option<KeyShare>,
}

impl Hello {
    /// This feature means that the agent accepts `action` jobs.
    pub const ACTIONS: &str = "action";
    /// This feature means that the agent accepts `check` jobs.
    pub const CHECKS: &str = "check";
    /// This feature means that the agent responds to `handover` records.
    pub const HANDOVER: &str = "handover";
    /// This feature means that the agent responds to `propose` records.
    pub const PROPOSALS: &str = "propose";
    /// This feature means that the agent responds to `release` records.
    pub const RELEASES: &str = "release";
    /// This feature means that the agent accepts jobs with `stream`.
    pub const STREAMS: &str = "stream";

    /// Generates a value for [`Hello::nonce`].
    pub fn fresh_nonce() -> String {
        BASE64_STANDARD.encode(crate::random_bytes::<32>())
    }
}

/// The control plane's first record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The agent that the control plane believes it is talking to.
    pub agent: String,
    /// The control plane's clock, in Unix milliseconds.
    pub time: u64,
    /// The features that the control plane supports besides the base protocol.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// The control plane's key share, in response to the hello's key share. If it is present, every later
    /// message from the agent has a MAC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_share: Option<KeyShare>,
    /// Whether the control plane accepts those MACs as proof that a message came from the agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub authenticated: bool,
}

/// A record from the control plane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PlaneRecord {
    /// Opens the link.
    Welcome(Welcome),
    /// Asks the agent to run a job.
    #[serde(skip_deserializing)]
    Job(Box<Job>),
    /// Stops a job.
    Cancel {
        /// The job to stop.
        id: JobId,
    },
    /// Confirms that a kept result arrived, so that the agent can discard it.
    Ack {
        /// The job whose result arrived.
        id: JobId,
    },
    /// Reports the control plane's time.
    Clock {
        /// The control plane's clock, in Unix milliseconds.
        time: u64,
    },
    /// This server is shutting down, so the agent should reconnect.
    Reconnect,
    /// This server is going out of service, so the agent should open a new link while it still serves this link.
    Handover,
    /// Proposes a connection. The body is the connection's JSON.
    Propose(Propose),
    /// Carries an approver's signature to a waiting write.
    Release(ApproverSignature),
    /// Responds to an `event` record.
    Receipt(Receipt),
    /// Carries a piece of a request's body.
    Data {
        /// The job that the piece belongs to.
        id: JobId,
        /// Whether the request's body ends with this piece.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        last: bool,
    },
    /// Lets the agent send more of a response's body.
    Credit {
        /// The job whose response is streamed.
        id: JobId,
        /// How many more bytes the agent may send.
        bytes: u32,
    },
    /// A record type that this release does not know. The record is ignored.
    #[serde(other)]
    Unknown,
}

/// A record from the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AgentRecord {
    /// Opens the link.
    Hello(Hello),
    /// Reports a job's result.
    Result(JobResult),
    /// Asks the control plane to send no more jobs. Running jobs will still report their results.
    Drain,
    /// Reports that the new link of a handover is up, so that new jobs belong on that link.
    Moved,
    /// Reports a proposal's status.
    Proposed(Proposed),
    /// Reports the agent's inventory. The body is the inventory, in JSON.
    Inventory,
    /// Reports that a write is waiting for approval. The body, if any, is the challenge that an approver may
    /// sign.
    Waiting(Waiting),
    /// Reports whether an approver's signature was accepted.
    Released(SignatureOutcome),
    /// Relays a webhook from inside the agent's network.
    Event(HookEvent),
    /// Starts a streamed response.
    Head(StreamHead),
    /// Carries a piece of a response's body.
    Data {
        /// The job that the piece belongs to.
        id: JobId,
    },
    /// Gives back credit for a response, so that the control plane can use the memory for other streams.
    Surplus {
        /// The job whose response is streamed.
        id: JobId,
        /// How many bytes of credit the agent will not use.
        bytes: u32,
    },
    /// Lets the control plane send more of a request's body.
    Credit {
        /// The job whose request is streamed.
        id: JobId,
        /// How many more bytes the control plane may send.
        bytes: u32,
    },
    /// A record type that this release does not know. The record is ignored.
    #[serde(other)]
    Unknown,
}

/// A well-framed record whose header cannot be used. Only this record fails, and the link stays up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// The record is a job whose id is readable, so the agent can still send a result.
    #[error("{}", .0.detail)]
    Job(BrokenJob),
    /// The record is not a job, or its id is not readable.
    #[error("the header has a repeated key, or a missing or mistyped one")]
    Malformed,
}

/// The readable parts of a job that cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokenJob {
    /// The job's id.
    pub id: JobId,
    /// The job's `instance`, as the raw JSON that was sent.
    pub instance: Option<String>,
    /// The job's `sent_at`.
    pub sent_at: Option<u64>,
    /// The error code for the job's result.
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
        if let Some(job) = job_header::parse(frame.header()) {
            return Ok(Self::Job(job));
        }
        let Some(parsed) = strict_json::parse(frame.header()) else {
            return Err(broken_job(
                frame,
                (Code::InvalidRequest, "the job contains invalid Unicode or a number that is out of range"),
            ));
        };
        match parsed.value.get("type").and_then(Value::as_str) {
            Some("job") => Err(broken_job(frame, job_header::why_refused(&parsed))),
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

/// Reads only the few keys that an error result needs, without interpreting the rest.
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
