//! Compares two allowlists by what they match, whatever their rules are named and however they are divided
//! (LEGATE-SEC-029).
//!
//! If in doubt, a part of a rule counts as not covered.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Group;
use super::cover::Coverage;
use crate::allowlist::Allowlist;
use crate::host_pattern::HostPattern;
use crate::method::Method;
use crate::network::Network;
use crate::path_pattern::PathPattern;
use crate::port::PortRange;
use crate::rule::{Rule, RuleSpec};

/// A rule with more combinations of a method, a path and a port is not compared one combination at a time, if that
/// would take over `MAX_LOOKUPS`. It then counts as covered only if one other rule covers all of it.
const MANY_CASES: usize = 100;
const MAX_LOOKUPS: usize = 100_000;

impl Allowlist {
    /// Returns the part of each allow rule that the allow rules of `other` do not cover.
    pub fn allows_beyond(&self, other: &Self) -> Vec<RuleSpec> {
        let in_force = self.allow_rules().filter(|rule| !rule.conditions.has_expired());
        Comparison { others: Group::new(other.allow_rules()), is_deny: false }.beyond(in_force)
    }

    /// Returns the part of each deny rule that the deny rules of `other` do not cover.
    pub fn denies_beyond(&self, other: &Self) -> Vec<RuleSpec> {
        Comparison { others: Group::new(other.deny_rules().iter()), is_deny: true }
            .beyond(self.deny_rules().iter())
    }
}

/// One entry from each of a rule's `methods`, `paths` and `ports`. `None` stands for a key that was left out, which
/// also matches a request that is not HTTP.
#[derive(Clone, Copy)]
struct Case<'a> {
    rule: &'a Rule,
    method: Option<&'a Method>,
    path: Option<&'a PathPattern>,
    ports: &'a PortRange,
}

struct Comparison<'a> {
    others: Group<'a>,
    is_deny: bool,
}

/// The entries of a rule's lists that are part of something that is not covered.
#[derive(Default)]
struct Uncovered<'a> {
    hosts: HashSet<&'a HostPattern>,
    networks: HashSet<&'a Network>,
    methods: HashSet<&'a Method>,
    paths: HashSet<&'a PathPattern>,
    ports: HashSet<&'a PortRange>,
}

fn cases_of(Rule { conditions, .. }: &Rule) -> usize {
    conditions.methods.len().max(1) * conditions.paths.len().max(1) * conditions.ports.len()
}

fn each_or_none<T>(list: &[T]) -> impl Iterator<Item = Option<&T>> {
    list.iter().map(Some).chain(list.is_empty().then_some(None))
}

/// Walks through `wanted`, from the end of one of `ranges` to the next.
fn covers_ports(ranges: &[PortRange], wanted: PortRange) -> bool {
    let (mut port, last) = wanted.bounds();
    loop {
        match ranges.iter().filter(|range| range.contains(port)).map(|range| range.bounds().1).max() {
            Some(end) if end < last => port = end + 1,
            end => return end.is_some(),
        }
    }
}

impl<'a> Comparison<'a> {
    fn beyond(&self, rules: impl Iterator<Item = &'a Rule>) -> Vec<RuleSpec> {
        let coverages = Vec::from_iter(rules.map(Coverage::of));
        let identical: HashSet<_> = self.others.coverages.iter().map(Coverage::identity).collect();
        let by_name: HashMap<_, _> =
            self.others.coverages.iter().map(|other| (&other.rule.name, other)).collect();
        let changed = coverages.iter().filter(|own| !identical.contains(&own.identity()));
        let mut parts = Vec::from_iter(changed.filter_map(|own| {
            if cases_of(own.rule) > MANY_CASES {
                let mut same_targets = self.others.coverages.iter().filter(|other| other.has_targets_of(own));
                if same_targets.any(|other| self.has_every_case(other.rule, own.rule)) {
                    return None;
                } else if cases_of(own.rule) * (own.rule.hosts.len() + own.rule.networks.len()) > MAX_LOOKUPS
                {
                    return Some(own.rule.spec());
                }
            }
            let same_targets = by_name.get(&own.rule.name).filter(|other| other.has_targets_of(own));
            self.uncovered_part(own.rule, same_targets.map(|other| other.rule))
        }));
        parts.sort_by_key(|part| part.line);
        parts
    }

    /// Methods, paths and ports are matched independently, so each list can be tried with one entry of the other two.
    fn has_every_case(&self, other: &Rule, rule: &Rule) -> bool {
        let conditions = &rule.conditions;
        conditions.ports.first().is_some_and(|ports| {
            let first =
                Case { rule, method: conditions.methods.first(), path: conditions.paths.first(), ports };
            let methods = each_or_none(&conditions.methods).map(|method| Case { method, ..first });
            let paths = each_or_none(&conditions.paths).map(|path| Case { path, ..first });
            let ports = conditions.ports.iter().map(|ports| Case { ports, ..first });
            methods.chain(paths).chain(ports).all(|case| self.has_conditions(other, case))
        })
    }

    /// `same_targets` is a rule with the same hosts and networks. It saves looking up each of them.
    fn uncovered_part(&self, rule: &Rule, same_targets: Option<&Rule>) -> Option<RuleSpec> {
        let (conditions, mut uncovered) = (&rule.conditions, Uncovered::default());
        for method in each_or_none(&conditions.methods) {
            for path in each_or_none(&conditions.paths) {
                for ports in &conditions.ports {
                    let case = Case { rule, method, path, ports };
                    let is_covered = same_targets.is_some_and(|other| self.has_conditions(other, case));
                    if !is_covered && self.add_uncovered_targets(case, &mut uncovered) {
                        uncovered.methods.extend(method);
                        uncovered.paths.extend(path);
                        uncovered.ports.insert(ports);
                    }
                }
            }
        }
        fn only<T: Clone + Eq + Hash>(list: &[T], wanted: &HashSet<&T>) -> Option<Vec<T>> {
            (!list.is_empty()).then(|| list.iter().filter(|entry| wanted.contains(entry)).cloned().collect())
        }
        (!uncovered.ports.is_empty()).then(|| RuleSpec {
            hosts: only(&rule.hosts, &uncovered.hosts),
            networks: only(&rule.networks, &uncovered.networks),
            methods: only(&conditions.methods, &uncovered.methods),
            paths: only(&conditions.paths, &uncovered.paths),
            ports: only(&conditions.ports, &uncovered.ports),
            ..rule.spec()
        })
    }

    /// Returns whether any host or network of the rule is not covered in this case.
    fn add_uncovered_targets<'r>(&self, case: Case<'r>, uncovered: &mut Uncovered<'r>) -> bool {
        // Most hosts are covered by the same few rules, so the networks are checked once for each set of rules.
        let (mut is_open_under, mut found_any) = (HashMap::new(), false);
        for host in each_or_none(&case.rule.hosts) {
            let ids = host.map(|host| self.others.overlaps.covering_host(host)).unwrap_or_default();
            let is_open = *is_open_under.entry(ids).or_insert_with_key(|ids| {
                let named = self.matching(ids, case);
                if case.rule.networks.is_empty() {
                    return named.iter().all(|other| !other.addresses.is_empty());
                }
                let open =
                    case.rule.networks.iter().filter(|network| !self.covers_network(**network, &named, case));
                open.map(|network| uncovered.networks.insert(network)).count() > 0
            });
            uncovered.hosts.extend(host.filter(|_| is_open));
            found_any |= is_open;
        }
        found_any
    }

    fn matching(&self, ids: &[usize], case: Case<'_>) -> Vec<&Coverage<'a>> {
        let others = ids.iter().filter_map(|&id| self.others.coverages.get(id));
        others.filter(|other| self.has_conditions(other.rule, case)).collect()
    }

    /// Walks through `network`, from the end of one covering range to the next.
    fn covers_network(&self, network: Network, named: &[&Coverage<'_>], case: Case<'_>) -> bool {
        let (mut address, last) = network.bounds();
        let needs_loopback_rule = !self.is_deny && network.is_inside_loopback();
        loop {
            let end_of = |other: &&Coverage<'_>| {
                let ranges = if needs_loopback_rule { &other.opens_loopback } else { &other.addresses };
                let &(start, end) = ranges.get(ranges.partition_point(|&(_, end)| end < address))?;
                (start <= address).then_some(end)
            };
            let unnamed = self.matching(&self.others.overlaps.containing(address), case);
            address = match named.iter().filter_map(end_of).chain(unnamed.iter().filter_map(end_of)).max() {
                None => return false,
                Some(end) if end >= last => return true,
                Some(IpAddr::V4(end)) => Ipv4Addr::from_bits(end.to_bits() + 1).into(),
                Some(IpAddr::V6(end)) => Ipv6Addr::from_bits(end.to_bits() + 1).into(),
            };
        }
    }

    /// Whether `other` matches everything in `case`, if the hosts and networks are left aside.
    fn has_conditions(&self, other: &Rule, case: Case<'_>) -> bool {
        let (theirs, own) = (&other.conditions, &case.rule.conditions);
        let has_method = |method: &Method| match self.is_deny {
            true => theirs.restricts_method(*method),
            false => theirs.methods.contains(method),
        };
        let covers = if self.is_deny { PathPattern::covers_loosely } else { PathPattern::covers };
        other.via_proxy == case.rule.via_proxy
            && (theirs.plain_http || !own.plain_http)
            && theirs.expires.is_none_or(|end| own.expires.is_some_and(|own| own <= end))
            && covers_ports(&theirs.ports, *case.ports)
            && (theirs.methods.is_empty() || case.method.is_some_and(has_method))
            && (theirs.paths.is_empty()
                || case.path.is_some_and(|path| theirs.paths.iter().any(|theirs| covers(theirs, path))))
    }
}
