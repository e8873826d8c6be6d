//! The policy that the audit record last described, so that an edit made while the agent was stopped is described too.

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

/// The saved outline. Without a readable one it is empty, so that everything counts as added.
pub fn recorded_policy(state: &StateDir) -> Outline {
    let saved = versioned::read::<PolicyFile<Outline>>(&state.path().join(FILE), FORMAT_VERSION);
    saved.map(|saved| saved.outline).unwrap_or_default()
}

/// Saves the outline, once the record has its changes.
pub fn save_recorded_policy(state: &StateDir, outline: &Outline) -> Result<(), StateError> {
    let path = state.path().join(FILE);
    versioned::save(&path, &PolicyFile { version: FORMAT_VERSION, outline }).map_err(StateError::at(&path))
}
