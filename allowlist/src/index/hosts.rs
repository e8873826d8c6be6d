//! Maps a host to the rules that name it. It takes one lookup for the name, and one for each parent domain.
//!
//! LEGATE-SEC-003: `*.` matches one or more whole labels. It never matches the domain itself, and no pattern
//! matches an address.

use std::collections::HashMap;

use super::candidates::{Candidates, RuleId};
use crate::host::Host;
use crate::host_pattern::HostPattern;

#[derive(Default)]
pub(super) struct HostIndex {
    exact: HashMap<Box<str>, Vec<RuleId>>,
    below: HashMap<Box<str>, Vec<RuleId>>,
}

impl HostIndex {
    pub(super) fn find(&self, host: &Host) -> Candidates<'_> {
        match host {
            Host::Name(name) => self.with_parents(name, self.exact.get(name.as_str())),
            Host::Address(_) => Candidates::default(),
        }
    }

    /// The rules that match every host that `pattern` matches.
    pub(super) fn covering(&self, pattern: &HostPattern) -> Candidates<'_> {
        let same = if pattern.is_wildcard() { &self.below } else { &self.exact };
        self.with_parents(pattern.name(), same.get(pattern.name()))
    }

    fn with_parents<'a>(&'a self, name: &str, own: Option<&'a Vec<RuleId>>) -> Candidates<'a> {
        let mut found = Candidates::default();
        let parents = std::iter::successors(parent(name), |name| parent(name));
        let wildcards = parents.filter_map(|parent| self.below.get(parent));
        own.into_iter().chain(wildcards).for_each(|rules| found.push(rules));
        found
    }
}

fn parent(name: &str) -> Option<&str> {
    name.split_once('.').map(|(_, parent)| parent)
}

/// The entries must be in file order.
impl<'a> FromIterator<(&'a HostPattern, RuleId)> for HostIndex {
    fn from_iter<I: IntoIterator<Item = (&'a HostPattern, RuleId)>>(entries: I) -> Self {
        let mut index = Self::default();
        for (pattern, id) in entries {
            let names = if pattern.is_wildcard() { &mut index.below } else { &mut index.exact };
            names.entry(pattern.name().into()).or_default().push(id);
        }
        index
    }
}
