//! The audit log. It has one JSON line for each job, and one more line before each write (LEGATE-SEC-011).

mod archive;
mod batch;
mod chain;
mod expiry;
mod facts;
mod files;
mod follower;
mod hash_links;
mod merged;
mod reader;
mod scan;
mod summary;
mod tail;
mod token_bucket;
mod totals;
mod verify;
mod writer;

pub use facts::{JobFacts, truncate_path};
pub use follower::AuditFollower;
use legate_policy::{AuditConfig, AuditFailure};
use legate_protocol::JobId;
pub use merged::{InstanceLines, MergedVerification, Proved, read_merged, verify_merged};
use parking_lot::Mutex;
pub use reader::{AuditMark, is_audit_line, read_audit, read_audit_backwards};
use serde::{Deserialize, Serialize};
pub use summary::{AuditSummary, Summary, SummaryRow};
pub use tail::Author;
pub use verify::{Verification, verify_audit};
pub use writer::AuditError;

use self::chain::Chain;
use self::expiry::Ages;
use self::facts::JobLine;
use self::scan::Scan;
use self::writer::{BatchOutcome, Writer};
use crate::{StateDir, StateError};

/// `status` warns once the evidence takes this percentage of its size limit.
const WARN_AT_PERCENT: u64 = 80;

/// How long an event's line is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The line is kept for `audit.keep_evidence`.
    Evidence,
    /// The platform can cause this event at will, so its lines are kept as evidence only up to a rate limit.
    Attempt,
    /// The line is kept until its file is deleted.
    Routine,
}

/// What one delivery of a job did. Earlier deliveries of the same job do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// A write that was about to be sent, or was sent.
    Write,
    /// A read that reached its target, or that has a response.
    Read,
    /// A write that was stopped before it was about to be sent.
    RefusedWrite,
    /// Any other job that was stopped before it reached its target.
    Refusal,
}

impl JobKind {
    fn is_refusal(self) -> bool {
        matches!(self, Self::RefusedWrite | Self::Refusal)
    }

    fn retention(self) -> Retention {
        match self {
            Self::Write => Retention::Evidence,
            Self::RefusedWrite => Retention::Attempt,
            Self::Read | Self::Refusal => Retention::Routine,
        }
    }
}

/// The status of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditStatus {
    /// Why lines cannot be written. This is `None` while the audit log works.
    pub failure: Option<String>,
    /// Whether reads are still served while lines cannot be written.
    pub serves_reads_unrecorded: bool,
    /// The hash of the last line of evidence.
    pub evidence_head: Option<String>,
    /// The size of the evidence archive.
    pub evidence_bytes: u64,
    /// The size at which writes are refused.
    pub evidence_limit_bytes: u64,
}

impl AuditStatus {
    /// Whether every job is refused.
    pub fn stops_jobs(&self) -> bool {
        self.failure.is_some() && !self.serves_reads_unrecorded
    }

    /// The problems that an admin should act on.
    pub fn attention(&self) -> impl Iterator<Item = String> {
        let effect = if self.stops_jobs() {
            "every job is refused"
        } else {
            "writes are refused, and reads are not recorded"
        };
        let failure = self.failure.as_ref().map(|why| format!("{effect}, because {why}"));
        failure.into_iter().chain(space_warning(self.evidence_bytes, self.evidence_limit_bytes))
    }
}

fn space_warning(bytes: u64, limit: u64) -> Option<String> {
    let percent = bytes.saturating_mul(100) / limit.max(1);
    let effect = if bytes >= limit { "writes are refused" } else { "at 100%, writes are refused" };
    (percent >= WARN_AT_PERCENT).then(|| {
        format!(
            "audit evidence takes {percent}% of its space, and {effect}; raise `evidence_size` under [audit]"
        )
    })
}

/// The audit log, open for appending.
#[derive(Debug)]
pub struct Audit {
    config: AuditConfig,
    writer: Mutex<Writer>,
    ages: Mutex<Ages>,
    /// How many of the appended lines are known to be on the disk.
    synced: tokio::sync::Mutex<u64>,
}

/// A job's audit line that is waiting to be written. Lines that wait at the same time share one write.
#[derive(Debug)]
#[must_use = "a job's result must not be sent before its audit line is written"]
pub struct StagedLine<'a> {
    audit: &'a Audit,
    kind: JobKind,
    batch: BatchOutcome,
    index: usize,
}

impl StagedLine<'_> {
    /// Writes the line. After an error, the target's response must not be returned.
    pub fn write(self) -> Result<(), AuditError> {
        self.flush();
        match self.batch.get() {
            Some((written, Some(error))) if self.index >= *written => {
                self.audit.fail_unless_serving_reads(self.kind == JobKind::Read, error.clone())
            }
            _ => Ok(()),
        }
    }

    fn flush(&self) {
        if self.batch.get().is_none() {
            self.audit.writer.lock().write_staged();
        }
    }
}

impl Drop for StagedLine<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Audit {
    /// Opens the audit log, or creates it.
    pub fn open(state: &StateDir, config: AuditConfig, author: Author) -> Result<Self, StateError> {
        let path = state.path().join(files::CURRENT);
        let chain = Chain::open(state, config, author).map_err(StateError::at(&path))?;
        let writer = Writer::new(state, chain, config.on_failure == AuditFailure::ServeReads);
        Ok(Self { config, writer: writer.into(), ages: Ages::load(state).into(), synced: 0.into() })
    }

    /// Refuses a job if its audit line could not be written, so that the job never reaches its target.
    pub fn admit(&self, is_write: bool) -> Result<(), AuditError> {
        let mut writer = self.writer.lock();
        if writer.health != Some(Ok(())) {
            writer.probe().or_else(|error| self.fail_unless_serving_reads(!is_write, error))?;
        }
        let (bytes, limit) = (writer.chain.archived_bytes, self.config.evidence_size.0 as u64);
        let archive_full = (is_write && bytes >= limit).then(|| space_warning(bytes, limit)).flatten();
        archive_full.map_or(Ok(()), |why| Err(AuditError(why.into())))
    }

    fn fail_unless_serving_reads(&self, is_read: bool, error: AuditError) -> Result<(), AuditError> {
        if is_read && self.config.on_failure == AuditFailure::ServeReads { Ok(()) } else { Err(error) }
    }

    /// Records how a job ended. Returns `None` for a refusal that is only counted and gets no line of its
    /// own.
    pub fn job(&self, id: &JobId, facts: &JobFacts, kind: JobKind) -> Option<StagedLine<'_>> {
        let (batch, index) = self.writer.lock().stage(id, facts, kind)?;
        Some(StagedLine { audit: self, kind, batch, index })
    }

    /// Records that a write is about to be sent, and returns once the line is on disk.
    pub async fn intent(&self, id: &JobId, facts: &JobFacts) -> Result<(), AuditError> {
        self.note("intent", &JobLine::new(id, facts)).await
    }

    /// Records that a read's response is about to be streamed. Its `job` line comes only after the last byte, and a
    /// crash in between must not leave the read unrecorded.
    pub fn stream(&self, id: &JobId, facts: &JobFacts) -> Result<(), AuditError> {
        let appended = self.writer.lock().append("stream", Retention::Routine, &JobLine::new(id, facts));
        appended.or_else(|error| self.fail_unless_serving_reads(true, error))
    }

    /// Call this for a write that has an `intent` line but was never sent. Returns whether that evidence fits
    /// in the rate limit for attempts. If it does not fit, the write should still count against its limits.
    pub fn allow_unsent_write_refund(&self) -> bool {
        self.writer.lock().allow_unsent_write_refund()
    }

    /// Records that a write has started to wait for approval, and returns once the line is on disk.
    pub async fn waiting(&self, id: &JobId, facts: &JobFacts) -> Result<(), AuditError> {
        self.note_as(Retention::Attempt, "waiting", &JobLine::new(id, facts)).await
    }

    /// Records evidence, such as a change of policy or of a pin, and returns once the line is on disk.
    pub async fn note(&self, event: &'static str, facts: &impl Serialize) -> Result<(), AuditError> {
        self.note_as(Retention::Evidence, event, facts).await
    }

    /// Records any event, and returns once the line is on disk.
    pub async fn note_as(
        &self,
        retention: Retention,
        event: &'static str,
        facts: &impl Serialize,
    ) -> Result<(), AuditError> {
        let line = {
            let mut writer = self.writer.lock();
            writer.append(event, retention, facts).map(|()| writer.appended)?
        };
        self.sync_through(line).await.or_else(|error| self.writer.lock().track_health(Err(error)))
    }

    /// Does the running agent's periodic maintenance. This blocks, so do not call it on the thread that runs
    /// jobs.
    pub fn maintain(&self) -> std::io::Result<()> {
        // The writer has already logged any failure.
        self.writer.lock().write_summary().ok();
        let expired = self.ages.lock().advance(self.config.keep_evidence.0)?;
        if !expired.is_empty() {
            self.writer.lock().chain.expire(&expired)?;
        }
        // Read the next file to be deleted now, so that the job that triggers the rotation does not have to.
        let unscanned = {
            let chain = &self.writer.lock().chain;
            chain
                .next_to_delete()?
                .filter(|next| !chain.scanned.as_ref().is_some_and(|scan| scan.is_of(next)))
        };
        if let Some(Ok(scan)) = unscanned.map(|file| Scan::of(&file)) {
            self.writer.lock().chain.scanned = Some(scan);
        }
        Ok(())
    }

    /// Saves the state that is only in memory. The agent calls this when it stops.
    pub fn close(&self) -> std::io::Result<()> {
        self.writer.lock().write_summary().ok();
        let mut ages = self.ages.lock();
        ages.advance(self.config.keep_evidence.0).and_then(|_| ages.save())
    }

    /// The hash of the last line that this process has seen. If the hash is stored elsewhere, it can later
    /// prove that the audit log is intact up to that line.
    pub fn head(&self) -> Option<String> {
        self.writer.lock().chain.tail.head.clone()
    }

    /// Returns the current status of the audit log.
    pub fn status(&self) -> AuditStatus {
        let mut writer = self.writer.lock();
        AuditStatus {
            failure: writer.probe().err().map(|error| error.to_string()),
            serves_reads_unrecorded: self.config.on_failure == AuditFailure::ServeReads,
            evidence_head: writer.chain.tail.evidence_head.clone(),
            evidence_bytes: writer.chain.archived_bytes,
            evidence_limit_bytes: self.config.evidence_size.0 as u64,
        }
    }

    /// Waits until the first `line` appended lines are on disk. Writes that wait together share one flush. A
    /// file that was rotated in the meantime was flushed during its rotation.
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
