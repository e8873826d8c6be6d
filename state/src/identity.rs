//! The key that an enrolled agent logs in with, in `identity.json` (LEGATE-SEC-016).

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use legate_protocol::{EnrolmentToken, PublicKey, SigningKey, random_secret};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{StateDir, StateError, versioned};

const FORMAT_VERSION: u32 = 1;
const CURRENT: &str = "identity.json";
/// A new key is saved here before it is sent to the control plane. If the response is lost, the enrolment can
/// then still be finished.
const PENDING: &str = "identity.pending.json";

#[derive(Serialize, Deserialize)]
struct IdentityFile<'a> {
    version: u32,
    agent: String,
    seed: &'a str,
    enrolled_by: PublicKey,
}

/// An agent's own key.
#[derive(Debug)]
pub struct Identity {
    /// The id of the agent that the key was made for.
    pub agent: String,
    /// The private key.
    pub key: SigningKey,
    /// The public key of the enrolment token that registered this key.
    pub enrolled_by: PublicKey,
}

impl Identity {
    /// The files that can hold an identity. No secret reference may resolve to these files.
    pub fn files_in(state_dir: &Path) -> [PathBuf; 2] {
        [CURRENT, PENDING].map(|name| state_dir.join(name))
    }

    /// Reads the current identity, if the agent has enrolled.
    pub fn read(state_dir: &Path) -> Result<Option<Self>, StateError> {
        let file = state_dir.join(CURRENT);
        read(&file).map_err(StateError::at(&file))
    }

    /// Creates a pending key for `token` to register. If an earlier attempt with the same token created a
    /// key, that key is returned.
    pub fn propose(state: &StateDir, token: &EnrolmentToken) -> Result<Self, StateError> {
        let (file, enrolled_by) = (state.path().join(PENDING), token.key.public());
        if let Some(earlier) = read(&file).ok().flatten().filter(|earlier| earlier.enrolled_by == enrolled_by)
        {
            return Ok(earlier);
        }
        let create = || {
            let (agent, seed) = (token.agent.clone(), random_secret());
            let mut json = Zeroizing::new(Vec::with_capacity(1024));
            serde_json::to_writer(
                &mut *json,
                &IdentityFile { version: FORMAT_VERSION, agent, seed: &seed, enrolled_by },
            )?;
            // Remove any old file first, because the new file would inherit its mode.
            fs::remove_file(&file).ok();
            legate_files::save_over(&file, &json, 0o600)?;
            parse(&json)
        };
        create().map_err(StateError::at(&file))
    }

    /// Makes the pending key the current identity.
    pub fn confirm(state: &StateDir) -> Result<(), StateError> {
        let [current, pending] = Self::files_in(state.path());
        let rename = fs::rename(pending, &current).and_then(|()| File::open(state.path())?.sync_all());
        rename.map_err(StateError::at(&current))
    }
}

fn read(file: &Path) -> io::Result<Option<Identity>> {
    match legate_dial::read_small_file_now(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => parse(&read?.0).map(Some),
    }
}

fn parse(json: &[u8]) -> io::Result<Identity> {
    let IdentityFile { agent, seed, enrolled_by, .. } = versioned::parse(json, FORMAT_VERSION)?;
    Ok(Identity { agent, key: SigningKey::from_hex(seed).map_err(versioned::damaged)?, enrolled_by })
}
