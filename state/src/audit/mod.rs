//! The audit record: one JSON line for each job, and one more before each write (LEGATE-SEC-011).

mod allowance;
mod archive;
mod batch;
mod chain;
mod expiry;
mod facts;
mod files;
mod follower;
mod link;
mod reader;
mod scan;
mod tail;
mod totals;
mod verify;
mod writer;

pub use facts::{JobFacts, cut_path};
pub use follower::AuditFollower;
use legate_policy::{AuditConfig, AuditFailure};
use legate_protocol::JobId;
use parking_lot::Mutex;
pub use reader::{AuditMark, is_audit_line, read_audit, rewind_audit};
use serde::{Deserialize, Serialize};
pub use tail::Author;
pub use verify::{Verification, verify_audit};
pub use writer::AuditFault;

use self::chain::Chain;
use self::expiry::Ages;
use self::facts::JobLine;
use self::scan::Scan;
use self::writer::{BatchOutcome, Writer};
use crate::{StateDir, StateError};

/// `status` warns once the evidence takes this much of its space.
const WARN_AT_PERCENT: u64 = 80;

/// How long an event's line is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// For `audit.keep_evidence`.
    Evidence,
    /// The platform can cause it at will, so it is evidence only at a limited rate.
    Attempt,
    /// Until its file is deleted.
    Routine,
}

/// What one delivery of a job did, whatever an earlier delivery did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// A write that was about to be sent, or was sent.
    Write,
    /// A read that reached its target, or has an answer.
    Read,
    /// A write that did not get that far.
    RefusedWrite,
    /// Any other job that did not.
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

/// How the record stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditStatus {
    /// Why lines cannot be written, if they cannot.
    pub failure: Option<String>,
    /// Whether reads are served meanwhile.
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

    /// What an admin should act on.
    pub fn attention(&self) -> impl Iterator<Item = String> {
        let effect = if self.stops_jobs() {
            "every job is refused"
        } else {
            "writes are refused, and reads go unrecorded"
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

/// The record, open for appending.
#[derive(Debug)]
pub struct Audit {
    config: AuditConfig,
    writer: Mutex<Writer>,
    ages: Mutex<Ages>,
    /// How many of the appended lines are known to be on the disk.
    synced: tokio::sync::Mutex<u64>,
}

/// A job's line that waits to be written. Lines that wait at the same time share one write.
#[derive(Debug)]
#[must_use = "no answer may leave before its line is written"]
pub struct StagedLine<'a> {
    audit: &'a Audit,
    kind: JobKind,
    batch: BatchOutcome,
    index: usize,
}

impl StagedLine<'_> {
    /// Writes the line. After an error, the job's answer must be withheld.
    pub fn write(self) -> Result<(), AuditFault> {
        self.flush();
        match self.batch.get() {
            Some((written, Some(fault))) if self.index >= *written => {
                self.audit.unless_reads_go_on(self.kind == JobKind::Read, fault.clone())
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
    /// Opens the record, or starts it.
    pub fn open(state: &StateDir, config: AuditConfig, author: Author) -> Result<Self, StateError> {
        let path = state.path().join(files::CURRENT);
        let chain = Chain::open(state, config, author).map_err(StateError::at(&path))?;
        let writer = Writer::new(state, chain, config.on_failure == AuditFailure::ServeReads);
        Ok(Self { config, writer: writer.into(), ages: Ages::load(state).into(), synced: 0.into() })
    }

    /// Refuses a job whose line could not be written, so that it never reaches its target.
    pub fn admit(&self, is_write: bool) -> Result<(), AuditFault> {
        let mut writer = self.writer.lock();
        if writer.health != Some(Ok(())) {
            writer.probe().or_else(|fault| self.unless_reads_go_on(!is_write, fault))?;
        }
        let (bytes, limit) = (writer.chain.archived_bytes, self.config.evidence_size.0 as u64);
        let no_room = (is_write && bytes >= limit).then(|| space_warning(bytes, limit)).flatten();
        no_room.map_or(Ok(()), |why| Err(AuditFault(why.into())))
    }

    fn unless_reads_go_on(&self, is_read: bool, fault: AuditFault) -> Result<(), AuditFault> {
        if is_read && self.config.on_failure == AuditFailure::ServeReads { Ok(()) } else { Err(fault) }
    }

    /// Records how a job ended. Returns nothing for a refusal that is only counted.
    pub fn job(&self, id: &JobId, facts: &JobFacts, kind: JobKind) -> Option<StagedLine<'_>> {
        let (batch, index) = self.writer.lock().stage(id, facts, kind)?;
        Some(StagedLine { audit: self, kind, batch, index })
    }

    /// Records that a write is about to be sent, and returns once that is on the disk.
    pub async fn intent(&self, id: &JobId, facts: &JobFacts) -> Result<(), AuditFault> {
        self.note("intent", &JobLine::new(id, facts)).await
    }

    /// A write has an `intent` line but was never sent. Says whether the platform may still cause that much
    /// evidence for free. If not, the write should keep its charge.
    pub fn excuse_unsent_write(&self) -> bool {
        self.writer.lock().excuse_unsent_write()
    }

    /// Records that a write has begun to wait for a person, and returns once that is on the disk.
    pub async fn waiting(&self, id: &JobId, facts: &JobFacts) -> Result<(), AuditFault> {
        self.note_as(Retention::Attempt, "waiting", &JobLine::new(id, facts)).await
    }

    /// Records evidence, such as a change of policy or of a pin, and returns once it is on the disk.
    pub async fn note(&self, event: &'static str, facts: &impl Serialize) -> Result<(), AuditFault> {
        self.note_as(Retention::Evidence, event, facts).await
    }

    /// Records any event, and returns once it is on the disk.
    pub async fn note_as(
        &self,
        retention: Retention,
        event: &'static str,
        facts: &impl Serialize,
    ) -> Result<(), AuditFault> {
        let line = {
            let mut writer = self.writer.lock();
            writer.append(event, retention, facts).map(|()| writer.appended)?
        };
        self.sync_through(line).await.or_else(|error| self.writer.lock().settle(Err(error)))
    }

    /// The running agent's housekeeping. It blocks, so it belongs on another thread than the jobs'.
    pub fn maintain(&self) -> std::io::Result<()> {
        // A failure to write is logged where it is noted.
        self.writer.lock().write_summary().ok();
        let expired = self.ages.lock().advance(self.config.keep_evidence.0)?;
        if !expired.is_empty() {
            self.writer.lock().chain.expire(&expired)?;
        }
        // The next file to be deleted is read now, so that the job which rotates it need not.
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

    /// Saves what is only in memory, as the agent stops.
    pub fn close(&self) -> std::io::Result<()> {
        self.writer.lock().write_summary().ok();
        let mut ages = self.ages.lock();
        ages.advance(self.config.keep_evidence.0).and_then(|_| ages.save())
    }

    /// The hash of the last line that this process has seen. Kept elsewhere, it proves the record up to there.
    pub fn head(&self) -> Option<String> {
        self.writer.lock().chain.tail.head.clone()
    }

    /// How the record stands now.
    pub fn status(&self) -> AuditStatus {
        let mut writer = self.writer.lock();
        AuditStatus {
            failure: writer.probe().err().map(|fault| fault.to_string()),
            serves_reads_unrecorded: self.config.on_failure == AuditFailure::ServeReads,
            evidence_head: writer.chain.tail.evidence_head.clone(),
            evidence_bytes: writer.chain.archived_bytes,
            evidence_limit_bytes: self.config.evidence_size.0 as u64,
        }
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
