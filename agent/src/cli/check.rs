//! `legate check`.

use std::process::ExitCode;

use legate_policy::Problem;
use legate_state::Identity;
use serde_json::json;

use super::{BAD_INPUT, Directories, output};
use crate::sandbox;
use crate::setup::Setup;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print {"ok", "errors", "warnings"} as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let loaded = Setup::load(&directories.config(), &directories.caller()).and_then(|setup| {
        let writable =
            sandbox::writable_folders(&directories.config(), &setup.config, &directories.state_dir);
        sandbox::check_config_is_outside(&directories.config(), &writable)?;
        Ok(setup)
    });
    let (errors, warnings) = match &loaded {
        Ok(setup) => (Vec::new(), warnings(setup, directories)),
        Err(problems) => (problems.0.clone(), Vec::new()),
    };
    if arguments.json {
        output::json(
            &json!({ "ok": errors.is_empty(), "errors": to_json(&errors), "warnings": to_json(&warnings) }),
        );
    } else {
        errors.iter().for_each(|error| output::note("error", error));
        warnings.iter().for_each(|warning| output::note("warning", warning));
        if let Ok(Setup { policy, config, .. }) = &loaded {
            let ((allow, deny), connections) =
                (policy.allowlist().rule_counts(), policy.connections().count());
            output::line(format!(
                "ok (allow rules: {allow}, deny rules: {deny}, connections: {connections}, stores: {})",
                config.stores.len()
            ));
        }
    }
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { BAD_INPUT.into() })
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
    warnings.extend(legate_authoring::warnings(&setup.policy, directory, setup.dialer.proxy().is_some()));
    warnings
}

/// Login files are read at each use, and are rightly absent where the config is only reviewed.
fn missing_login_files(setup: &Setup) -> Vec<Problem> {
    let missing = setup.config.login_files().into_iter().filter(|file| !file.is_file());
    let message = "agent.toml names this file, but it is not there; the agent cannot log in until it is";
    missing.map(|file| Problem { file: file.to_owned(), line: None, message: message.into() }).collect()
}

fn to_json(problems: &[Problem]) -> Vec<serde_json::Value> {
    let each = |problem: &Problem| json!({ "file": problem.file.to_string_lossy(), "line": problem.line, "message": problem.message });
    problems.iter().map(each).collect()
}
