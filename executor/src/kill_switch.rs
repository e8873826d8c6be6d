//! Everything that pauses jobs: `legate pause`, `paused` in `agent.toml`, and a broken file (LEGATE-SEC-005).

use legate_policy::Paused;
use legate_protocol::Code;
use legate_state::Pause;
use parking_lot::Mutex;

use crate::refusal::Refusal;

/// What the config directory says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PausedByFiles {
    /// `paused` in `agent.toml`.
    pub setting: Paused,
    /// `agent.toml` or the allowlist does not load, so a restriction in it may have been missed.
    pub is_broken: bool,
}

/// Says whether a job may go on.
pub struct KillSwitch {
    command: Pause,
    seen: Mutex<Seen>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Seen {
    files: PausedByFiles,
    /// Reads go by this, so that they cost no look at the state directory.
    command: Paused,
}

impl KillSwitch {
    pub(crate) fn new(command: Pause, setting: Paused) -> Self {
        let seen = Seen { files: PausedByFiles { setting, is_broken: false }, command: command.get() };
        Self { command, seen: seen.into() }
    }

    /// What is stopped now.
    pub fn paused(&self) -> Paused {
        let PausedByFiles { setting, is_broken } = self.by_files();
        self.command.get().max(setting).max(if is_broken { Paused::Writes } else { Paused::Nothing })
    }

    /// What the config directory said at the last reload.
    pub fn by_files(&self) -> PausedByFiles {
        self.seen.lock().files
    }

    /// Takes up a reload.
    pub fn update(&self, files: PausedByFiles) {
        *self.seen.lock() = Seen { files, command: self.command.get() };
    }

    /// Any job passes this, at its start and just before it leaves.
    pub(crate) fn check_job(&self) -> Result<(), Refusal> {
        let Seen { files, command } = *self.seen.lock();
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
