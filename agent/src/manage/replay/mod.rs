//! The recorded calls that another allowlist would judge differently.

mod call;

use std::collections::BTreeMap;
use std::net::IpAddr;

use legate_policy::Rules;
use serde::Serialize;

pub(crate) use self::call::{Call, Entry};

/// These bound the memory, however long the record is.
pub(crate) const MAX_GROUPS: usize = 1000;
const EXAMPLE_PATHS: usize = 3;

/// What the calls of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Change {
    pub(crate) was: &'static str,
    /// `unknown` where it depends on an address that was never recorded.
    pub(crate) now: &'static str,
    pub(crate) origin: String,
    pub(crate) method: &'static str,
    pub(crate) address: Option<IpAddr>,
    pub(crate) was_rule: Option<String>,
    pub(crate) rule: Option<String>,
    pub(crate) reason: String,
}

#[derive(Default, Serialize)]
pub(crate) struct Calls {
    pub(crate) calls: u64,
    pub(crate) paths: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Group<'a> {
    #[serde(flatten)]
    pub(crate) change: &'a Change,
    #[serde(flatten)]
    pub(crate) calls: &'a Calls,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) groups: BTreeMap<Change, Calls>,
    pub(crate) replayed: u64,
    pub(crate) changed: u64,
    /// Changed calls that came after the last group was taken.
    pub(crate) unlisted: u64,
    pub(crate) unreadable: u64,
}

impl Report {
    pub(crate) fn groups(&self) -> impl Iterator<Item = Group<'_>> {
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
            (true, false) => ("unknown", "it depends on the address, which was never recorded".into()),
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
