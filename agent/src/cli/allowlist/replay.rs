//! `legate allowlist replay`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use legate_admin::replay::{Change, Group, MAX_GROUPS, Report};
use legate_policy::Rules;
use serde_json::json;

use crate::cli::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The allowlist file to test
    candidate: PathBuf,
    /// Print the counts and the changes as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let candidate = Rules::read(&arguments.candidate)?;
    let report = Report::of_audit_log(&candidate, directories).with_context(|| {
        let folder = directories.state_dir.display();
        format!(
            "the audit log in {folder} cannot be read; check --state-dir, and run this as the agent's user"
        )
    })?;
    print(&report, arguments.json);
    Ok(if report.changed == 0 { ExitCode::SUCCESS } else { REFUSED.into() })
}

fn print(report: &Report, as_json: bool) {
    let Report { replayed, changed, unlisted, unreadable, .. } = report;
    let groups = report.groups();
    if as_json {
        return output::json(&json!({
            "replayed": replayed, "changed": changed, "unlisted": unlisted, "unreadable": unreadable,
            "changes": groups.collect::<Vec<_>>(),
        }));
    }
    for Group { change: Change { was, now, origin, method, address, reason, .. }, calls } in groups {
        let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
        output::line(format!("{was} -> {now}: {method} {origin}{at} (calls: {})", calls.calls));
        output::line(format!("    such as {}", calls.paths.join(", ")));
        output::line(format!("    {reason}"));
    }
    if *unlisted > 0 {
        output::line(format!("and {unlisted} more calls, beyond the first {MAX_GROUPS} groups"));
    }
    if *unreadable > 0 {
        output::note("warning", format!("audit lines that cannot be read: {unreadable}"));
    }
    output::line(format!("{changed} of {replayed} recorded calls would change"));
}
