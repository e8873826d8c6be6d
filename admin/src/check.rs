//! Offline validation of every config file, for `legate check`.

use std::path::Path;

use legate_authoring::PolicyFiles;
use legate_daemon::{Setup, check_config_is_outside, read_label_key, writable_folders};
use legate_policy::{Policy, Problem};
use legate_state::Identity;

use crate::Directories;

/// The result of [`run`].
pub struct Report {
    /// The problems that would stop the agent from starting.
    pub errors: Vec<Problem>,
    /// Likely mistakes in a config that loads.
    pub warnings: Vec<Problem>,
    /// What the config contains. This is `None` if there are errors.
    pub counts: Option<Counts>,
}

/// How many entries of each kind a valid config has.
pub struct Counts {
    /// The number of `[[allow]]` rules.
    pub allow_rules: usize,
    /// The number of `[[deny]]` rules.
    pub deny_rules: usize,
    /// The number of approved connections.
    pub connections: usize,
    /// The number of secret stores. This is `None` if `agent.toml` was not checked.
    pub stores: Option<usize>,
}

impl Counts {
    fn of(policy: &Policy, stores: Option<usize>) -> Self {
        let (allow_rules, deny_rules) = policy.allowlist().rule_counts();
        Self { allow_rules, deny_rules, connections: policy.connections().count(), stores }
    }
}

/// Validates only the allowlist, connections and hooks at `path`, which may be Helm values or loose files.
pub fn policy_only(path: &Path) -> Report {
    match PolicyFiles::read(path) {
        Ok(files) => {
            let left_out = files.left_out().into_iter().map(|message| Problem {
                file: path.into(),
                line: None,
                message,
            });
            let warnings = left_out.chain(files.warnings()).collect();
            Report { errors: Vec::new(), warnings, counts: Some(Counts::of(&files.policy, None)) }
        }
        Err(problems) => Report { errors: problems.0, warnings: Vec::new(), counts: None },
    }
}

/// Loads and validates every file. It makes no network request.
pub fn run(directories: &Directories) -> Report {
    let (folder, agent_file) = (&directories.config_dir, directories.config().agent_file());
    // A repository may hold only the policy. If that is missing too, the error should be about agent.toml.
    if agent_file.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        let mut report = policy_only(folder);
        if report.errors.iter().all(|error| error.file != *folder) {
            let message = "no such file, so only the allowlist, the connections and the hooks were checked; an agent cannot start without it";
            report.warnings.insert(0, Problem { file: agent_file, line: None, message: message.into() });
            return report;
        }
    }
    let loaded = Setup::load(&directories.config(), &directories.caller()).and_then(|setup| {
        let writable = writable_folders(&directories.config(), &setup.config, &directories.state_dir);
        check_config_is_outside(&directories.config(), &writable)?;
        Ok(setup)
    });
    let (errors, warnings) = match &loaded {
        Ok(setup) => (Vec::new(), warnings(setup, directories)),
        Err(problems) => (problems.0.clone(), Vec::new()),
    };
    let counts = loaded.ok().map(|setup| Counts::of(&setup.policy, Some(setup.config.stores.len())));
    Report { errors, warnings, counts }
}

fn warnings(setup: &Setup, directories: &Directories) -> Vec<Problem> {
    let (directory, mut warnings) = (&directories.config(), missing_login_files(setup));
    if setup.config.control_plane.token_file.is_none()
        && matches!(Identity::read(&directories.state_dir), Ok(None))
    {
        let message =
            "there is no `token_file`, and no identity in the state directory; run `legate enroll`".into();
        warnings.push(Problem { file: directory.agent_file(), line: None, message });
    }
    let label_key = setup.config.label_key_file.as_deref().filter(|file| file.is_file());
    let unusable = label_key.and_then(|file| read_label_key(file).err());
    let messages = unusable.into_iter().chain(setup.config.link_ca_warning().map(String::from));
    warnings.extend(messages.map(|message| Problem { file: directory.agent_file(), line: None, message }));
    warnings.extend(legate_authoring::warnings(&setup.policy, directory, setup.dialer.proxy().is_some()));
    warnings
}

/// A missing login file is only a warning. Login files are read at each use, and a machine that only reviews
/// the config should not have them.
fn missing_login_files(setup: &Setup) -> Vec<Problem> {
    let missing = setup.config.login_files().into_iter().filter(|file| !file.is_file());
    let message = "agent.toml names this file, but it does not exist; the agent needs it to run";
    missing.map(|file| Problem { file: file.to_owned(), line: None, message: message.into() }).collect()
}
