//! Stores the policy that the audit log last described. This lets the agent also record an edit that was made
//! while it was stopped.

use legate_policy::Outline;
use serde::{Deserialize, Serialize};

use crate::{StateDir, StateError, versioned};

const FILE: &str = "policy.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct PolicyFile<T> {
    version: u32,
    outline: T,
}

/// Returns the saved outline. If no outline can be read, the result is empty, so that everything counts as
/// added.
pub fn recorded_policy(state: &StateDir) -> Outline {
    let saved = versioned::read::<PolicyFile<Outline>>(&state.path().join(FILE), FORMAT_VERSION);
    saved.map(|saved| saved.outline).unwrap_or_default()
}

/// Saves the outline. Call this after its changes are in the audit log.
pub fn save_recorded_policy(state: &StateDir, outline: &Outline) -> Result<(), StateError> {
    let path = state.path().join(FILE);
    versioned::save(&path, &PolicyFile { version: FORMAT_VERSION, outline }).map_err(StateError::at(&path))
}
