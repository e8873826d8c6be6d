//! The restrictions that can still be read from a broken file (LEGATE-SEC-015).
//!
//! An admin who stops something in a hurry may leave a typo elsewhere in the file. Only what restricts is
//! taken from it, so a misreading can never allow more.

use std::collections::HashSet;

use legate_allowlist::{DenyRule, RuleSpec};
use legate_protocol::PublicKey;

use crate::allowlist_file::RuleEntry;
use crate::outline::rule_digest;
use crate::reading::{At, Source};
use crate::{Paused, Rules};

/// What a broken `agent.toml` still says.
#[derive(Debug, Default)]
pub struct AgentRestrictions {
    /// The strictest `paused` on any line, even below a section's heading.
    pub paused: Paused,
    /// The control plane's keys, if their list can be read.
    pub keys: Option<Vec<PublicKey>>,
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

/// `in_force` with the deny rules that a broken allowlist adds to it, if there are any.
pub(crate) fn with_readable_denials(in_force: &Rules, source: &Source) -> Option<Rules> {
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
        // Text that is not TOML may also follow a whole rule, as the marker of a merge conflict does.
        let section = match section.table().err().and_then(|problem| problem.line) {
            Some(line) => {
                source.fragment(&section.text().split_inclusive('\n').take(line - 1).collect::<String>())
            }
            None => section,
        };
        let entries = section.parse_each::<At<RuleEntry>>("deny");
        entries.into_iter().map(move |At { line, value }| value.into_spec(lines_before + line))
    };
    sections(source.text()).filter(|(_, section)| section.contains("deny")).flat_map(of_section).collect()
}

/// Splits before each line that starts with a bracket. Returns each part, after the number of lines before it.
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
