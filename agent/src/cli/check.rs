//! `legate check`.

use std::path::PathBuf;
use std::process::ExitCode;

use legate_admin::check::{self, Counts, Report};
use legate_policy::Problem;
use serde_json::json;

use super::{BAD_INPUT, Directories, output};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A folder, a Helm values file, or one .toml file. If you give a path, the command checks only the
    /// allowlist, connections and hooks that it finds there. No agent.toml or CA file is needed
    path: Option<PathBuf>,
    /// Print {"ok", "errors", "warnings"} as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments, directories: &Directories) -> ExitCode {
    let Report { errors, warnings, counts } =
        arguments.path.as_deref().map_or_else(|| check::run(directories), check::policy_only);
    if arguments.json {
        output::json(
            &json!({ "ok": errors.is_empty(), "errors": to_json(&errors), "warnings": to_json(&warnings) }),
        );
    } else {
        errors.iter().for_each(|error| output::note("error", error));
        warnings.iter().for_each(|warning| output::note("warning", warning));
        if let Some(Counts { allow_rules, deny_rules, connections, stores }) = counts {
            let stores = stores.map(|stores| format!(", stores: {stores}")).unwrap_or_default();
            output::line(format!(
                "ok (allow rules: {allow_rules}, deny rules: {deny_rules}, connections: {connections}{stores})"
            ));
        }
    }
    if errors.is_empty() { ExitCode::SUCCESS } else { BAD_INPUT.into() }
}

fn to_json(problems: &[Problem]) -> Vec<serde_json::Value> {
    let each = |problem: &Problem| json!({ "file": problem.file.to_string_lossy(), "line": problem.line, "message": problem.message });
    problems.iter().map(each).collect()
}
