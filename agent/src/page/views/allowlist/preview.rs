//! What a change would do: its diff, its warnings, and the recent calls whose verdict it changes.

use std::io::ErrorKind;
use std::ops::ControlFlow;

use anyhow::Context;
use legate_authoring::AllowlistEdit;
use legate_policy::Rules;
use serde_json::{Value, json};

use crate::manage::narrowest::warnings_about;
use crate::manage::replay::{Entry, Report};
use crate::page::views::seal;
use crate::page::visit::Visit;

/// `legate allowlist replay` takes the whole record.
const RECENT_LINES: usize = 10_000;
const MOST_WARNINGS: usize = 12;
const MOST_GROUPS: usize = 50;

pub(super) fn preview(
    edit: &AllowlistEdit,
    current: &Rules,
    rule: Option<&str>,
    visit: &Visit,
) -> anyhow::Result<Value> {
    let candidate = edit.validate().context("the file would not load after this change")?;
    let warnings = rule.into_iter().flat_map(|rule| warnings_about(rule, &candidate)).take(MOST_WARNINGS);
    let (mut report, mut lines, mut calls) = (Report::default(), 0, 0);
    let read = legate_state::rewind_audit(&visit.directories().state_dir, None, |_, line| {
        if let Entry::Call(mut call) = Entry::read(line) {
            // Against today's rules, so that what earlier edits changed is not laid to this one.
            let (now, then) = (call.judge(current), call.judge(&candidate));
            if (now.allowed, now.needs_address) != (then.allowed, then.needs_address) {
                call.was_allowed = now.allowed;
                report.replay(&call, &candidate);
            }
            calls += 1;
        }
        lines += 1;
        if lines < RECENT_LINES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let unread =
        read.err().filter(|error| error.kind() != ErrorKind::NotFound).map(|error| error.to_string());
    Ok(json!({
        "seal": seal(edit.text()), "diff": edit.diff().lines().collect::<Vec<_>>(), "warnings": warnings.collect::<Vec<_>>(),
        "replayed": calls, "changed": report.changed, "unread": unread,
        "groups": report.groups().take(MOST_GROUPS).collect::<Vec<_>>(), "more": report.groups.len().saturating_sub(MOST_GROUPS),
    }))
}
