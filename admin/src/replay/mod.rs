//! Finds the calls in the audit log that another allowlist would judge differently.

mod call;

use std::collections::BTreeMap;
use std::net::IpAddr;

use legate_policy::Rules;
use serde::Serialize;

pub(crate) use self::call::{Call, Entry};
use crate::Directories;

/// The most groups that a report holds. This bounds the memory, however long the audit log is.
pub const MAX_GROUPS: usize = 1000;
const EXAMPLE_PATHS: usize = 3;

/// What the calls of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    /// The verdict at the time: `allow` or `deny`.
    pub was: &'static str,
    /// The new verdict. It is `unknown` if it depends on an address that was never recorded.
    pub now: &'static str,
    /// The origin that was called.
    pub origin: String,
    /// The HTTP method, or `TCP`.
    pub method: &'static str,
    /// The address that was recorded.
    pub address: Option<IpAddr>,
    /// The rule that decided at the time.
    pub was_rule: Option<String>,
    /// The rule that would decide now.
    pub rule: Option<String>,
    /// The reason for the new verdict.
    pub reason: String,
}

/// The calls of one group.
#[derive(Default, Serialize)]
pub struct Calls {
    /// The number of calls.
    pub calls: u64,
    /// A few of the paths that were called.
    pub paths: Vec<String>,
}

/// Calls whose verdict changes in the same way.
#[derive(Serialize)]
pub struct Group<'a> {
    /// How the verdict changes.
    #[serde(flatten)]
    pub change: &'a Change,
    /// The calls that are affected.
    #[serde(flatten)]
    pub calls: &'a Calls,
}

/// The result of a replay.
#[derive(Default)]
pub struct Report {
    pub(crate) groups: BTreeMap<Change, Calls>,
    /// The number of calls that were replayed.
    pub replayed: u64,
    /// The number of calls whose verdict would change.
    pub changed: u64,
    /// The number of changed calls that are in no group, because [`MAX_GROUPS`] was reached.
    pub unlisted: u64,
    /// The number of audit lines that could not be replayed.
    pub unreadable: u64,
}

impl Report {
    /// Replays every call in the audit log against the `candidate` allowlist.
    pub fn of_audit_log(candidate: &Rules, directories: &Directories) -> std::io::Result<Self> {
        let mut report = Self::default();
        legate_state::read_audit(&directories.state_dir, |line| match Entry::read(line) {
            Entry::Call(call) => report.replay(&call, candidate),
            Entry::NoVerdict => {}
            Entry::Unreadable => report.unreadable += 1,
        })?;
        Ok(report)
    }

    /// Returns the groups of changed calls.
    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.groups.iter().map(|(change, calls)| Group { change, calls })
    }

    pub(crate) fn replay(&mut self, call: &Call, candidate: &Rules) {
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
            (true, false) => {
                ("unknown", "the verdict depends on the address, which was never recorded".into())
            }
        };
        let change = Change {
            was: word(call.was_allowed),
            now: if lacks_address && call.was_allowed { "unknown" } else { now },
            origin: call.origin.to_string(),
            method: call.method_text(),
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
        let path = call.path.iter().map(ToString::to_string).find(|path| !group.paths.contains(path));
        if group.paths.len() < EXAMPLE_PATHS {
            group.paths.extend(path);
        }
    }
}
