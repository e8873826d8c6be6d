//! Adds up calls and bytes by connection and consumer, from job lines and from the totals of deleted job lines.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::hash_links;
use super::totals::{Counts, Names, Row, start_of_hour};

/// The platform chooses the consumers' names. Beyond this many rows, jobs are counted without their names.
const MAX_ROWS: usize = 100_000;

#[derive(Deserialize)]
struct Line {
    instance: Option<String>,
    prev_evidence: Option<String>,
    time: Timestamp,
    event: String,
    connection: Option<String>,
    consumer: Option<String>,
    outcome: Option<String>,
    request_bytes: Option<u64>,
    response_bytes: Option<u64>,
    /// In a `summary` or `gap` line, the number of jobs for each outcome.
    #[serde(default)]
    jobs: BTreeMap<String, u64>,
    hour: Option<Timestamp>,
    #[serde(default)]
    partial: bool,
    last_file: Option<String>,
    #[serde(default)]
    totals: Vec<Row>,
}

/// The calls of one consumer on one connection.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "named as in the audit log")]
pub struct SummaryRow {
    pub connection: Option<String>,
    pub consumer: Option<String>,
    pub calls: u64,
    pub failed: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
}

/// What an [`AuditSummary`] found.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// The rows, by connection and then by consumer.
    pub rows: Vec<SummaryRow>,
    /// How many calls were left out, because they are known only by their hour and that hour is partly in the span.
    pub calls_left_out: u64,
    /// At how many places an export lacks lines.
    pub gaps: usize,
}

/// Takes audit lines in any order.
pub struct AuditSummary {
    span: Range<Timestamp>,
    /// Whether the lines are a copy, which may still have the job lines that its totals count.
    is_copy: bool,
    rows: BTreeMap<Names, Counts>,
    totals: Vec<Line>,
    /// The latest partial totals of each instance.
    partial: BTreeMap<Option<String>, Line>,
    /// The hours in which each instance has a job line that is not evidence.
    hours_with_lines: HashSet<(Option<String>, Timestamp)>,
    /// The hashes of the `start` lines and of the evidence. After a crash, evidence can be in two files.
    seen: HashSet<String>,
}

impl AuditSummary {
    /// Counts the jobs that ended in `span`.
    pub fn new(span: Range<Timestamp>, is_copy: bool) -> Self {
        let (rows, totals, partial, hours_with_lines, seen) = Default::default();
        Self { span, is_copy, rows, totals, partial, hours_with_lines, seen }
    }

    /// Adds one line.
    pub fn add(&mut self, bytes: &[u8]) {
        let Ok(mut line) = serde_json::from_slice::<Line>(bytes) else { return };
        let is_linked = line.prev_evidence.is_some() || line.event == hash_links::START;
        if is_linked && !self.seen.insert(hash_links::hash(bytes)) {
            return;
        }
        // One state directory has one series of totals, even if its instance has changed.
        line.instance.take_if(|_| !self.is_copy);
        let counts = match line.event.as_str() {
            "job" => Counts::of_job(line.outcome.as_deref(), line.request_bytes, line.response_bytes),
            "summary" | "gap" => {
                let ok = line.jobs.remove("ok").unwrap_or(0);
                Counts {
                    ok,
                    failed: line.jobs.into_values().fold(0, u64::saturating_add),
                    ..Counts::default()
                }
            }
            "totals" if !line.partial => return self.totals.push(line),
            "totals" if self.partial.get(&line.instance).is_none_or(|latest| latest.time <= line.time) => {
                return drop(self.partial.insert(line.instance.clone(), line));
            }
            _ => return,
        };
        if self.is_copy && !is_linked {
            self.hours_with_lines.insert((line.instance, start_of_hour(line.time)));
        }
        if self.span.contains(&line.time) {
            self.count((line.connection, line.consumer), counts);
        }
    }

    fn count(&mut self, names: Names, counts: Counts) {
        let has_room = self.rows.len() < MAX_ROWS || self.rows.contains_key(&names);
        self.rows.entry(if has_room { names } else { (None, None) }).or_default().add(counts);
    }

    /// Adds the totals, and returns the result.
    pub fn finish(mut self) -> Summary {
        let mut calls_left_out = 0_u64;
        for line in std::mem::take(&mut self.totals)
            .into_iter()
            .chain(std::mem::take(&mut self.partial).into_values())
        {
            let Some(start) = line.hour else { continue };
            let end = start.saturating_add(SignedDuration::from_hours(1)).unwrap_or(start);
            let is_counted_already = match &line.last_file {
                Some(file) => self.seen.contains(file),
                None => self.hours_with_lines.contains(&(line.instance, start)),
            };
            if is_counted_already || end <= self.span.start || self.span.end <= start {
                continue;
            }
            for Row { connection, consumer, counts } in line.totals {
                if self.span.start <= start && end <= self.span.end {
                    self.count((connection, consumer), counts);
                } else {
                    calls_left_out = calls_left_out.saturating_add(counts.ok).saturating_add(counts.failed);
                }
            }
        }
        let row = |((connection, consumer), Counts { ok, failed, request_bytes, response_bytes }): (
            Names,
            Counts,
        )| SummaryRow {
            connection,
            consumer,
            calls: ok.saturating_add(failed),
            failed,
            request_bytes,
            response_bytes,
        };
        Summary {
            rows: self.rows.into_iter().map(row).filter(|row| row.calls > 0).collect(),
            calls_left_out,
            gaps: 0,
        }
    }
}
