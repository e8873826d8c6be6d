//! `legate allowlist replay`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use legate_policy::Rules;
use serde_json::json;

use crate::cli::{Directories, REFUSED, output};
use crate::manage::replay::{Change, Entry, Group, MAX_GROUPS, Report};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The allowlist to try
    candidate: PathBuf,
    /// Print the counts and the changes as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let candidate = Rules::read(&arguments.candidate)?;
    let mut report = Report::default();
    legate_state::read_audit(&directories.state_dir, |line| match Entry::read(line) {
        Entry::Call(call) => report.replay(&call, &candidate),
        Entry::NoVerdict => {}
        Entry::Unreadable => report.unreadable += 1,
    })
    .with_context(|| {
        let folder = directories.state_dir.display();
        format!(
            "the audit record in {folder} cannot be read; check --state-dir, and run this as the agent's user"
        )
    })?;
    report.print(arguments.json);
    Ok(if report.changed == 0 { ExitCode::SUCCESS } else { REFUSED.into() })
}

impl Report {
    fn print(&self, as_json: bool) {
        let Self { replayed, changed, unlisted, unreadable, .. } = self;
        let groups = self.groups();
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
            output::note("warning", format!("lines of the record that cannot be read: {unreadable}"));
        }
        output::line(format!("{changed} of {replayed} recorded calls would change"));
    }
}
