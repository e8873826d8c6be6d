//! Decides when archived evidence is old enough to delete (LEGATE-SEC-011).
//!
//! Age counts only the time for which the agent has run, on the monotonic clock. So a wrong date cannot
//! delete anything. Evidence is kept for longer if the agent was stopped, or if `audit.ages` was lost.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::archive::FILES;
use super::files::EVIDENCE;
use crate::{StateDir, versioned};

const FILE: &str = "audit.ages";
const FORMAT_VERSION: u32 = 1;
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct AgesFile {
    version: u32,
    files: BTreeMap<u64, Age>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Age {
    length: u64,
    /// The time since the file was first seen with a line in it.
    first_line_ms: u64,
    /// The time since the file was first seen with its current length.
    last_line_ms: u64,
}

/// The age of each file of the archive, by the file's number.
#[derive(Debug)]
pub(super) struct Ages {
    state: StateDir,
    files: BTreeMap<u64, Age>,
    counted_at: Instant,
    saved_at: Instant,
}

impl Ages {
    pub(super) fn load(state: &StateDir) -> Self {
        let saved = versioned::read::<AgesFile>(&state.path().join(FILE), FORMAT_VERSION);
        let (files, now) = (saved.map(|saved| saved.files).unwrap_or_default(), Instant::now());
        Self { state: state.clone(), files, counted_at: now, saved_at: now }
    }

    /// Adds the time since the last call to each age. Returns the oldest files in which every line is at
    /// least `keep` old.
    pub(super) fn advance(&mut self, keep: Duration) -> io::Result<Vec<PathBuf>> {
        let passed = std::mem::replace(&mut self.counted_at, Instant::now()).elapsed().as_millis() as u64;
        let (listed, keep_ms) = (EVIDENCE.list(self.state.path())?, keep.as_millis() as u64);
        let mut files = BTreeMap::new();
        for (number, path) in &listed {
            let length = path.symlink_metadata()?.len();
            let age = self.files.get(number).filter(|old| old.length > 0).map(|old| Age {
                length,
                first_line_ms: old.first_line_ms.saturating_add(passed),
                last_line_ms: if old.length == length { old.last_line_ms.saturating_add(passed) } else { 0 },
            });
            files.insert(*number, age.unwrap_or(Age { length, ..Age::default() }));
        }
        self.files = files;

        let newest =
            self.files.last_key_value().filter(|(_, age)| age.first_line_ms > keep_ms / u64::from(FILES));
        if let Some((number, _)) = newest {
            // Start a new file for later evidence, so that the newest file can age. That file expires in a
            // later call, when no more lines can be added to it.
            self.state.open(&EVIDENCE.name(number + 1))?;
        }
        if self.saved_at.elapsed() >= SAVE_INTERVAL {
            self.save()?;
        }
        let closed = listed.len().saturating_sub(1);
        let has_expired = |(_, age): &(_, &Age)| age.last_line_ms >= keep_ms;
        let expired = listed.into_iter().zip(self.files.values()).take(closed).take_while(has_expired);
        Ok(expired.map(|((_, path), _)| path).collect())
    }

    pub(super) fn save(&mut self) -> io::Result<()> {
        self.saved_at = Instant::now();
        if self.files.is_empty() {
            return Ok(());
        }
        let ages = AgesFile { version: FORMAT_VERSION, files: self.files.clone() };
        versioned::save(&self.state.path().join(FILE), &ages)
    }
}
