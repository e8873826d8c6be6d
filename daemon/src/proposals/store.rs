//! The proposals that wait for the admin, stored in `proposals.json`. A proposal grants nothing
//! (LEGATE-SEC-018).

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use jiff::Timestamp;
use legate_authoring::Proposal;
use legate_state::{StateDir, StateError, versioned};
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "proposals.json";
const MAX_PLATFORM_PROPOSALS: usize = 64;
/// All waiting proposals are read into memory together.
const MAX_PLATFORM_BYTES: usize = 32 << 20;
const MAX_REJECTIONS: usize = 1024;

/// A proposal that waits for review.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingProposal {
    /// The proposed connection.
    pub proposal: Proposal,
    /// Whether an admin imported the proposal from a file. Otherwise the platform sent it.
    pub imported: bool,
    /// When the proposal arrived.
    pub since: Timestamp,
}

/// The result of [`Proposals::add`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddOutcome {
    /// The proposal is now pending. It replaces any earlier proposal of the same name.
    New,
    /// The same proposal was already pending.
    Known,
    /// The admin has rejected the same proposal before.
    Rejected,
    /// Too many other proposals are pending, or an import is pending under the same name.
    Full,
}

/// The content of `proposals.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Proposals {
    version: u32,
    waiting: BTreeMap<String, PendingProposal>,
    /// The digests of rejected proposals, oldest first.
    rejected: VecDeque<String>,
    #[serde(skip)]
    has_changed: bool,
}

impl Proposals {
    /// Reads the proposals from a state directory. A missing directory or file means that there are none.
    pub fn read(state_dir: &Path) -> Result<Self, StateError> {
        let file = state_dir.join(FILE);
        let read = || match versioned::read(&file, FORMAT_VERSION) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read,
        };
        read().map_err(StateError::at(&file))
    }

    pub(crate) fn file_in(state_dir: &Path) -> std::path::PathBuf {
        state_dir.join(FILE)
    }

    /// Reads the proposals, calls `change` on them, and saves them if they changed.
    ///
    /// A file lock keeps the agent and other commands out in the meantime.
    pub fn update<T>(state: &StateDir, change: impl FnOnce(&mut Self) -> T) -> Result<T, StateError> {
        let (_lock, file) = (state.lock_file("proposals.lock")?, state.path().join(FILE));
        let mut proposals = Self { version: FORMAT_VERSION, ..Self::read(state.path())? };
        let outcome = change(&mut proposals);
        if proposals.has_changed {
            versioned::save(&file, &proposals).map_err(StateError::at(&file))?;
        }
        Ok(outcome)
    }

    /// Returns the pending proposal for the connection `name`.
    pub fn get(&self, name: &str) -> Option<&PendingProposal> {
        self.waiting.get(name)
    }

    /// Returns every pending proposal, ordered by name.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &PendingProposal> {
        self.waiting.values()
    }

    /// Adds a proposal. The limit on proposals and earlier rejections do not apply to an admin's import.
    pub(crate) fn add(&mut self, proposal: Proposal, imported: bool) -> AddOutcome {
        let (name, digest) = (proposal.name().to_owned(), proposal.digest());
        let others =
            Vec::from_iter(self.waiting().filter(|other| !other.imported && other.proposal.name() != name));
        let bytes = proposal.size() + others.iter().map(|other| other.proposal.size()).sum::<usize>();
        let is_full = others.len() >= MAX_PLATFORM_PROPOSALS || bytes > MAX_PLATFORM_BYTES;
        if self.get(&name).is_some_and(|earlier| earlier.proposal.digest() == digest) {
            return AddOutcome::Known;
        } else if !imported && self.rejected.contains(&digest) {
            return AddOutcome::Rejected;
        } else if !imported && (is_full || self.get(&name).is_some_and(|earlier| earlier.imported)) {
            return AddOutcome::Full;
        }
        self.waiting.insert(name, PendingProposal { proposal, imported, since: Timestamp::now() });
        self.has_changed = true;
        AddOutcome::New
    }

    /// Removes the proposal for `name`. If `digest` is given, the proposal must have that digest.
    pub fn remove(&mut self, name: &str, digest: Option<&str>) -> Option<PendingProposal> {
        self.get(name).filter(|pending| digest.is_none_or(|digest| pending.proposal.digest() == digest))?;
        self.has_changed = true;
        self.waiting.remove(name)
    }

    /// Removes a proposal as [`Self::remove`] does, and stops the platform from proposing the same content
    /// again.
    pub fn reject(&mut self, name: &str, digest: Option<&str>) -> Option<PendingProposal> {
        let pending = self.remove(name, digest)?;
        self.rejected.push_back(pending.proposal.digest());
        self.rejected.drain(..self.rejected.len().saturating_sub(MAX_REJECTIONS));
        Some(pending)
    }
}
