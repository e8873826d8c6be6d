//! What the audit log records about a job. There is no field for a query, a header or a body
//! (LEGATE-SEC-011).

use std::borrow::Cow;
use std::net::IpAddr;

use legate_protocol::{JobId, Sent};
use serde::Serialize;

/// The platform chooses a job's path, so an audit line holds at most this many bytes of the path.
const MAX_PATH_BYTES: usize = 1024;

/// What is known about a job. If the job did not reach a gate, the fields that the gate fills in are null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobFacts {
    /// The consumer that requested the job.
    pub consumer: Option<String>,
    /// The local admin who made the call, if it did not come from the platform.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin: Option<String>,
    /// The connection that the job named, or that was found by its origin.
    pub connection: Option<String>,
    /// The device, if the connection is for devices.
    pub device: Option<String>,
    /// The action that the job named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// The AWS operation that the request named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Who or what approved the write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The request's method.
    pub method: Option<&'static str>,
    /// The target's scheme, host and port.
    pub origin: Option<String>,
    /// The address that the agent connected to. If the agent did not connect, this is the address that was
    /// checked.
    pub address: Option<IpAddr>,
    /// The path, without its query.
    pub path: Option<String>,
    /// The allowlist rule that decided.
    pub rule: Option<String>,
    /// The job's class: `read`, `write_reversible` or `write_irreversible`.
    pub class: Option<&'static str>,
    /// `ok`, or the error's code.
    pub outcome: Option<&'static str>,
    /// The error's reason.
    pub reason: Option<String>,
    /// The HTTP status of the target's response.
    pub status: Option<u16>,
    /// Whether the request was sent to the target.
    pub sent: Option<Sent>,
    /// The length of the job's body, which is a request's body or an action's input.
    pub request_bytes: Option<u64>,
    /// The length of the body that was returned to the platform.
    pub response_bytes: Option<u64>,
    /// The number of redactions.
    pub redactions: Option<u64>,
    /// How many values the connection's filters removed or masked, if there were any.
    #[serde(skip_serializing_if = "is_zero")]
    pub filtered: u64,
    /// The verdict of a check: `pass` or `fail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<&'static str>,
    /// The outcome at each target, for a job that queries several targets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<serde_json::Value>,
    /// The time from the job's arrival to its result.
    pub duration_ms: Option<f64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The fields of a job's audit line.
#[derive(Serialize)]
pub(super) struct JobLine<'a> {
    id: &'a JobId,
    #[serde(flatten)]
    facts: Cow<'a, JobFacts>,
    /// The hash of the whole path, if `path` was truncated.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_sha256: Option<String>,
}

impl<'a> JobLine<'a> {
    pub(super) fn new(id: &'a JobId, facts: &'a JobFacts) -> Self {
        let Some(path) = facts.path.as_ref().filter(|path| path.len() > MAX_PATH_BYTES) else {
            return Self { id, facts: Cow::Borrowed(facts), path_sha256: None };
        };
        let cut = JobFacts { path: Some(truncate_path(path).into()), ..facts.clone() };
        Self { id, facts: Cow::Owned(cut), path_sha256: Some(super::hash_links::hash(path.as_bytes())) }
    }
}

/// Truncates a path to the length that an audit line may hold.
pub fn truncate_path(path: &str) -> &str {
    &path[..path.floor_char_boundary(MAX_PATH_BYTES)]
}
