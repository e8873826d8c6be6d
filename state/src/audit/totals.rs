//! Hourly totals of the jobs whose lines have been deleted.
//!
//! Each hour gets one line of evidence, however many reads it had. Until all of an hour's lines are deleted,
//! its running totals are written at the top of each new file, marked `partial`.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Keep};
use super::files::LogFile;

const EVENT: &str = "totals";
/// The platform chooses the names, so the space for them is limited. Once an hour's rows exceed this size,
/// further jobs are counted without their consumer.
const BYTES_WITH_CONSUMERS: usize = 32 << 10;
/// Once an hour's rows exceed this size, further jobs are also counted without their connection.
const BYTES_WITH_CONNECTIONS: usize = 40 << 10;
/// The approximate size of a row without its names.
const ROW_BYTES: usize = 100;

/// A connection and a consumer.
pub(super) type Names = (Option<String>, Option<String>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) ok: u64,
    pub(super) failed: u64,
    pub(super) request_bytes: u64,
    pub(super) response_bytes: u64,
}

impl Counts {
    pub(super) fn of_job(
        outcome: Option<&str>,
        request_bytes: Option<u64>,
        response_bytes: Option<u64>,
    ) -> Self {
        let is_ok = outcome == Some("ok");
        Self {
            ok: is_ok.into(),
            failed: (!is_ok).into(),
            request_bytes: request_bytes.unwrap_or(0),
            response_bytes: response_bytes.unwrap_or(0),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        *self = Self {
            ok: self.ok.saturating_add(other.ok),
            failed: self.failed.saturating_add(other.failed),
            request_bytes: self.request_bytes.saturating_add(other.request_bytes),
            response_bytes: self.response_bytes.saturating_add(other.response_bytes),
        };
    }
}

pub(super) fn start_of_hour(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() / 3600 * 3600).unwrap_or(time)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) connection: Option<String>,
    pub(super) consumer: Option<String>,
    #[serde(flatten)]
    pub(super) counts: Counts,
}

#[derive(Serialize, Deserialize)]
struct Line {
    hour: Timestamp,
    partial: bool,
    /// In a partial line, the id of the last file that was counted. It prevents counting a file twice after a
    /// crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_file: Option<String>,
    totals: Vec<Row>,
}

#[derive(Debug, Default)]
struct Hour {
    rows: BTreeMap<Names, Counts>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Totals {
    hours: BTreeMap<Timestamp, Hour>,
    /// The hour of the last job, which the next file may add to.
    open_hour: Option<Timestamp>,
    last_file: Option<String>,
}

impl Totals {
    /// The partial totals at the top of `file`.
    pub(super) fn carried_by(file: &Path) -> io::Result<Self> {
        let mut totals = Self::default();
        LogFile::open(file)?.read_from(0, |range, bytes| {
            if let Ok(Line { hour, partial: true, last_file, totals: rows }) = serde_json::from_slice(bytes) {
                rows.into_iter().for_each(|row| totals.add(hour, (row.connection, row.consumer), row.counts));
                totals.last_file = last_file;
            }
            Ok(if range.start == 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(totals)
    }

    pub(super) fn ends_with_file(&self, id: &str) -> bool {
        self.last_file.as_deref() == Some(id)
    }

    pub(super) fn add(&mut self, time: Timestamp, names: Names, counts: Counts) {
        let start = start_of_hour(time);
        self.hours.entry(start).or_default().add(names, counts);
        self.open_hour = Some(start);
    }

    pub(super) fn add_file(&mut self, id: &str, totals: &Self) {
        for (&start, hour) in &totals.hours {
            let sum = self.hours.entry(start).or_default();
            hour.rows.iter().for_each(|(names, &counts)| sum.add(names.clone(), counts));
        }
        (self.open_hour, self.last_file) = (totals.open_hour.or(self.open_hour), Some(id.into()));
    }

    /// Adds the partial line, and then one line for each complete hour.
    pub(super) fn write(mut self, batch: &mut Batch) -> io::Result<()> {
        let open = self.open_hour.and_then(|start| self.hours.remove_entry(&start));
        let complete = self.hours.into_iter().map(|hour| (hour, false));
        for ((start, hour), partial) in open.map(|hour| (hour, true)).into_iter().chain(complete) {
            let row = |((connection, consumer), counts)| Row { connection, consumer, counts };
            let line = Line {
                hour: start,
                partial,
                last_file: self.last_file.take_if(|_| partial),
                totals: hour.rows.into_iter().map(row).collect(),
            };
            batch.push(EVENT, if partial { Keep::WithFile } else { Keep::AsEvidence }, &line)?;
        }
        Ok(())
    }
}

impl Hour {
    fn add(&mut self, mut names: Names, counts: Counts) {
        if self.bytes > BYTES_WITH_CONSUMERS && !self.rows.contains_key(&names) {
            names.1 = None;
        }
        if self.bytes > BYTES_WITH_CONNECTIONS && !self.rows.contains_key(&names) {
            names.0 = None;
        }
        let sum = self.rows.entry(names).or_insert_with_key(|names| {
            self.bytes += ROW_BYTES + serde_json::json!(names).to_string().len();
            Counts::default()
        });
        sum.add(counts);
    }
}
