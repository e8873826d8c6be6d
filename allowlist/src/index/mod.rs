//! Finds the first rule that matches, without visiting rules about other hosts and addresses.
//!
//! LEGATE-SEC-003: the indexes give the same result as checking every rule in order.

mod candidates;
mod conditions;
mod hosts;
mod overlaps;
mod ranges;

use std::net::IpAddr;

use self::candidates::{Candidates, RuleId};
use self::conditions::ConditionIndex;
use self::hosts::HostIndex;
pub(crate) use self::overlaps::OverlapIndex;
use self::ranges::RangeIndex;
use crate::address::{AddressClass, Destination};
use crate::network::Network;
use crate::request::Request;
use crate::rule::{AllowRule, DenyRule, Rule};

/// Allow rules, indexed separately according to whether they have `hosts`, `networks` or both.
#[derive(Default)]
pub(crate) struct AllowIndex {
    rules: Vec<Rule>,
    hosts_alone: HostIndex,
    networks_alone: AllowedNetworks,
    paired_hosts: HostIndex,
    paired_networks: AllowedNetworks,
    conditions: ConditionIndex,
}

impl AllowIndex {
    pub(crate) fn new(rules: Vec<AllowRule>) -> Self {
        let rules: Vec<_> = rules.into_iter().map(|rule| rule.0).collect();
        let having = |hosts: bool, networks: bool| {
            let has_keys =
                move |rule: &Rule| rule.hosts.is_empty() != hosts && rule.networks.is_empty() != networks;
            rules.iter().enumerate().filter(move |(_, rule)| has_keys(rule))
        };
        Self {
            hosts_alone: host_index(having(true, false)),
            networks_alone: AllowedNetworks::new(having(false, true)),
            paired_hosts: host_index(having(true, true)),
            paired_networks: AllowedNetworks::new(having(true, true)),
            conditions: ConditionIndex::new(&rules),
            rules,
        }
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn first_match(
        &self,
        request: Request<'_>,
        destination: Option<Destination>,
    ) -> Option<&Rule> {
        let host = request.origin.host();
        let grants = |id| self.grants(id, request);
        let by_host = match destination.map(|destination| destination.class) {
            None | Some(AddressClass::Public) => self.hosts_alone.find(host).first(grants),
            Some(_) => None,
        };
        let by_network =
            destination.and_then(|to| self.networks_alone.at(to).find(to.effective).first(grants));
        let by_both = destination.and_then(|to| {
            let named = Some(self.paired_hosts.find(host)).filter(|named| !named.is_empty())?;
            named.first_shared_with(&self.paired_networks.at(to).find(to.effective), grants)
        });
        self.rules.get([by_host, by_network, by_both].into_iter().flatten().min()?)
    }

    /// The rules whose `networks` alone cover `to`, in file order. Returns `None` if over `limit` networks match.
    pub(crate) fn rules_for_address(
        &self,
        to: Destination,
        limit: usize,
    ) -> Option<impl Iterator<Item = &Rule>> {
        self.networks_alone.at(to).find_at_most(to.effective, limit + 1).in_order(&self.rules, limit)
    }

    /// Whether a rule would match at this loopback address, if its network did not also reach outside loopback.
    pub(crate) fn matches_but_for_loopback(&self, request: Request<'_>, to: Destination) -> bool {
        let (grants, named) = (|id| self.grants(id, request), self.paired_hosts.find(request.origin.host()));
        self.networks_alone.other.find(to.effective).first(grants).is_some()
            || named.first_shared_with(&self.paired_networks.other.find(to.effective), grants).is_some()
    }

    /// Whether some rule matches in every key except `networks`.
    pub(crate) fn matches_at_some_address(&self, request: Request<'_>) -> bool {
        self.conditions.any(request, |id| self.grants(id, request))
    }

    fn grants(&self, id: RuleId, request: Request<'_>) -> bool {
        self.rules.get(id).is_some_and(|rule| rule.conditions.grants(request))
    }
}

/// Deny rules, each of which has `hosts` or `networks`.
#[derive(Default)]
pub(crate) struct DenyIndex {
    rules: Vec<Rule>,
    hosts: HostIndex,
    networks: RangeIndex<IpAddr>,
}

impl DenyIndex {
    pub(crate) fn new(rules: Vec<DenyRule>) -> Self {
        let rules: Vec<_> = rules.into_iter().map(|rule| rule.0).collect();
        Self {
            hosts: host_index(rules.iter().enumerate()),
            networks: network_index(rules.iter().enumerate(), |_| true),
            rules,
        }
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn first_match(
        &self,
        request: Request<'_>,
        destination: Option<Destination>,
    ) -> Option<&Rule> {
        let mut candidates = self.hosts.find(request.origin.host());
        if let Some(to) = destination {
            candidates.append(self.at_address(to, usize::MAX));
        }
        let restricts =
            |id: RuleId| self.rules.get(id).is_some_and(|rule| rule.conditions.restricts(request));
        self.rules.get(candidates.first(restricts)?)
    }

    /// The rules whose `networks` cover `to`, in file order. Returns `None` if over `limit` networks match.
    pub(crate) fn rules_for_address(
        &self,
        to: Destination,
        limit: usize,
    ) -> Option<impl Iterator<Item = &Rule>> {
        self.at_address(to, limit + 1).in_order(&self.rules, limit)
    }

    fn at_address(
        &self,
        Destination { written, effective, .. }: Destination,
        max_ranges: usize,
    ) -> Candidates<'_> {
        let mut candidates = self.networks.find_at_most(effective, max_ranges);
        // A deny rule for the IPv6 form, such as the whole NAT64 prefix, also applies.
        if written != effective {
            candidates.append(self.networks.find_at_most(written, max_ranges));
        }
        candidates
    }
}

/// The networks of allow rules. Loopback has its own index, so that `0.0.0.0/0` does not allow loopback.
#[derive(Default)]
struct AllowedNetworks {
    loopback: RangeIndex<IpAddr>,
    other: RangeIndex<IpAddr>,
}

impl AllowedNetworks {
    fn new<'a>(rules: impl Iterator<Item = (RuleId, &'a Rule)> + Clone) -> Self {
        Self {
            loopback: network_index(rules.clone(), Network::is_inside_loopback),
            other: network_index(rules, |network| !network.is_inside_loopback()),
        }
    }

    fn at(&self, destination: Destination) -> &RangeIndex<IpAddr> {
        if destination.class == AddressClass::Loopback { &self.loopback } else { &self.other }
    }
}

fn host_index<'a>(rules: impl Iterator<Item = (RuleId, &'a Rule)>) -> HostIndex {
    rules.flat_map(|(id, rule)| rule.hosts.iter().map(move |pattern| (pattern, id))).collect()
}

fn network_index<'a>(
    rules: impl Iterator<Item = (RuleId, &'a Rule)>,
    wanted: fn(Network) -> bool,
) -> RangeIndex<IpAddr> {
    let networks = rules.flat_map(|(id, rule)| rule.networks.iter().map(move |&network| (network, id)));
    networks.filter(|&(network, _)| wanted(network)).map(|(network, id)| (network.bounds(), id)).collect()
}
