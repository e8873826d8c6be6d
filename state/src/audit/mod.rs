//! The audit record: one JSON line per job, and one more before each write (LEGATE-SEC-011).

mod chain;
mod facts;
mod follower;
mod reader;
mod rewind;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

pub use facts::JobFacts;
pub use follower::AuditFollower;
use jiff::Timestamp;
use legate_policy::AuditConfig;
use legate_protocol::JobId;
use parking_lot::Mutex;
pub use reader::{Verification, read_audit, verify_audit};
pub use rewind::{AuditMark, rewind_audit};
use serde::Serialize;

use self::chain::{Chain, Unchained};
use crate::{StateDir, StateError};

/// The platform can cause refusals at will. They get this much of the record at once, and this much
/// more each second, so that they cannot rotate evidence away. The rest are only counted.
const REFUSAL_BURST_BYTES: f64 = 1024.0 * 1024.0;
const REFUSAL_BYTES_PER_SECOND: f64 = 1024.0;
/// No more than this waits to share a write.
const MOST_STAGED_BYTES: usize = 32 << 10;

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
    fn count(tally: &mut Option<Self>, outcome: &'static str) {
        let tally = tally.get_or_insert_with(|| Self { since: Timestamp::now(), jobs: BTreeMap::new() });
        *tally.jobs.entry(outcome).or_default() += 1;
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
    /// How many lines have been appended that someone waits to see on the disk.
    appended: u64,
    staged: Unchained,
    /// Whose lines those are, and their outcomes.
    staged_jobs: Vec<(JobId, &'static str)>,
    /// The bytes that refusals may still take, and when that was worked out.
    allowance: (f64, Instant),
    summarised: Option<Unrecorded>,
    /// Those whose lines could not be written.
    gap: Option<Unrecorded>,
}

/// A job's line, which is in the record, or counted as a gap, once this is dropped.
/// Lines that are held at the same time share one write.
#[derive(Debug)]
#[must_use = "dropping it writes the line"]
pub struct StagedLine<'a>(&'a Audit);

impl Drop for StagedLine<'_> {
    fn drop(&mut self) {
        self.0.write_staged(&mut self.0.writer.lock());
    }
}

impl Audit {
    /// Opens the record, or starts it.
    pub fn open(state: &StateDir, limits: AuditConfig) -> Result<Self, StateError> {
        let path = state.path().join(reader::CURRENT);
        let chain = Chain::open(state, limits).map_err(StateError::at(&path))?;
        let writer = Writer {
            chain,
            appended: 0,
            staged: Unchained::default(),
            staged_jobs: Vec::new(),
            allowance: (REFUSAL_BURST_BYTES, Instant::now()),
            summarised: None,
            gap: None,
        };
        Ok(Self { path, writer: writer.into(), synced: 0.into() })
    }

    /// Records how a job ended, unless it is a refusal that is only counted. It is a refusal if this
    /// delivery sent nothing, whatever an earlier one did.
    pub fn job(&self, id: &JobId, facts: &JobFacts, is_refusal: bool) -> Option<StagedLine<'_>> {
        let (mut writer, outcome) = (self.writer.lock(), facts.outcome.unwrap_or_default());
        if is_refusal && writer.refill() <= 0.0 {
            Unrecorded::count(&mut writer.summarised, outcome);
            return None;
        }
        match writer.staged.push("job", &OfJob { id, facts }) {
            Ok(bytes) => {
                writer.allowance.0 -= if is_refusal { bytes as f64 } else { 0.0 };
                writer.staged_jobs.push((id.clone(), outcome));
            }
            Err(error) => writer.miss(id, outcome, &StateError::at(&self.path)(error)),
        }
        if writer.staged.bytes() >= MOST_STAGED_BYTES {
            self.write_staged(&mut writer);
        }
        Some(StagedLine(self))
    }

    fn write_staged(&self, writer: &mut Writer) {
        if writer.staged_jobs.is_empty() {
            return;
        }
        let Writer { chain, gap, staged, .. } = writer;
        if let Err(error) = flush(chain, "gap", gap).and_then(|()| chain.append(staged)) {
            let (error, jobs) = (StateError::at(&self.path)(error), std::mem::take(&mut writer.staged_jobs));
            for (id, outcome) in &jobs[jobs.len().saturating_sub(writer.staged.count())..] {
                writer.miss(id, outcome, &error);
            }
        }
        writer.staged.clear();
        writer.staged_jobs.clear();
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
                self.write_staged(&mut writer);
                writer.append(event, facts).map(|()| writer.appended)?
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
    fn append(&mut self, event: &'static str, facts: &impl Serialize) -> std::io::Result<()> {
        flush(&mut self.chain, "gap", &mut self.gap)?;
        self.chain.append(&mut Unchained::one(event, facts)?).map(|()| self.appended += 1)
    }

    fn miss(&mut self, id: &JobId, outcome: &'static str, error: &StateError) {
        tracing::error!(job = %id, "the job is missing from the audit record: {error}");
        Unrecorded::count(&mut self.gap, outcome);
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
    tally.iter().try_for_each(|tally| chain.append(&mut Unchained::one(event, tally)?))?;
    *tally = None;
    Ok(())
}
