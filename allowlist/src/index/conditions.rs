//! Finds out whether any allow rule could match a request whose address is not known yet.
//!
//! Rules that differ only in `networks` give the same result, so only the first of them is indexed. A rule
//! without `hosts` could match any name, so it is indexed by path and port instead.

use std::collections::{HashMap, HashSet};

use super::candidates::RuleId;
use super::hosts::HostIndex;
use super::ranges::RangeIndex;
use crate::path::Path;
use crate::request::Request;
use crate::rule::Rule;

#[derive(Default)]
pub(super) struct ConditionIndex {
    named: HostIndex,
    /// The rules without `hosts`, indexed by the literal prefix of each path pattern and then by port.
    unnamed: HashMap<Box<str>, RangeIndex<u16>>,
    /// Longer prefixes of a path are not looked up. Otherwise a long path would be hashed once for each
    /// segment.
    longest_prefix: usize,
}

impl ConditionIndex {
    pub(super) fn new(rules: &[Rule]) -> Self {
        let mut seen = HashSet::new();
        let distinct =
            rules.iter().enumerate().filter(|(_, rule)| seen.insert((&rule.hosts, &rule.conditions)));
        let (unnamed, named): (Vec<_>, Vec<_>) = distinct.partition(|(_, rule)| rule.hosts.is_empty());

        let mut by_prefix: HashMap<&str, Vec<_>> = HashMap::new();
        for (id, Rule { conditions, .. }) in unnamed {
            let prefixes = conditions.paths.iter().map(|pattern| pattern.literal_prefix());
            for prefix in prefixes.chain(conditions.paths.is_empty().then_some("")) {
                by_prefix
                    .entry(prefix)
                    .or_default()
                    .extend(conditions.ports.iter().map(|ports| (ports.bounds(), id)));
            }
        }
        Self {
            named: super::host_index(named.into_iter()),
            longest_prefix: by_prefix.keys().map(|prefix| prefix.len()).max().unwrap_or(0),
            unnamed: by_prefix
                .into_iter()
                .map(|(prefix, ports)| (prefix.into(), ports.into_iter().collect()))
                .collect(),
        }
    }

    pub(super) fn any(&self, request: Request<'_>, grants: impl Fn(RuleId) -> bool + Copy) -> bool {
        let path = request.path.map_or("", Path::as_str);
        let segment_ends = path.match_indices('/').map(|(position, _)| position).chain([path.len()]);
        self.named.find(request.origin.host()).any(grants)
            || segment_ends
                .take_while(|&end| end <= self.longest_prefix)
                .filter_map(|end| self.unnamed.get(path.get(..end)?))
                .any(|ports| ports.find(request.origin.port()).any(grants))
    }
}
