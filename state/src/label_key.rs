//! The secret from which the labels of masked values are computed, in `label-key.json` (LEGATE-SEC-027).

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Identity, StateDir, StateError, versioned};

const FILE: &str = "label-key.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct KeyFile {
    version: u32,
    secret: Zeroizing<String>,
}

/// The files of the state directory that hold keys. No secret reference may resolve to them.
pub fn key_files(state_dir: &Path) -> Vec<PathBuf> {
    Identity::files_in(state_dir).into_iter().chain([state_dir.join(FILE)]).collect()
}

/// Reads the secret, or creates it. A damaged file is left alone, because a new secret would change every label.
pub fn label_secret(state: &StateDir) -> Result<Zeroizing<String>, StateError> {
    let file = state.path().join(FILE);
    let read = || versioned::read::<KeyFile>(&file, FORMAT_VERSION).map(|saved| saved.secret);
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found.map_err(StateError::at(&file)),
    }
    // The agent and a command may both get here.
    let _lock = state.lock_file("label-key.lock")?;
    let create = |_| {
        let new = KeyFile { version: FORMAT_VERSION, secret: legate_protocol::random_secret() };
        versioned::save(&file, &new).map(|()| new.secret)
    };
    read().or_else(create).map_err(StateError::at(&file))
}
