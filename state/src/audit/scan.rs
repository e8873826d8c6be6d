//! Scans a file that is about to be deleted. Evidence is kept, and the other lines are counted in the totals.

use std::collections::BTreeMap;
use std::io;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::LogFile;
use super::hash_links::{self, START, present};
use super::totals::{Counts, Totals};

#[derive(Debug)]
pub(super) struct Scan {
    pub(super) path: PathBuf,
    /// The file's id. See [`LogFile::id`].
    pub(super) id: String,
    /// The byte range and the hash of each line of the evidence chain.
    pub(super) evidence: Vec<(Range<u64>, String)>,
    /// The byte ranges of evidence that an earlier release wrote, before there was an evidence chain.
    pub(super) unlinked_evidence: Vec<Range<u64>>,
    pub(super) totals: Totals,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(default, deserialize_with = "present")]
    prev_evidence: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "present")]
    instance: Option<IgnoredAny>,
    time: Timestamp,
    event: &'a str,
    connection: Option<String>,
    consumer: Option<String>,
    class: Option<&'a str>,
    outcome: Option<&'a str>,
    request_bytes: Option<u64>,
    response_bytes: Option<u64>,
    /// In a `summary` line, the number of refusals for each error code.
    #[serde(default, borrow)]
    jobs: BTreeMap<&'a str, u64>,
}

impl Line<'_> {
    fn is_unlinked_evidence(&self) -> bool {
        self.instance.is_none()
            && match self.event {
                "job" => self.class.is_some_and(|class| class != "read"),
                event => ![START, "summary", "credential"].contains(&event),
            }
    }

    fn counts(&self) -> Option<Counts> {
        match self.event {
            "job" => Some(Counts::of_job(self.outcome, self.request_bytes, self.response_bytes)),
            "summary" => {
                let failed = self.jobs.values().copied().fold(0, u64::saturating_add);
                Some(Counts { failed, ..Counts::default() })
            }
            _ => None,
        }
    }
}

impl Scan {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let file = LogFile::open(path)?;
        let mut scan = Self {
            path: path.into(),
            id: file.id()?,
            evidence: Vec::new(),
            unlinked_evidence: Vec::new(),
            totals: Totals::default(),
        };
        file.read_from(0, |range, bytes| {
            scan.sort(range, bytes);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(scan)
    }

    pub(super) fn is_of(&self, path: &Path) -> bool {
        self.path == path && LogFile::open(path).and_then(|file| file.id()).is_ok_and(|id| id == self.id)
    }

    fn sort(&mut self, range: Range<u64>, bytes: &[u8]) {
        let Ok(line) = serde_json::from_slice::<Line<'_>>(bytes) else { return };
        if line.prev_evidence.is_some() && line.event != START {
            self.evidence.push((range, hash_links::hash(bytes)));
        } else if line.is_unlinked_evidence() {
            self.unlinked_evidence.push(range);
        } else if let Some(counts) = line.counts() {
            let names = (line.connection, line.consumer);
            self.totals.add(line.time, names, counts);
        }
    }
}
