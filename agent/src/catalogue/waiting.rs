//! The proposals that wait for the admin, in `proposals.json`. None of them grants anything (LEGATE-SEC-018).

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use jiff::Timestamp;
use legate_authoring::Proposal;
use serde::{Deserialize, Serialize};

use legate_state::{StateDir, StateError, versioned};

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "proposals.json";
const MOST_FROM_THE_PLATFORM: usize = 64;
const REJECTIONS_KEPT: usize = 1024;

/// A proposal that waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Staged {
    /// What it says.
    pub(crate) proposal: Proposal,
    /// It came from a file that an admin imported, and not over the link.
    pub(crate) imported: bool,
    /// When it came.
    pub(crate) since: Timestamp,
}

/// What [`Proposals::stage`] made of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Staging {
    /// It waits, in place of any earlier one of that name.
    New,
    /// It was waiting already.
    Known,
    /// The admin has turned it down before.
    Rejected,
    /// Too many others wait, or an import does under its name.
    Full,
}

/// The file's content.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Proposals {
    version: u32,
    waiting: BTreeMap<String, Staged>,
    /// Digests, oldest first.
    rejected: VecDeque<String>,
    #[serde(skip)]
    has_changed: bool,
}

impl Proposals {
    /// As they stand in a state directory, which need not exist.
    pub(crate) fn read(state_dir: &Path) -> Result<Self, StateError> {
        let file = state_dir.join(FILE);
        let read = || match versioned::read(&file, FORMAT_VERSION) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read,
        };
        read().map_err(StateError::at(&file))
    }

    /// Lets `change` work on them, with the agent and other commands kept out, and saves the outcome.
    pub(crate) fn update<T>(state: &StateDir, change: impl FnOnce(&mut Self) -> T) -> Result<T, StateError> {
        let (_alone, file) = (state.lock_file("proposals.lock")?, state.path().join(FILE));
        let mut proposals = Self { version: FORMAT_VERSION, ..Self::read(state.path())? };
        let outcome = change(&mut proposals);
        if proposals.has_changed {
            versioned::save(&file, &proposals).map_err(StateError::at(&file))?;
        }
        Ok(outcome)
    }

    /// The one that waits under `name`.
    pub(crate) fn get(&self, name: &str) -> Option<&Staged> {
        self.waiting.get(name)
    }

    /// All that wait, by name.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Staged> {
        self.waiting.values()
    }

    /// Puts `proposal` up for review. An admin's import is neither counted nor held to earlier rejections.
    pub(crate) fn stage(&mut self, proposal: Proposal, imported: bool) -> Staging {
        let (name, digest) = (proposal.name().to_owned(), proposal.digest());
        let others = self.waiting().filter(|other| !other.imported && other.proposal.name() != name).count();
        if self.get(&name).is_some_and(|earlier| earlier.proposal.digest() == digest) {
            return Staging::Known;
        } else if !imported && self.rejected.contains(&digest) {
            return Staging::Rejected;
        } else if !imported
            && (others >= MOST_FROM_THE_PLATFORM || self.get(&name).is_some_and(|earlier| earlier.imported))
        {
            return Staging::Full;
        }
        self.waiting.insert(name, Staged { proposal, imported, since: Timestamp::now() });
        self.has_changed = true;
        Staging::New
    }

    /// Takes the one under `name` out, unless `digest` is given and names another.
    pub(crate) fn remove(&mut self, name: &str, digest: Option<&str>) -> Option<Staged> {
        self.get(name).filter(|staged| digest.is_none_or(|digest| staged.proposal.digest() == digest))?;
        self.has_changed = true;
        self.waiting.remove(name)
    }

    /// The same, and the platform cannot put that very proposal up again.
    pub(crate) fn reject(&mut self, name: &str, digest: Option<&str>) -> Option<Staged> {
        let staged = self.remove(name, digest)?;
        self.rejected.push_back(staged.proposal.digest());
        self.rejected.drain(..self.rejected.len().saturating_sub(REJECTIONS_KEPT));
        Some(staged)
    }
}
