//! Reads the restrictions that are still readable in a broken file (LEGATE-SEC-015).
//!
//! An admin who stops something in a hurry may leave a typo elsewhere in the file. Only restrictions are
//! taken from such a file, so a misreading can never allow more.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use legate_allowlist::{DenyRule, RuleSpec};
use legate_protocol::PublicKey;

use crate::allowlist_file::RuleEntry;
use crate::digests::rule_digest;
use crate::toml_reader::{Source, WithLine, read_bounded};
use crate::{Paused, Rules};

/// The restrictions that are still readable in a broken `agent.toml`.
#[derive(Debug, Default)]
pub struct AgentRestrictions {
    /// The strictest `paused` on any line, even on a line inside a table.
    pub paused: Paused,
    /// The control plane's keys, if their list can be read.
    pub keys: Option<Vec<PublicKey>>,
}

/// Reads a file that does not load.
///
/// Invalid bytes, NUL bytes and stray carriage returns each break a file. None of them may hide a restriction.
pub(crate) fn read(file: &Path, base: &Path) -> io::Result<Source> {
    let text = legate_files::decode_lossy(&read_bounded(file)?);
    Ok(Source::new(file, base, text.replace('\0', "").replace("\r\n", "\n").replace('\r', "\n")))
}

pub(crate) fn agent_restrictions(source: &Source) -> AgentRestrictions {
    let paused_on = |line: &str| Paused::from_json(source.fragment(line).json().ok()?.get("paused")?);
    let keys_in = |section: &str| {
        let file = source.fragment(section).json().ok()?;
        let keys = file.get("control_plane")?.get("keys")?;
        let list = keys.as_array().map_or(std::slice::from_ref(keys), Vec::as_slice);
        list.iter().map(|key| key.as_str()?.trim().parse().ok()).collect()
    };
    AgentRestrictions {
        paused: source.text().lines().filter_map(paused_on).max().unwrap_or_default(),
        keys: sections(source.text()).find_map(|(_, section)| keys_in(section)),
    }
}

/// Returns `in_force` plus the new deny rules of a broken allowlist, or `None` if there are no new deny
/// rules.
pub(crate) fn with_readable_deny_rules(in_force: &Rules, source: &Source) -> Option<Rules> {
    let mut known: HashSet<_> = in_force.allowlist.specs().1.iter().map(rule_digest).collect();
    let added: Vec<_> = deny_specs(source)
        .into_iter()
        .filter(|spec| known.insert(rule_digest(spec)))
        .filter_map(|spec| DenyRule::new(spec).ok())
        .collect();
    (!added.is_empty()).then(|| Rules {
        allowlist: in_force.allowlist.with_denials(added),
        devices: in_force.devices.clone(),
    })
}

/// Each section is parsed by itself, so that a missing quote or bracket spoils only its own rule.
fn deny_specs(source: &Source) -> Vec<RuleSpec> {
    let of_section = |(lines_before, section): (usize, &str)| {
        let section = source.fragment(section);
        // Invalid text, such as a merge conflict marker, may follow a complete rule. That rule still counts.
        let section = match section.table().err().and_then(|problem| problem.line) {
            Some(line) => {
                source.fragment(&section.text().split_inclusive('\n').take(line - 1).collect::<String>())
            }
            None => section,
        };
        let entries = section.parse_each::<WithLine<RuleEntry>>("deny");
        entries.into_iter().map(move |WithLine { line, value }| value.into_spec(lines_before + line))
    };
    sections(source.text()).filter(|(_, section)| section.contains("deny")).flat_map(of_section).collect()
}

/// Splits the text before each table header. Returns each part with the number of lines that precede it.
fn sections(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut starts, mut offset) = (vec![(0, 0)], 0);
    for (lines_before, line) in text.split_inclusive('\n').enumerate() {
        let name =
            line.trim_start().strip_prefix('[').map(|rest| rest.trim_start_matches(['[', ' ', '"', '\'']));
        starts.extend(
            name.filter(|name| name.starts_with(char::is_alphabetic)).map(|_| (lines_before, offset)),
        );
        offset += line.len();
    }
    let ends: Vec<_> = starts.iter().skip(1).map(|&(_, start)| start).chain([text.len()]).collect();
    starts.into_iter().zip(ends).map(|((lines_before, start), end)| (lines_before, &text[start..end]))
}
