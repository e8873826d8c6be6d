//! The kill switch: while the file `paused` is there, this instance runs no write (LEGATE-SEC-005).

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::{StateDir, StateError};

const FILE: &str = "paused";

/// It is a file so that it holds at once, for commands too, and across a restart.
#[derive(Debug)]
pub struct Pause {
    state: StateDir,
    file: PathBuf,
}

impl Pause {
    /// The switch of a state directory.
    pub fn of(state: &StateDir) -> Self {
        Self { state: state.clone(), file: state.path().join(FILE) }
    }

    /// In doubt, it is.
    pub fn is_on(&self) -> bool {
        !self.file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Throws it.
    pub fn set(&self, on: bool) -> Result<(), StateError> {
        let set = match (on, self.is_on()) {
            (true, _) => self.state.open(FILE).map(drop),
            (false, true) => std::fs::remove_file(&self.file),
            (false, false) => Ok(()),
        };
        set.map_err(StateError::at(&self.file))
    }
}
