//! The audit record: one JSON line per job, and one more before each write (LEGATE-SEC-011).
//!
//! [`JobFacts`] has no place for a query, a header or a body.

mod chain;
mod follower;
mod reader;
mod rewind;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Instant;

pub use follower::AuditFollower;
use jiff::Timestamp;
use legate_policy::AuditConfig;
use legate_protocol::{JobId, Sent};
use parking_lot::Mutex;
pub use reader::{Verification, read_audit, verify_audit};
pub use rewind::{AuditMark, rewind_audit};
use serde::Serialize;

use self::chain::Chain;
use crate::{StateDir, StateError};

/// The platform can cause refusals at will. They get this much of the record at once, and this much
/// more each second, so that they cannot rotate evidence away. The rest are only counted.
const REFUSAL_BURST_BYTES: f64 = 1024.0 * 1024.0;
const REFUSAL_BYTES_PER_SECOND: f64 = 1024.0;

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

#[derive(Serialize)]
struct OfJob<'a> {
    id: &'a JobId,
    #[serde(flatten)]
    facts: &'a JobFacts,
}

/// Jobs that have no line of their own, by outcome.
#[derive(Debug, Serialize)]
struct Unrecorded {
    since: Timestamp,
    jobs: BTreeMap<&'static str, u64>,
}

impl Unrecorded {
    fn count(tally: &mut Option<Self>, facts: &JobFacts) {
        let tally = tally.get_or_insert_with(|| Self { since: Timestamp::now(), jobs: BTreeMap::new() });
        *tally.jobs.entry(facts.outcome.unwrap_or_default()).or_default() += 1;
    }
}

/// The record, open for appending.
#[derive(Debug)]
pub struct Audit {
    path: PathBuf,
    writer: Mutex<Writer>,
    /// How many of the appended lines are known to be on the disk.
    synced: tokio::sync::Mutex<u64>,
}

#[derive(Debug)]
struct Writer {
    chain: Chain,
    appended: u64,
    /// The bytes that refusals may still take, and when that was worked out.
    allowance: (f64, Instant),
    summarised: Option<Unrecorded>,
    /// Those whose lines could not be written.
    gap: Option<Unrecorded>,
}

impl Audit {
    /// Opens the record, or starts it.
    pub fn open(state: &StateDir, limits: AuditConfig) -> Result<Self, StateError> {
        let path = state.path().join(reader::CURRENT);
        let chain = Chain::open(state, limits).map_err(StateError::at(&path))?;
        let writer = Writer {
            chain,
            appended: 0,
            allowance: (REFUSAL_BURST_BYTES, Instant::now()),
            summarised: None,
            gap: None,
        };
        Ok(Self { path, writer: writer.into(), synced: 0.into() })
    }

    /// Records how a job ended, and says whether it got a line of its own. It is a refusal if this
    /// delivery sent nothing, whatever an earlier one did.
    pub fn job(&self, id: &JobId, facts: &JobFacts, is_refusal: bool) -> Result<bool, StateError> {
        let mut writer = self.writer.lock();
        if is_refusal && writer.refill() <= 0.0 {
            Unrecorded::count(&mut writer.summarised, facts);
            return Ok(false);
        }
        let written = writer.append("job", &OfJob { id, facts });
        match &written {
            Ok(bytes) if is_refusal => writer.allowance.0 -= *bytes as f64,
            Ok(_) => {}
            Err(_) => Unrecorded::count(&mut writer.gap, facts),
        }
        written.map(|_| true).map_err(StateError::at(&self.path))
    }

    /// Records that a write is about to be sent, and returns once that is on the disk.
    pub async fn intent(&self, id: &JobId, facts: &JobFacts) -> Result<(), StateError> {
        self.note("intent", &OfJob { id, facts }).await
    }

    /// Records any other event, such as a change of policy or of a pin, and returns once it is on the disk.
    pub async fn note(&self, event: &'static str, facts: &impl Serialize) -> Result<(), StateError> {
        let durable = async {
            let line = {
                let mut writer = self.writer.lock();
                writer.append(event, facts).map(|_| writer.appended)?
            };
            self.sync_through(line).await
        };
        durable.await.map_err(StateError::at(&self.path))
    }

    /// Records the counts of the jobs that have no line of their own.
    pub fn catch_up(&self) -> Result<(), StateError> {
        let mut writer = self.writer.lock();
        let Writer { chain, summarised, gap, .. } = &mut *writer;
        flush(chain, "gap", gap)
            .and_then(|()| flush(chain, "summary", summarised))
            .map_err(StateError::at(&self.path))
    }

    /// The hash of the last line that this process has seen. Kept elsewhere, it proves the record up to there.
    pub fn head(&self) -> Option<String> {
        self.writer.lock().chain.tail.head.clone()
    }

    /// Writes that wait together share one flush. A file that was rotated meanwhile was flushed then.
    async fn sync_through(&self, line: u64) -> std::io::Result<()> {
        let mut synced = self.synced.lock().await;
        if *synced < line {
            let (file, appended) = {
                let writer = self.writer.lock();
                (writer.chain.tail.file.clone(), writer.appended)
            };
            tokio::task::spawn_blocking(move || file.sync_data()).await??;
            *synced = appended;
        }
        Ok(())
    }
}

impl Writer {
    fn append(&mut self, event: &'static str, facts: &impl Serialize) -> std::io::Result<usize> {
        flush(&mut self.chain, "gap", &mut self.gap)?;
        self.chain.append(event, facts).inspect(|_| self.appended += 1)
    }

    fn refill(&mut self) -> f64 {
        let (left, since) = self.allowance;
        self.allowance = (
            (left + since.elapsed().as_secs_f64() * REFUSAL_BYTES_PER_SECOND).min(REFUSAL_BURST_BYTES),
            Instant::now(),
        );
        self.allowance.0
    }
}

fn flush(chain: &mut Chain, event: &'static str, tally: &mut Option<Unrecorded>) -> std::io::Result<()> {
    tally.iter().try_for_each(|tally| chain.append(event, tally).map(drop))?;
    *tally = None;
    Ok(())
}
