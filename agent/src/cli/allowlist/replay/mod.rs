//! `legate allowlist replay`.

mod call;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use legate_policy::Rules;
use serde::Serialize;
use serde_json::json;

use self::call::{Call, Entry};
use crate::cli::{Directories, REFUSED, output};

/// These bound the memory, however long the record is.
const MAX_GROUPS: usize = 1000;
const EXAMPLE_PATHS: usize = 3;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The allowlist to try
    candidate: PathBuf,
    /// Print the counts and the changes as JSON
    #[arg(long)]
    json: bool,
}

/// What the calls of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Change {
    was: &'static str,
    /// `unknown` where it depends on an address that was never recorded.
    now: &'static str,
    origin: String,
    method: &'static str,
    address: Option<IpAddr>,
    was_rule: Option<String>,
    rule: Option<String>,
    reason: String,
}

#[derive(Default, Serialize)]
struct Calls {
    calls: u64,
    paths: Vec<String>,
}

#[derive(Serialize)]
struct Group<'a> {
    #[serde(flatten)]
    change: &'a Change,
    #[serde(flatten)]
    calls: &'a Calls,
}

#[derive(Default)]
struct Report {
    groups: BTreeMap<Change, Calls>,
    replayed: u64,
    changed: u64,
    /// Changed calls that came after the last group was taken.
    unlisted: u64,
    unreadable: u64,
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
    fn replay(&mut self, call: &Call, candidate: &Rules) {
        self.replayed += 1;
        let judged = call.judge(candidate);
        let lacks_address = call.lacks_address(candidate, &judged);
        if judged.allowed == call.was_allowed && !lacks_address {
            return;
        }
        self.changed += 1;
        let word = |allowed| if allowed { "allow" } else { "deny" };
        let (now, reason) = match (lacks_address, judged.allowed) {
            (false, allowed) => (word(allowed), judged.reason),
            (true, true) => {
                ("allow", format!("{} if its address, which was never recorded, is public", judged.reason))
            }
            (true, false) => ("unknown", "it depends on the address, which was never recorded".into()),
        };
        let change = Change {
            was: word(call.was_allowed),
            now: if lacks_address && call.was_allowed { "unknown" } else { now },
            origin: call.origin.to_string(),
            method: call.method.as_str(),
            address: call.address,
            was_rule: call.rule.clone(),
            rule: judged.rule,
            reason,
        };
        if self.groups.len() == MAX_GROUPS && !self.groups.contains_key(&change) {
            self.unlisted += 1;
            return;
        }
        let group = self.groups.entry(change).or_default();
        group.calls += 1;
        if group.paths.len() < EXAMPLE_PATHS && !group.paths.iter().any(|path| path == call.path.as_str()) {
            group.paths.push(call.path.to_string());
        }
    }

    fn print(&self, as_json: bool) {
        let Self { replayed, changed, unlisted, unreadable, .. } = self;
        let groups = self.groups.iter().map(|(change, calls)| Group { change, calls });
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
