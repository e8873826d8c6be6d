//! Warnings about a rule that do not depend on the other rules.

use std::net::IpAddr;

use super::cover::{Coverage, to_u128};
use crate::address::{AddressClass, Destination};
use crate::network::Network;
use crate::port::PortRange;
use crate::rule::Rule;

/// A rule is very wide if it has as many addresses as an IPv4 /8 or an IPv6 /16.
const WIDE_IPV4: u128 = 1 << 24;
const WIDE_IPV6: u128 = 1 << 112;
/// Well-known domains below which anyone can get a name.
const SHARED_DOMAINS: [&str; 9] = [
    "amazonaws.com",
    "s3.amazonaws.com",
    "azurewebsites.net",
    "cloudfront.net",
    "github.io",
    "herokuapp.com",
    "co.uk",
    "co.jp",
    "com.au",
];

pub(super) fn warnings(coverage: &Coverage<'_>) -> impl Iterator<Item = String> {
    let rule = coverage.rule;
    [never_matches(rule), wide_hosts(rule), wide_networks(coverage), wide_ports(rule), joined_paths(rule)]
        .into_iter()
        .flatten()
}

/// Finds a path such as `/a,/b`, which matches neither `/a` nor `/b`.
pub(super) fn joined_paths(rule: &Rule) -> Option<String> {
    let path = rule.conditions.paths.iter().find(|path| path.to_string().contains(",/"))?;
    Some(format!("has the single path {path}; if you meant several paths, put each in its own quotes"))
}

fn never_matches(rule: &Rule) -> Option<String> {
    let is_localhost = |name: &str| name.rsplit('.').next() == Some("localhost");
    if let Some(network) = rule.networks.iter().find(|&&network| is_forbidden(network)) {
        Some(format!(
            "can never match at {network}, because no rule can allow such addresses; remove that entry"
        ))
    } else if let Some(network) = rule.networks.iter().find(|&&network| embeds_ipv4(network)) {
        Some(format!(
            "can never match at {network}, because that network is checked as the IPv4 addresses that it embeds; write the IPv4 addresses instead"
        ))
    } else if rule.networks.is_empty()
        && !rule.via_proxy
        && rule.hosts.iter().any(|host| is_localhost(host.name()))
    {
        Some(
            "can never match localhost, because a rule without `networks` reaches only public addresses; add `networks`"
                .into(),
        )
    } else if rule.conditions.ports == [PortRange::HTTP] && !rule.conditions.plain_http {
        Some("can never match http://, though its only port is 80; add `plain_http = true`".into())
    } else {
        None
    }
}

/// Both ends must be in the same forbidden block. For example, `0.0.0.0/0` starts in one forbidden block and
/// ends in another, but allows many addresses in between.
fn is_forbidden(network: Network) -> bool {
    let (first, last) = network.bounds();
    let is_one_block = match (first, last) {
        _ if first == last || first.is_multicast() && last.is_multicast() => true,
        (IpAddr::V4(first), IpAddr::V4(last)) => first.octets()[0] == last.octets()[0],
        (IpAddr::V6(first), IpAddr::V6(last)) => {
            first.is_unicast_link_local() && last.is_unicast_link_local()
        }
        _ => false,
    };
    is_one_block && [first, last].into_iter().all(|end| AddressClass::of(end) == AddressClass::Forbidden)
}

fn embeds_ipv4(network: Network) -> bool {
    let (first, last) = network.bounds();
    [first, last].into_iter().all(|end| Destination::of(end).effective != end)
}

fn wide_hosts(rule: &Rule) -> Option<String> {
    let is_shared = |name: &str| !name.contains('.') || SHARED_DOMAINS.contains(&name);
    let pattern = rule.hosts.iter().find(|host| host.is_wildcard() && is_shared(host.name()))?;
    rule.networks
        .is_empty()
        .then(|| format!("is very wide: anyone can own a name in `{pattern}`; name the hosts"))
}

fn wide_networks(coverage: &Coverage<'_>) -> Option<String> {
    let total = |ipv4: bool| {
        let ranges = coverage
            .addresses
            .iter()
            .filter(|(first, _)| first.is_ipv4() == ipv4 && !first.is_loopback() && !first.is_multicast());
        ranges
            .map(|&(first, last)| (to_u128(last) - to_u128(first)).saturating_add(1))
            .fold(0, u128::saturating_add)
    };
    let size = match () {
        () if !coverage.rule.hosts.is_empty() => return None,
        () if total(true) >= WIDE_IPV4 => "an IPv4 /8",
        () if total(false) >= WIDE_IPV6 => "an IPv6 /16",
        () => return None,
    };
    Some(format!(
        "is very wide: it allows any host in a range as large as {size} or larger; add `hosts`, or narrow `networks`"
    ))
}

fn wide_ports(rule: &Rule) -> Option<String> {
    let is_local =
        !rule.networks.is_empty() && rule.networks.iter().all(|network| network.is_inside_loopback());
    (!is_local && rule.conditions.ports.contains(&PortRange::ALL))
        .then(|| "is very wide: it allows every port; list only the ports that are needed".into())
}
