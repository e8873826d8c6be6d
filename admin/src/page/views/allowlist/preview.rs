//! What a change would do: its diff, its warnings, and the recent calls whose verdict it changes.

use std::io::ErrorKind;
use std::ops::ControlFlow;

use anyhow::Context;
use legate_authoring::AllowlistEdit;
use legate_policy::Rules;
use serde_json::{Value, json};

use crate::new_rule::warnings_about;
use crate::page::request::PageRequest;
use crate::page::views::content_digest;
use crate::replay::{Entry, Report};

/// The preview replays only this many audit lines. `legate allowlist replay` reads the whole log.
const RECENT_LINES: usize = 10_000;
const MAX_WARNINGS: usize = 12;
const MAX_GROUPS: usize = 50;

pub(super) fn preview(
    edit: &AllowlistEdit,
    current: &Rules,
    rule: Option<&str>,
    request: &PageRequest,
) -> anyhow::Result<Value> {
    let candidate = edit.validate().context("the file would not load after this change")?;
    let warnings = rule.into_iter().flat_map(|rule| warnings_about(rule, &candidate)).take(MAX_WARNINGS);
    let (mut report, mut lines, mut calls) = (Report::default(), 0, 0);
    let read = legate_state::read_audit_backwards(&request.directories().state_dir, None, |_, line| {
        if let Entry::Call(mut call) = Entry::read(line) {
            // The comparison is with the current rules, so that the effects of earlier edits are not blamed
            // on this edit.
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
        "seal": content_digest(edit.text()), "diff": edit.diff().lines().collect::<Vec<_>>(), "warnings": warnings.collect::<Vec<_>>(),
        "replayed": calls, "changed": report.changed, "unread": unread,
        "groups": report.groups().take(MAX_GROUPS).collect::<Vec<_>>(), "more": report.groups.len().saturating_sub(MAX_GROUPS),
    }))
}
