//! What a change of the allowlist would do: its preview, its warnings, and the recent calls whose verdict it changes.

use std::io::ErrorKind;
use std::ops::ControlFlow;

use legate_policy::Rules;
use serde_json::{Value, json};

use crate::new_rule::warnings_about;
use crate::page::request::PageRequest;
use crate::page::views::preview::preview;
use crate::policy_edit::PolicyEdit;
use crate::replay::{Entry, Report};

/// The preview replays only this many audit lines. `legate allowlist replay` reads the whole log.
const RECENT_LINES: usize = 10_000;
const MAX_WARNINGS: usize = 12;
const MAX_GROUPS: usize = 50;

/// `current` are the rules before the edit. Warnings are given about the `rule` of that name.
pub(super) fn preview_with_replay(
    edit: &PolicyEdit<'_>,
    current: &Rules,
    rule: Option<&str>,
    request: &PageRequest,
) -> anyhow::Result<Value> {
    let candidate = edit.allowlist.as_ref().map_or(current, |(_, rules)| rules);
    let warnings = rule.into_iter().flat_map(|rule| warnings_about(rule, candidate)).take(MAX_WARNINGS);
    let (mut report, mut lines, mut calls) = (Report::default(), 0, 0);
    let read = legate_state::read_audit_backwards(&request.directories().state_dir, None, |_, line| {
        if let Entry::Call(mut call) = Entry::read(line) {
            // The comparison is with the current rules, so that the effects of earlier edits are not blamed
            // on this edit.
            let (now, then) = (call.judge(current), call.judge(candidate));
            if (now.allowed, now.needs_address) != (then.allowed, then.needs_address) {
                call.was_allowed = now.allowed;
                report.replay(&call, candidate);
            }
            calls += 1;
        }
        lines += 1;
        if lines < RECENT_LINES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let unread =
        read.err().filter(|error| error.kind() != ErrorKind::NotFound).map(|error| error.to_string());
    let mut preview = preview(edit, request)?;
    preview["replay"] = json!({
        "warnings": warnings.collect::<Vec<_>>(), "replayed": calls, "changed": report.changed, "unread": unread,
        "groups": report.groups().take(MAX_GROUPS).collect::<Vec<_>>(), "more": report.groups.len().saturating_sub(MAX_GROUPS),
    });
    Ok(preview)
}
