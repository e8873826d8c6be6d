//! Everything that pauses jobs: `legate pause`, `paused` in `agent.toml`, and a broken file (LEGATE-SEC-005).

use legate_policy::Paused;
use legate_protocol::Code;
use legate_state::KillSwitchFile;
use parking_lot::Mutex;

use crate::refusal::Refusal;

/// What the files in the config directory pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PausedByFiles {
    /// The `paused` setting in `agent.toml`.
    pub setting: Paused,
    /// Whether `agent.toml` or the allowlist fails to load. The agent may then have missed a new restriction.
    pub is_broken: bool,
    /// Whether one of those files has changed, and cannot be read at all for now. No restriction in it is known.
    pub is_unreadable: bool,
}

/// Decides whether a job may proceed or is paused.
pub struct KillSwitch {
    command: KillSwitchFile,
    snapshot: Mutex<Snapshot>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Snapshot {
    files: PausedByFiles,
    /// The last known state of `legate pause`. Reads use this copy, so that they do not touch the state directory.
    command: Paused,
}

impl KillSwitch {
    pub(crate) fn new(command: KillSwitchFile, setting: Paused) -> Self {
        let snapshot = Snapshot {
            files: PausedByFiles { setting, is_broken: false, is_unreadable: false },
            command: command.get(),
        };
        Self { command, snapshot: snapshot.into() }
    }

    /// What is paused now.
    pub fn paused(&self) -> Paused {
        let PausedByFiles { setting, is_broken, is_unreadable } = self.by_files();
        if is_unreadable {
            return Paused::All;
        }
        self.command.get().max(setting).max(if is_broken { Paused::Writes } else { Paused::Nothing })
    }

    /// What the config directory said at the last reload.
    pub fn by_files(&self) -> PausedByFiles {
        self.snapshot.lock().files
    }

    /// Records the state after a reload.
    pub fn update(&self, files: PausedByFiles) {
        *self.snapshot.lock() = Snapshot { files, command: self.command.get() };
    }

    /// Refuses if all jobs are paused. Every job is checked when it starts, and again just before it is sent.
    pub(crate) fn check_job(&self) -> Result<(), Refusal> {
        let Snapshot { files, command } = *self.snapshot.lock();
        if files.is_unreadable {
            return Err(refusal(
                "every job is paused until a changed config file can be read; the agent has run out of file descriptors",
            ));
        }
        if files.setting.max(command) < Paused::All {
            return Ok(());
        }
        Err(refusal("every job is paused; run `legate resume`, or take `paused` out of agent.toml"))
    }

    pub(crate) fn check_write(&self) -> Result<(), Refusal> {
        match self.paused() {
            Paused::Nothing => Ok(()),
            _ if self.by_files().is_broken => Err(refusal(
                "writes are paused while agent.toml or the allowlist is broken; `legate check` shows where",
            )),
            _ => Err(refusal("writes are paused; run `legate resume`, or take `paused` out of agent.toml")),
        }
    }
}

fn refusal(detail: &str) -> Refusal {
    Refusal::new(Code::ConfirmDenied, "paused", detail)
}
