//! What the audit record says of a job. It has no place for a query, a header or a body (LEGATE-SEC-011).

use std::borrow::Cow;
use std::net::IpAddr;

use legate_protocol::{JobId, Sent};
use serde::Serialize;

/// The platform chooses a job's path, so a line holds only this much of it.
const MAX_PATH_BYTES: usize = 1024;

/// What is known of a job. The facts of a gate that it did not reach are null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobFacts {
    /// Who asked.
    pub consumer: Option<String>,
    /// The connection that was asked for, or found by origin.
    pub connection: Option<String>,
    /// The device, of a connection that is for devices.
    pub device: Option<String>,
    /// The action that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// Whose yes a write had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The method.
    pub method: Option<&'static str>,
    /// Scheme, host and port.
    pub origin: Option<String>,
    /// The address that was dialled or, failing that, judged.
    pub address: Option<IpAddr>,
    /// The path, without its query.
    pub path: Option<String>,
    /// The allowlist rule that decided.
    pub rule: Option<String>,
    /// `read`, `write_reversible` or `write_irreversible`.
    pub class: Option<&'static str>,
    /// `ok`, or the error's code.
    pub outcome: Option<&'static str>,
    /// The error's reason.
    pub reason: Option<String>,
    /// The target's status.
    pub status: Option<u16>,
    /// Whether the request left.
    pub sent: Option<Sent>,
    /// The length of the body that the job brought: a request's body, or an action's input.
    pub request_bytes: Option<u64>,
    /// The length of the body that the platform was given.
    pub response_bytes: Option<u64>,
    /// How many places were scrubbed.
    pub redactions: Option<u64>,
    /// Of a check: `pass` or `fail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<&'static str>,
    /// Of a job that asks several targets: what became of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<serde_json::Value>,
    /// From the job's arrival to its result.
    pub duration_ms: Option<f64>,
}

/// A job as a line states it.
#[derive(Serialize)]
pub(super) struct JobLine<'a> {
    id: &'a JobId,
    #[serde(flatten)]
    facts: Cow<'a, JobFacts>,
    /// The whole path's hash, if `path` was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_sha256: Option<String>,
}

impl<'a> JobLine<'a> {
    pub(super) fn new(id: &'a JobId, facts: &'a JobFacts) -> Self {
        let Some(path) = facts.path.as_ref().filter(|path| path.len() > MAX_PATH_BYTES) else {
            return Self { id, facts: Cow::Borrowed(facts), path_sha256: None };
        };
        let cut = JobFacts { path: Some(cut_path(path).into()), ..facts.clone() };
        Self { id, facts: Cow::Owned(cut), path_sha256: Some(super::link::hash(path.as_bytes())) }
    }
}

/// As much of a path as a line may hold.
pub fn cut_path(path: &str) -> &str {
    &path[..path.floor_char_boundary(MAX_PATH_BYTES)]
}
