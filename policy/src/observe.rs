//! `[observe]` and `[audit]`: health endpoints, metrics, traces and the audit log.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::toml_reader::{ParseError, WithLine, from_text};
use crate::{ByteSize, ConfigPath, LongPeriod, ServiceUrl};

from_text!(Listen, AuditCopy, AuditFailure);

/// The health and metrics endpoints, and where traces are sent. Every key is optional.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Observe {
    /// The IP address and port on which the agent serves `/healthz`, `/readyz` and `/metrics`, such as
    /// `"127.0.0.1:9464"`. Without this key, the agent does not serve them.
    listen: Option<Listen>,
    /// The URL of an OTLP/HTTP collector, which gets a span for each job. It is `https://`, or `http://` on
    /// loopback. Without this key, the agent sends no traces.
    pub otlp_endpoint: Option<ServiceUrl>,
    /// A file with headers for the collector, such as an API key. Each line has the form `Name: value`.
    pub otlp_headers_file: Option<ConfigPath>,
}

impl Observe {
    /// Returns the address for the health and metrics endpoints, if there is one.
    pub fn listen(&self) -> Option<SocketAddr> {
        self.listen.map(|listen| listen.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listen(pub(crate) SocketAddr);

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "write an IP address and a port, such as \"127.0.0.1:9464\"")
    }
}

/// How much of the audit log is kept, and where a copy of the log goes.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditConfig {
    /// The size at which the agent rotates the audit file and starts a new one. It must be at least 2 KiB.
    pub file_size: ByteSize,
    /// How many rotated files are kept. Before the agent deletes the oldest file, it copies that file's
    /// evidence to the archive.
    pub keep_files: NonZeroU32,
    /// The minimum time for which evidence stays in the archive. Evidence means the audit lines about writes,
    /// approvals, pauses, pins and policy changes. Only time during which the agent is running counts towards
    /// this minimum.
    pub keep_evidence: LongPeriod,
    /// The disk space for the evidence archive, at least 2 KiB. Before the agent deletes an old audit file,
    /// it copies the file's most important lines (the evidence) to this archive. While the archive is full,
    /// the agent refuses every job that is a write.
    pub evidence_size: ByteSize,
    /// What happens to a job that is a read, while the agent cannot add to its audit log. With `refuse`, the
    /// job is refused. With `serve_reads`, the job runs without an audit line, and the agent records only the
    /// number of such jobs. A job that is a write is refused either way.
    pub on_failure: AuditFailure,
    /// Also writes each audit line to `stdout` or to systemd's `journal`, for a log shipper or a SIEM. By
    /// default there is no copy.
    pub copy_to: Option<AuditCopy>,
}

impl AuditConfig {
    pub(crate) fn validate(audit: WithLine<Self>) -> Result<Self, ParseError> {
        if audit.value.file_size.min(audit.value.evidence_size) < ByteSize(2 << 10) {
            return Err(audit.error(
                "a `file_size` or `evidence_size` under 2 KiB is too small; write the size with its unit, such as \"32MiB\"",
            ));
        }
        Ok(audit.value)
    }
}

/// Where a copy of each audit line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditCopy {
    /// Standard output.
    Stdout,
    /// The systemd journal.
    Journal,
}

impl FromStr for AuditCopy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "stdout" => Ok(Self::Stdout),
            "journal" | "journald" => Ok(Self::Journal),
            _ => Err("write \"stdout\" or \"journal\""),
        }
    }
}

/// What happens to reads while the audit log cannot be written. Writes are always refused then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditFailure {
    /// Reads are refused too.
    Refuse,
    /// Reads are served, and are only counted.
    ServeReads,
}

impl FromStr for AuditFailure {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "refuse" => Ok(Self::Refuse),
            "serve_reads" => Ok(Self::ServeReads),
            _ => Err("write \"refuse\" or \"serve_reads\""),
        }
    }
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self {
            file_size: ByteSize(32 << 20),
            keep_files: NonZeroU32::MIN.saturating_add(15),
            keep_evidence: LongPeriod(Duration::from_hours(400 * 24)),
            evidence_size: ByteSize(4 << 30),
            on_failure: AuditFailure::Refuse,
            copy_to: None,
        }
    }
}
