//! What the process gives up, so that a bug in it can do less (LEGATE-SEC-017).

mod config_check;

use std::fmt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, path_beneath_rules,
};
use legate_policy::ConfigDir;
use legate_state::StateDir;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use serde::{Deserialize, Serialize};

pub(crate) use self::config_check::{check_config_is_outside, writable_folders};

/// The first that covers truncating. Later ones add nothing about writing files.
const LANDLOCK_ABI: ABI = ABI::V3;

/// What is in force.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sandbox {
    landlock: Landlock,
    /// Under Landlock, the only folders that can be written.
    writable: Vec<String>,
    dumpable: bool,
    /// A system-call filter, which comes from systemd or the container's runtime.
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

/// No core dump holds a secret, and no other process of this user can read one out of this one.
pub(crate) fn hide_memory() {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
}

impl Sandbox {
    /// From here on, this thread and those that it starts can run no program, and can write only in
    /// the state directory and the writable file stores.
    pub(crate) fn enter(directory: &ConfigDir, state_dir: &Path) -> anyhow::Result<Self> {
        // With every file's faults, as any other failure to start shows them.
        let config = directory.agent().or_else(|_| directory.load().map(|(config, _)| config))?;
        let writable = writable_folders(directory, &config, StateDir::create(state_dir)?.path());
        check_config_is_outside(directory, &writable)?;
        Ok(Self::of_process(confine(&writable)?, &writable))
    }

    /// Of an agent that shares its process with something else.
    pub(crate) fn none() -> Self {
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

impl fmt::Display for Sandbox {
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
