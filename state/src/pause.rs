//! The kill switch of one instance (LEGATE-SEC-005).
//!
//! The switch is an empty file. So it also applies to commands, survives a restart, and needs no disk space.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use legate_policy::Paused;

use crate::{StateDir, StateError};

const WRITES: &str = "paused";
const READS: &str = "paused-reads";

/// The kill switch of a state directory.
#[derive(Debug)]
pub struct KillSwitchFile(StateDir);

impl KillSwitchFile {
    /// Returns the kill switch of `state`.
    pub fn of(state: &StateDir) -> Self {
        Self(state.clone())
    }

    /// The files that store the kill switch.
    pub fn files_in(state_dir: &Path) -> [PathBuf; 2] {
        [WRITES, READS].map(|name| state_dir.join(name))
    }

    /// Returns which jobs are paused. A file that cannot be examined counts as present.
    pub fn get(&self) -> Paused {
        let is_present =
            |file: PathBuf| !file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        match Self::files_in(self.0.path()).map(is_present) {
            [_, true] => Paused::All,
            [true, false] => Paused::Writes,
            [false, false] => Paused::Nothing,
        }
    }

    /// Pauses or resumes jobs. Pausing writes does not resume reads that are already paused.
    pub fn set(&self, paused: Paused) -> Result<(), StateError> {
        let create = |name| self.0.open(name).map(drop);
        let set = match paused {
            Paused::Nothing => Self::files_in(self.0.path()).iter().rev().try_for_each(|file| remove(file)),
            Paused::Writes => create(WRITES),
            Paused::All => create(READS).and_then(|()| create(WRITES)),
        };
        set.map_err(StateError::at(&self.0.path().join(WRITES)))
    }
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
