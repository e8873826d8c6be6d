//! Finds the rules that might cover a given rule, without comparing every pair of rules.

use std::net::IpAddr;

use super::candidates::RuleId;
use super::hosts::HostIndex;
use super::ranges::RangeIndex;
use super::{host_index, network_index};
use crate::host_pattern::HostPattern;
use crate::rule::Rule;

/// These limits keep a review linear when thousands of rules share a host or an address.
const MAX_LISTS: usize = 32;
const MAX_PER_LIST: usize = 32;

pub(crate) struct OverlapIndex {
    hosts: HostIndex,
    networks: RangeIndex<IpAddr>,
}

impl OverlapIndex {
    pub(crate) fn new<'a>(rules: impl Iterator<Item = &'a Rule> + Clone) -> Self {
        let unnamed = rules.clone().enumerate().filter(|(_, rule)| rule.hosts.is_empty());
        Self { hosts: host_index(rules.enumerate()), networks: network_index(unnamed, |_| true) }
    }

    /// Returns some of the rules whose `hosts` cover `host`.
    pub(crate) fn covering_host(&self, host: &HostPattern) -> Vec<RuleId> {
        self.hosts.covering(host).first_of_each(MAX_PER_LIST).collect()
    }

    /// Returns some of the rules that have no `hosts`, and whose `networks` contain `address`.
    pub(crate) fn containing(&self, address: IpAddr) -> Vec<RuleId> {
        self.networks.find_at_most(address, MAX_LISTS).first_of_each(MAX_PER_LIST).collect()
    }

    /// Returns the rules that might cover `rule`. A covering rule must match the first host of `rule`. If the
    /// covering rule has no hosts, it must contain the first address of `rule`.
    pub(crate) fn of(&self, rule: &Rule) -> Vec<RuleId> {
        let mut found = rule.hosts.first().map(|host| self.hosts.covering(host)).unwrap_or_default();
        if let Some(network) = rule.networks.first() {
            found.append(self.networks.find_at_most(network.bounds().0, MAX_LISTS));
        }
        found.first_of_each(MAX_PER_LIST).collect()
    }
}
