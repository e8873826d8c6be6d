//! What the audit record says of a job. It has no place for a query, a header or a body (LEGATE-SEC-011).

use std::net::IpAddr;

use legate_protocol::Sent;
use serde::Serialize;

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
