//! A job and its result.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Check, Failure};

/// A job's id: 1 to 128 printable ASCII bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct JobId(Arc<str>);

/// The text is not a [`JobId`].
#[derive(Debug, thiserror::Error)]
#[error("a job id is 1 to 128 printable ASCII characters")]
pub struct InvalidJobId;

impl JobId {
    /// Creates an id from 128 random bits.
    pub fn random() -> Self {
        Self(format!("{:032x}", u128::from_be_bytes(crate::random_bytes())).into())
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for JobId {
    type Error = InvalidJobId;

    fn try_from(text: String) -> Result<Self, InvalidJobId> {
        let valid = (1..=128).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if valid { Ok(Self(text.into())) } else { Err(InvalidJobId) }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

/// Who reads the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// A program or a person reads the result.
    #[default]
    App,
    /// A language model reads the result, so private addresses are redacted too.
    Model,
}

/// The header of a `job` record. The record's body is the request's body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Job {
    /// The job's id, which is the same in every delivery of the job.
    pub id: JobId,
    /// The consumer on the platform that requests the job.
    pub consumer: String,
    /// When the control plane first sent the job, in Unix milliseconds on the control plane's clock.
    pub sent_at: u64,
    /// How many milliseconds the job may take, counted from its first arrival.
    pub timeout_ms: u64,
    /// The connection to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The device to use, if the connection has several devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The only instance that may run the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Whether another instance may have run the job already. If so, this instance runs the job only if it is
    /// a read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failover: bool,
    /// Who reads the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Audience>,
    /// A W3C trace context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// If this is set, the job's bodies may travel in pieces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamOptions>,
    /// What the job does.
    #[serde(flatten)]
    pub task: Task,
}

/// What a job does. In JSON, the key names the kind of task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// A raw HTTP request, as the control plane wrote it.
    Http(HttpRequest),
    /// One of the connection's actions. The record's body is the action's input, in JSON.
    Action {
        /// The action's name.
        name: String,
    },
    /// A check. The result's body is the check's verdict, in JSON.
    Check(Box<Check>),
}

impl Task {
    /// Returns the request, if the task is a raw HTTP request.
    pub fn http(&self) -> Option<&HttpRequest> {
        if let Self::Http(request) = self { Some(request) } else { None }
    }
}

/// The `stream` of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamOptions {
    /// How many bytes of the response's body the agent may send before it gets a `credit` record.
    pub credit: u32,
    /// If this is set, a slow stream gives back the credit that it has beyond this many bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_credit: Option<u32>,
    /// Whether the request's body follows in `data` records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upload: bool,
    /// The length of the upload, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload_bytes: Option<u64>,
    /// Whether a redirect is returned instead of refused. `Location` and `Link` then hold paths instead of URLs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub relative_links: bool,
}

/// The request of a job, as the control plane wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpRequest {
    /// The method, in upper case.
    pub method: String,
    /// An absolute URL, or a path and query that start with exactly one slash.
    pub url: String,
    /// The request headers, as pairs of name and value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
}

/// The status of a target's response, and the headers that are returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The response headers, as pairs of name and value. Names are in lower case.
    pub headers: Vec<(String, String)>,
}

/// The header of a `result` record. The record's body is the response's body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobResult {
    /// The job that this result belongs to.
    pub id: JobId,
    /// Whether the agent keeps this result until the control plane sends `ack`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// If the response was streamed, the total length of its `data` records. The result's own body is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streamed_bytes: Option<u64>,
    /// What happened.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The target's response, or the reason why there is no response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Outcome {
    /// The target responded.
    Answered {
        /// The response's status and headers.
        http: HttpResponse,
        /// The number of redactions in the body and headers.
        #[serde(default)]
        redactions: u64,
        /// The names of the headers that were dropped from the request or the response.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dropped_headers: Vec<String>,
    },
    /// The job was refused, or the call failed.
    Failed {
        /// The reason for the failure.
        error: Failure,
    },
}

impl From<Failure> for Outcome {
    fn from(error: Failure) -> Self {
        Self::Failed { error }
    }
}
