//! Decides whether one rule matches every request that another rule matches. If in doubt, the result is
//! false.

use std::hash::Hash;
use std::net::IpAddr;

use crate::method::Method;
use crate::rule::Rule;

/// What a rule matches. The rule's lists are sorted, so that even long lists are quick to compare.
pub(super) struct Coverage<'a> {
    pub(super) rule: &'a Rule,
    /// Each host name, and whether `*.` comes before it. The list is sorted.
    hosts: Vec<(&'a str, bool)>,
    /// The address ranges, which are sorted and do not overlap.
    pub(super) addresses: Vec<(IpAddr, IpAddr)>,
    pub(super) opens_loopback: Vec<(IpAddr, IpAddr)>,
}

impl<'a> Coverage<'a> {
    pub(super) fn of(rule: &'a Rule) -> Self {
        let mut hosts: Vec<_> = rule.hosts.iter().map(|host| (host.name(), host.is_wildcard())).collect();
        hosts.sort_unstable();
        hosts.dedup();
        let loopback = rule.networks.iter().filter(|network| network.is_inside_loopback());
        Self {
            rule,
            hosts,
            addresses: merged(rule.networks.iter().map(|network| network.bounds())),
            opens_loopback: merged(loopback.map(|network| network.bounds())),
        }
    }

    /// A key that is equal for rules that differ only in their names, or in the order of their hosts and
    /// networks.
    pub(super) fn identity(&self) -> impl Hash + Eq {
        (&self.hosts, &self.addresses, &self.opens_loopback, &self.rule.conditions, self.rule.via_proxy)
    }

    /// Whether this allow rule allows everything that the allow rule `other` allows.
    pub(super) fn grants_all_of(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.rule.conditions, &other.rule.conditions);
        // For the names that a `via_proxy` rule matches, it takes priority over every direct rule, whatever
        // that rule's networks are.
        let has_addresses = || match (self.rule.via_proxy, other.rule.via_proxy) {
            (true, _) => true,
            (false, true) => false,
            _ if self.addresses.is_empty() => other.addresses.is_empty(),
            _ => self.has_addresses_of(other) && contains_all(&self.opens_loopback, &other.opens_loopback),
        };
        (own.plain_http || !theirs.plain_http)
            && own.expires.is_none_or(|end| theirs.expires.is_some_and(|theirs| theirs <= end))
            && self.has_conditions_of(other, |method| own.methods.contains(&method))
            && (self.hosts.is_empty() || self.has_hosts_of(other))
            && has_addresses()
    }

    /// Whether this deny rule denies everything that `other` matches. `other` can be an allow rule or a deny
    /// rule.
    pub(super) fn denies_all_of(&self, other: &Self) -> bool {
        self.has_conditions_of(other, |method| self.rule.conditions.restricts_method(method))
            && if self.hosts.is_empty() { self.has_addresses_of(other) } else { self.has_hosts_of(other) }
    }

    fn has_conditions_of(&self, other: &Self, has_method: impl Fn(Method) -> bool) -> bool {
        let (own, theirs) = (&self.rule.conditions, &other.rule.conditions);
        let methods = if theirs.methods.is_empty() { &Method::ALL[..] } else { &theirs.methods };
        let has_paths = || match &theirs.paths[..] {
            [] => own.paths.iter().any(|pattern| pattern.is_everything()),
            paths => paths.iter().all(|path| own.paths.iter().any(|pattern| pattern.covers(path))),
        };
        theirs.ports.iter().all(|ports| own.ports.iter().any(|range| range.covers(*ports)))
            && (own.methods.is_empty() || methods.iter().copied().all(has_method))
            && (own.paths.is_empty() || has_paths())
    }

    /// Whether both rules have the same hosts and networks.
    pub(super) fn has_targets_of(&self, other: &Self) -> bool {
        (&self.hosts, &self.addresses, &self.opens_loopback)
            == (&other.hosts, &other.addresses, &other.opens_loopback)
    }

    fn has_hosts_of(&self, other: &Self) -> bool {
        let has = |host| self.hosts.binary_search(&host).is_ok();
        let is_covered = |&(name, wildcard): &(&'a str, bool)| {
            let mut parents = name.match_indices('.').filter_map(|(dot, _)| name.get(dot + 1..));
            has((name, wildcard)) || parents.any(|parent| has((parent, true)))
        };
        !other.hosts.is_empty() && other.hosts.iter().all(is_covered)
    }

    fn has_addresses_of(&self, other: &Self) -> bool {
        !other.addresses.is_empty() && contains_all(&self.addresses, &other.addresses)
    }
}

fn contains_all(outer: &[(IpAddr, IpAddr)], inner: &[(IpAddr, IpAddr)]) -> bool {
    inner.iter().all(|&(first, last)| {
        let candidate = outer.get(outer.partition_point(|&(_, end)| end < first));
        candidate.is_some_and(|&(start, end)| start <= first && last <= end)
    })
}

fn merged(ranges: impl Iterator<Item = (IpAddr, IpAddr)>) -> Vec<(IpAddr, IpAddr)> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let touches =
            next.0.is_ipv4() == kept.1.is_ipv4() && to_u128(next.0) <= to_u128(kept.1).saturating_add(1);
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
    ranges
}

pub(super) fn to_u128(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
