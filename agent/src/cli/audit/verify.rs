//! `legate audit verify`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use legate_state::{InstanceLines, Proved};
use serde_json::json;

use crate::cli::{Directories, REFUSED, output};

pub(super) fn state_directory(
    held: Option<&str>,
    as_json: bool,
    directories: &Directories,
) -> io::Result<ExitCode> {
    let found = legate_state::verify_audit(&directories.state_dir, held)?;
    let lacks_head = held.is_some() && found.head_found_at.is_none();
    let is_whole = found.is_intact(held);
    if as_json {
        let mut report = json!(found);
        report["ok"] = is_whole.into();
        output::json(&report);
    } else {
        found.torn.iter().for_each(|place| {
            output::note(
                "warning",
                format!("{place}: not a whole line, which can happen after a crash; the chain skips it"),
            )
        });
        found.breaks.iter().for_each(|place| {
            output::note(
                "error",
                format!("{place}: this line, or one just before it, was edited, added, removed or moved"),
            )
        });
        if lacks_head {
            output::note(
                "error",
                "no line has that head: the audit log was cut short or rewritten, or that line was for a read and was deleted by rotation",
            );
        }
        found
            .head_found_at
            .iter()
            .filter(|_| is_whole)
            .for_each(|place| output::line(format!("proved up to {place}")));
        output::line(format!("lines: {}, head: {}", found.lines, found.head.unwrap_or_default()));
        found.evidence_head.iter().for_each(|head| output::line(format!("evidence head: {head}")));
    }
    Ok(if is_whole { ExitCode::SUCCESS } else { REFUSED.into() })
}

pub(super) fn files(files: &[PathBuf], held: Option<&str>, as_json: bool) -> io::Result<ExitCode> {
    let found = legate_state::verify_merged(files, held)?;
    let lacks_head = held.is_some() && found.proved.is_none();
    let unproved = found.proved.as_ref().map_or(0, |proved| proved.earlier_unproved);
    let is_whole = found.breaks.is_empty() && !lacks_head && unproved == 0;
    if as_json {
        let mut report = json!(found);
        report["ok"] = is_whole.into();
        output::json(&report);
        return Ok(if is_whole { ExitCode::SUCCESS } else { REFUSED.into() });
    }
    for place in &found.breaks {
        output::note(
            "error",
            format!(
                "{place}: the line that its instance wrote before this one is missing or edited, or this line was added"
            ),
        );
    }
    if 2 * found.breaks.len() as u64 >= found.lines.min(200) && !found.breaks.is_empty() {
        output::note(
            "hint",
            "a SIEM that reorders keys or adds fields changes every hash; export the raw events",
        );
    } else if found.evidence_is_whole && !found.breaks.is_empty() {
        output::note(
            "hint",
            "the chain of evidence is whole. A copy lacks other lines if the agent deleted them before it could copy them",
        );
    }
    if unproved > 0 {
        output::note(
            "error",
            format!(
                "{unproved} lines have an earlier time than that head, but do not lead to it; they were added, or the clock was set back, or another replica wrote them before its first start"
            ),
        );
    }
    if lacks_head {
        output::note(
            "error",
            "no line has that head: the lines were cut short or rewritten, or the export does not reach that time",
        );
    }
    for InstanceLines { agent, instance, lines, from, until, starts_mid_chain, head } in &found.instances {
        let [agent, instance, head] = [agent, instance, head].map(|text| text.as_deref().unwrap_or("-"));
        let start = if *starts_mid_chain { " (earlier lines are not in the input)" } else { "" };
        output::line(format!(
            "{agent} {instance}: {lines} lines from {from:.0}{start} to {until:.0}, head: {head}"
        ));
    }
    if let Some(Proved { lines, from, until, .. }) = found.proved {
        let others = found.lines - lines;
        output::line(format!(
            "that head proves {lines} lines, from {from:.0} to {until:.0}, and none of the other {others}"
        ));
    }
    output::line(format!("lines: {}, other text skipped: {}", found.lines, found.skipped));
    Ok(if is_whole { ExitCode::SUCCESS } else { REFUSED.into() })
}
