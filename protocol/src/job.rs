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
    /// A new id of 128 random bits.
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
    /// A program or a person.
    #[default]
    App,
    /// A language model: private addresses are scrubbed too.
    Model,
}

/// The header of a `job` record. The record's body is the request's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Names the job across deliveries.
    pub id: JobId,
    /// Who on the platform asks.
    pub consumer: String,
    /// When the plane first sent the job, in Unix milliseconds on the plane's clock.
    pub sent_at: u64,
    /// How long the job may take, from its first arrival.
    pub timeout_ms: u64,
    /// The connection to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The device to use, of a connection that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The only instance that may run the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Another instance may have run it already, so it may run here only if it is a read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failover: bool,
    /// Who reads the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audience: Option<Audience>,
    /// A W3C trace context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What is to be done.
    #[serde(flatten)]
    pub task: Task,
}

/// The kind of a job, under the key that names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// A request as the plane wrote it.
    Http(HttpRequest),
    /// One of the connection's actions. The record's body is its input, in JSON.
    Action {
        /// Its name.
        name: String,
    },
    /// A check. The result's body is its verdict, in JSON.
    Check(Box<Check>),
}

impl Task {
    /// Each kind's key, and the keys that it holds.
    pub(crate) const KINDS: &[(&str, &[&str])] =
        &[("http", &["method", "url", "headers"]), ("action", &["name"]), ("check", Check::KEYS)];

    /// The request, if it is one.
    pub fn http(&self) -> Option<&HttpRequest> {
        if let Self::Http(request) = self { Some(request) } else { None }
    }
}

impl Job {
    pub(crate) const KEYS: &[&str] = &[
        "type",
        "id",
        "consumer",
        "sent_at",
        "timeout_ms",
        "connection",
        "device",
        "instance",
        "failover",
        "audience",
        "traceparent",
        "http",
        "action",
        "check",
    ];
}

/// The request of a job, as the plane wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRequest {
    /// The method, in capitals.
    pub method: String,
    /// An absolute URL, or a path and query that start with exactly one slash.
    pub url: String,
    /// Names and values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
}

/// The status and the kept headers of a target's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// Lower-case names, and values.
    pub headers: Vec<(String, String)>,
}

/// The header of a `result` record. The record's body is the response's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobResult {
    /// The job that this answers.
    pub id: JobId,
    /// The agent holds this result until the plane sends `ack`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// What happened.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// An answer from the target, or the reason why there is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Outcome {
    /// The target answered.
    Answered {
        /// Its status and headers.
        http: HttpResponse,
        /// How many places in the body and headers were scrubbed.
        #[serde(default)]
        redactions: u64,
        /// The names of the headers that were left out, in either direction.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dropped_headers: Vec<String>,
    },
    /// The job was refused, or the call failed.
    Failed {
        /// Why.
        error: Failure,
    },
}

impl From<Failure> for Outcome {
    fn from(error: Failure) -> Self {
        Self::Failed { error }
    }
}
