//! Decides which audit lines are written and kept, and handles failures to write them (LEGATE-SEC-011).

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use legate_protocol::{Code, JobId};
use serde::Serialize;

use super::batch::{Batch, Keep};
use super::chain::Chain;
use super::facts::{JobFacts, JobLine};
use super::files::CURRENT;
use super::token_bucket::TokenBucket;
use super::{JobKind, Retention};
use crate::{StateDir, StateError};

/// Staged lines are written at once when they reach this size.
const MAX_STAGED_BYTES: usize = 32 << 10;
/// The approximate maximum size of a write's two audit lines.
const WRITE_BYTES: usize = 4 << 10;
/// This marker file means that lines are missing and no `gap` line records that yet. It survives a restart.
/// The file is empty, so it fits on a full disk.
const GAP_FILE: &str = "audit.gap";

/// The outcome of appending a batch of job lines: how many lines were written, and the error that stopped the
/// rest.
pub(super) type BatchOutcome = Arc<OnceLock<(usize, Option<AuditError>)>>;

/// Why a line cannot be written to the audit log. The message includes the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AuditError(pub(super) Arc<str>);

/// Counts the jobs that have no audit line of their own, by outcome.
#[derive(Debug, Serialize)]
struct Unrecorded {
    since: Timestamp,
    jobs: BTreeMap<&'static str, u64>,
    /// Whether another process also missed lines. The counts of that process are not known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
}

impl Unrecorded {
    fn count(tally: &mut Option<Self>, outcome: &'static str) {
        let tally = tally.get_or_insert_with(|| Self {
            since: Timestamp::now(),
            jobs: BTreeMap::new(),
            incomplete: false,
        });
        *tally.jobs.entry(outcome).or_default() += 1;
    }
}

#[derive(Debug)]
struct StagedJob {
    id: JobId,
    kind: JobKind,
    outcome: &'static str,
}

#[derive(Debug)]
pub(super) struct Writer {
    state: StateDir,
    pub(super) chain: Chain,
    /// The result of the last attempt to write, if there has been an attempt.
    pub(super) health: Option<Result<(), AuditError>>,
    /// The number of appended lines whose callers wait for them to be on disk.
    pub(super) appended: u64,
    serves_reads: bool,
    staged: Batch,
    staged_jobs: Vec<StagedJob>,
    staged_outcome: BatchOutcome,
    /// The rate limit for refusals. Further refusals are only counted, so that they cannot rotate the recent
    /// files away.
    refusals: TokenBucket,
    /// The rate limit for attempts. Further attempts are not kept as evidence, so that they cannot fill the
    /// evidence archive.
    attempts: TokenBucket,
    summarised: Option<Unrecorded>,
    /// The jobs whose lines could not be written.
    gap: Option<Unrecorded>,
}

impl Writer {
    pub(super) fn new(state: &StateDir, chain: Chain, serves_reads: bool) -> Self {
        Self {
            state: state.clone(),
            chain,
            health: None,
            appended: 0,
            serves_reads,
            staged: Batch::default(),
            staged_jobs: Vec::new(),
            staged_outcome: BatchOutcome::default(),
            refusals: TokenBucket::new(1 << 20, 1 << 10),
            attempts: TokenBucket::new(256 << 10, 4),
            summarised: None,
            gap: None,
        }
    }

    /// Stages a job's line. Returns the line's batch and its index in the batch, or `None` if the job is only
    /// counted.
    pub(super) fn stage(
        &mut self,
        id: &JobId,
        facts: &JobFacts,
        kind: JobKind,
    ) -> Option<(BatchOutcome, usize)> {
        let (outcome, retention) = (facts.outcome.unwrap_or_default(), kind.retention());
        let keep = self.keep(retention);
        let is_throttled = kind.is_refusal() && keep == Keep::WithFile;
        if is_throttled && !self.refusals.has_tokens() {
            Unrecorded::count(&mut self.summarised, outcome);
            return None;
        }
        let job = StagedJob { id: id.clone(), kind, outcome };
        let bytes = match self.staged.push("job", keep, &JobLine::new(id, facts)) {
            Ok(bytes) => bytes,
            Err(error) => {
                self.count_missing(&job);
                return Some((Arc::new((0, self.track_health(Err(error)).err()).into()), 0));
            }
        };
        self.spend(retention, keep, bytes);
        self.refusals.spend(if is_throttled { bytes } else { 0 });
        let ticket = (self.staged_outcome.clone(), self.staged_jobs.len());
        self.staged_jobs.push(job);
        if self.staged.bytes() >= MAX_STAGED_BYTES {
            self.write_staged();
        }
        Some(ticket)
    }

    pub(super) fn write_staged(&mut self) {
        if self.staged_jobs.is_empty() {
            return;
        }
        let appended = self.recover().and_then(|()| self.chain.append(&mut self.staged));
        let (error, mut jobs) = (self.track_health(appended).err(), std::mem::take(&mut self.staged_jobs));
        let written = jobs.len() - self.staged.count();
        self.staged.remove_first(self.staged.count());
        jobs.drain(..).skip(written).for_each(|job| self.count_missing(&job));
        self.staged_jobs = jobs;
        std::mem::take(&mut self.staged_outcome).set((written, error)).ok();
    }

    pub(super) fn append(
        &mut self,
        event: &'static str,
        retention: Retention,
        facts: &impl Serialize,
    ) -> Result<(), AuditError> {
        self.write_staged();
        let (keep, mut batch) = (self.keep(retention), Batch::default());
        let appended = batch.push(event, keep, facts).and_then(|bytes| {
            self.spend(retention, keep, bytes);
            self.recover().and_then(|()| self.chain.append(&mut batch))
        });
        self.track_health(appended).map(|()| self.appended += 1)
    }

    /// Finds out whether lines can be written now.
    pub(super) fn probe(&mut self) -> Result<(), AuditError> {
        let probed = self.write_gap();
        self.track_health(probed)
    }

    pub(super) fn write_summary(&mut self) -> Result<(), AuditError> {
        self.probe()?;
        let written = flush(&mut self.chain, "summary", Keep::WithFile, &mut self.summarised);
        self.track_health(written)
    }

    /// Records the result of an attempt to write. Logs when the audit log starts to fail, and when it
    /// recovers.
    pub(super) fn track_health(&mut self, outcome: io::Result<()>) -> Result<(), AuditError> {
        let outcome = outcome.map_err(|error| {
            AuditError(
                format!(
                    "the audit log cannot be written: {}",
                    StateError::at(&self.state.path().join(CURRENT))(error)
                )
                .into(),
            )
        });
        match (self.health.replace(outcome.clone()), &outcome) {
            (Some(Err(_)), Ok(())) => tracing::info!("the audit log can be written again"),
            (Some(Ok(())) | None, Err(error)) => tracing::error!("{error}"),
            _ => {}
        }
        outcome
    }

    /// After a failure, first writes a `gap` line that says which jobs are missing.
    fn recover(&mut self) -> io::Result<()> {
        if self.health == Some(Ok(())) { Ok(()) } else { self.write_gap() }
    }

    /// Checks that there is disk space, and then records the gap, if there is one.
    fn write_gap(&mut self) -> io::Result<()> {
        let marker = self.state.path().join(GAP_FILE);
        if let (None, Ok(found)) = (&self.gap, marker.symlink_metadata()) {
            let since =
                found.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now);
            self.gap = Some(Unrecorded { since, jobs: BTreeMap::new(), incomplete: true });
        }
        self.chain.probe()?;
        if self.gap.is_some() {
            flush(&mut self.chain, "gap", Keep::AsEvidence, &mut self.gap)?;
            std::fs::remove_file(marker).ok();
        }
        Ok(())
    }

    pub(super) fn allow_unsent_write_refund(&mut self) -> bool {
        let has_tokens = self.attempts.has_tokens();
        self.attempts.spend(if has_tokens { WRITE_BYTES } else { 0 });
        has_tokens
    }

    fn keep(&mut self, retention: Retention) -> Keep {
        match retention {
            Retention::Evidence => Keep::AsEvidence,
            Retention::Attempt if self.attempts.has_tokens() => Keep::AsEvidence,
            Retention::Attempt | Retention::Routine => Keep::WithFile,
        }
    }

    fn spend(&mut self, retention: Retention, keep: Keep, bytes: usize) {
        if (retention, keep) == (Retention::Attempt, Keep::AsEvidence) {
            self.attempts.spend(bytes);
        }
    }

    fn count_missing(&mut self, StagedJob { id, kind, outcome }: &StagedJob) {
        if !kind.is_refusal() {
            tracing::error!(job = %id, outcome, "the job is missing from the audit log");
        }
        if self.gap.is_none() {
            self.state.open(GAP_FILE).ok();
        }
        let is_withheld = *outcome == "ok" && !(self.serves_reads && *kind == JobKind::Read);
        Unrecorded::count(&mut self.gap, if is_withheld { Code::Internal.as_str() } else { outcome });
    }
}

fn flush(
    chain: &mut Chain,
    event: &'static str,
    keep: Keep,
    tally: &mut Option<Unrecorded>,
) -> io::Result<()> {
    tally.iter().try_for_each(|tally| chain.append(&mut Batch::one(event, keep, tally)?))?;
    *tally = None;
    Ok(())
}
