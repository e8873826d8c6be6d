//! Restricts the agent's own process, to limit what a bug in the agent can do (LEGATE-SEC-017).

mod config_check;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, path_beneath_rules,
};
use legate_policy::ConfigDir;
use legate_state::StateDir;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use serde::{Deserialize, Serialize};

pub use self::config_check::{check_config_is_outside, writable_folders};

/// V3 is the first ABI that covers truncation. Later ABIs add nothing about writing files.
const LANDLOCK_ABI: ABI = ABI::V3;

/// Proof that this process is confined. [`run`](crate::run()) needs it, and only [`Sandbox::enter`] makes it.
pub struct Sandbox(SandboxStatus);

/// The restrictions that apply to the agent's process.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxStatus {
    landlock: Landlock,
    /// The only folders that can be written under Landlock.
    writable: Vec<String>,
    dumpable: bool,
    /// Whether there is a system-call filter. systemd or the container runtime installs the filter.
    seccomp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Landlock {
    Enforced,
    /// The kernel is older than 6.2, and cannot stop a file being truncated.
    Partial,
    Unavailable,
}

/// Turns off core dumps, and stops other processes of the same user from reading this process's memory.
pub fn hide_memory() {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
}

impl Sandbox {
    /// Confines the process with Landlock, where the kernel supports it.
    ///
    /// Afterwards the process cannot run a program. It can write only in the state directory and in the
    /// writable file stores.
    ///
    /// # Errors
    ///
    /// Fails if the process already has another thread, because Landlock confines only the calling thread and
    /// the threads that start later. So call this before you build the Tokio runtime.
    ///
    /// Also fails if `agent.toml` is broken, or if the config is inside a folder that the agent may write.
    pub fn enter(directory: &ConfigDir, state_dir: &Path) -> anyhow::Result<Self> {
        ensure_single_thread()?;
        // If agent.toml is broken, the error lists the problems of every file, as other start-up errors do.
        let config = directory.agent().or_else(|_| directory.load().map(|(config, _)| config))?;
        let writable = writable_folders(directory, &config, StateDir::create(state_dir)?.path());
        check_config_is_outside(directory, &writable)?;
        Ok(Self(SandboxStatus::of_process(confine(&writable)?, &writable)))
    }

    pub(crate) fn into_status(self) -> SandboxStatus {
        self.0
    }
}

/// Without Landlock, as under an emulator, other threads do no harm: the status then claims no confinement.
/// The check also passes where `/proc` cannot be read, because the threads cannot be counted there.
fn ensure_single_thread() -> anyhow::Result<()> {
    let threads = std::fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    ensure!(
        threads <= 1 || !kernel_has_landlock(),
        "cannot enter the sandbox: this process already has {threads} threads, and Landlock would confine only one of them; check for a preloaded library that starts threads"
    );
    Ok(())
}

fn kernel_has_landlock() -> bool {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    required.handle_access(AccessFs::Execute).and_then(Ruleset::create).is_ok()
}

impl SandboxStatus {
    /// The status of an agent that shares its process with other code, and so has no sandbox.
    pub(crate) fn unconfined() -> Self {
        Self::of_process(Landlock::Unavailable, &[])
    }

    pub(crate) fn writable(&self) -> Vec<PathBuf> {
        self.writable.iter().map(PathBuf::from).collect()
    }

    fn of_process(landlock: Landlock, writable: &[PathBuf]) -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        Self {
            landlock,
            writable: writable.iter().map(|folder| folder.display().to_string()).collect(),
            dumpable: rustix::process::dumpable_behavior() != Ok(DumpableBehavior::NotDumpable),
            seccomp: status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])),
        }
    }
}

fn confine(writable: &[PathBuf]) -> Result<Landlock, RulesetError> {
    let writing = AccessFs::from_write(LANDLOCK_ABI);
    let granted =
        writing & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::MakeFifo | AccessFs::MakeSym);
    let ruleset = Ruleset::default().handle_access(writing | AccessFs::Execute)?.create()?;
    Ok(match ruleset.add_rules(path_beneath_rules(writable, granted))?.restrict_self()?.ruleset {
        RulesetStatus::FullyEnforced => Landlock::Enforced,
        RulesetStatus::PartiallyEnforced => Landlock::Partial,
        RulesetStatus::NotEnforced => Landlock::Unavailable,
    })
}

impl fmt::Display for SandboxStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folders = self.writable.join(", ");
        match self.landlock {
            Landlock::Enforced => write!(f, "Landlock (no programs; writes only in {folders})")?,
            Landlock::Partial => {
                write!(f, "Landlock (no programs; writes only in {folders}, but can truncate)")?
            }
            Landlock::Unavailable => f.write_str("no Landlock here")?,
        }
        let dumpable = if self.dumpable { "dumpable" } else { "not dumpable" };
        write!(f, ", {dumpable}, {} system-call filter", if self.seccomp { "a" } else { "no" })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::ErrorKind::PermissionDenied;

    use super::*;

    #[test]
    fn a_process_with_another_thread_cannot_enter_the_sandbox() {
        let root = tempfile::tempdir().unwrap();
        let state = root.path().join("state");
        // The test's own thread is alive while the new thread tries to enter.
        let enter = || Sandbox::enter(&ConfigDir::new(root.path()), &state).err().unwrap().to_string();
        let error = std::thread::scope(|scope| scope.spawn(enter).join().unwrap());
        // Without Landlock it gets as far as the missing agent.toml.
        let is_refused = error.starts_with("cannot enter the sandbox: this process already has");
        assert_eq!(is_refused, kernel_has_landlock(), "{error}");
        assert!(!state.exists());
    }

    #[test]
    fn a_confined_thread_runs_no_program_and_writes_only_where_it_may() {
        let root = tempfile::tempdir().unwrap();
        let (state, policy) = (root.path().join("state"), root.path().join("allowlist.toml"));
        fs::create_dir(&state).unwrap();
        fs::write(&policy, "ours").unwrap();
        let confined = move || {
            let is_confined = confine(std::slice::from_ref(&state)).unwrap() != Landlock::Unavailable;
            legate_files::save(&state.join("pins.json"), b"{}", 0o600).unwrap();
            assert_eq!(fs::read(&policy).unwrap(), b"ours");
            let attempts = [
                std::process::Command::new("/bin/true").status().map(drop),
                fs::write(&policy, "theirs"),
                std::os::unix::fs::symlink(&policy, state.join("link")),
                fs::remove_file(&policy),
            ];
            let expected = is_confined.then_some(PermissionDenied);
            assert_eq!(attempts.map(|attempt| attempt.err().map(|error| error.kind())), [expected; 4]);
        };
        std::thread::spawn(confined).join().unwrap();
    }
}
