//! `[observe]` and `[audit]`: how operators see into the agent.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::reading::{At, Fault, from_text};
use crate::{ByteSize, ConfigPath, LongPeriod, ServiceUrl};

from_text!(Listen, AuditCopy, AuditFailure);

/// All of it is optional.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Observe {
    listen: Option<Listen>,
    /// The OTLP/HTTP collector that gets a span for each job.
    pub otlp_endpoint: Option<ServiceUrl>,
    /// Holds `Name: value` lines that the collector wants, such as an API key.
    pub otlp_headers_file: Option<ConfigPath>,
}

impl Observe {
    /// Where health and metrics are served. Without it the agent listens on no port.
    pub fn listen(&self) -> Option<SocketAddr> {
        self.listen.map(|listen| listen.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listen(SocketAddr);

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "write an IP address and a port, such as \"127.0.0.1:9464\"")
    }
}

/// How much of the audit record is kept.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditConfig {
    /// The size at which the file is set aside and a new one begun.
    pub file_size: ByteSize,
    /// How many such files are kept. The oldest is deleted, except for its evidence.
    pub keep_files: NonZeroU32,
    /// How long the lines about writes, approvals, pauses, pins and changes of policy are kept, at least.
    pub keep_evidence: LongPeriod,
    /// The space for the evidence of deleted files. While it is full, writes are refused.
    pub evidence_size: ByteSize,
    /// What happens to reads while the record cannot be written.
    pub on_failure: AuditFailure,
    /// Where else each line goes.
    pub copy_to: Option<AuditCopy>,
}

impl AuditConfig {
    pub(crate) fn validate(audit: At<Self>) -> Result<Self, Fault> {
        if audit.value.file_size.min(audit.value.evidence_size) < ByteSize(2 << 10) {
            return Err(audit.fault(
                "a `file_size` or `evidence_size` under 2 KiB would keep next to nothing; write it with its unit, such as \"32MiB\"",
            ));
        }
        Ok(audit.value)
    }
}

/// Where a log shipper finds the audit record.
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

/// What happens to reads while the audit record cannot be written. Writes are always refused then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditFailure {
    /// They are refused too.
    Refuse,
    /// They are served, and only counted.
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
