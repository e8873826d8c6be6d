//! Explains a request that no rule allows, by finding the closest rule and the changes that the rule needs.

use std::net::IpAddr;

use crate::address::{AddressClass, Destination};
use crate::allowlist::Allowlist;
use crate::host::Host;
use crate::origin::Scheme;
use crate::path_pattern::PathPattern;
use crate::request::Request;
use crate::rule::Rule;

/// The allow rule that needs the fewest changes to allow a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nearest<'a> {
    /// The rule's name.
    pub rule: &'a str,
    /// The line where the rule starts.
    pub line: usize,
    /// The keys that did not match. If all of these changes are made, the rule allows the request.
    pub misses: Vec<Miss>,
}

/// A key that prevents a rule from matching.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    /// The key's name in the allowlist file.
    pub key: &'static str,
    /// A description of the smallest change that makes the key match.
    pub change: String,
}

impl Allowlist {
    /// Finds the nearest rule among those that mention this host or address. If there is no address,
    /// `networks` is not checked.
    pub fn nearest(&self, request: Request<'_>, address: Option<IpAddr>) -> Option<Nearest<'_>> {
        let destination = request.origin.host().address().or(address).map(Destination::of);
        let candidates = self.allow_rules().filter_map(|rule| {
            let (named, located) =
                (names_host(rule, request), destination.is_some_and(|to| contains_address(rule, to)));
            let misses = (named || located).then(|| misses(rule, request, destination, named, located))??;
            Some(((misses.len(), !named, rule.line), Nearest { rule: &rule.name, line: rule.line, misses }))
        });
        let (_, nearest) = candidates.min_by_key(|(distance, _)| *distance)?;
        Some(nearest).filter(|nearest| !nearest.misses.is_empty())
    }
}

fn names_host(rule: &Rule, request: Request<'_>) -> bool {
    matches!(request.origin.host(), Host::Name(name) if rule.hosts.iter().any(|pattern| pattern.matches(name)))
}

fn contains_address(rule: &Rule, destination: Destination) -> bool {
    rule.networks.iter().any(|network| {
        network.contains(destination.effective)
            && network.is_inside_loopback() == (destination.class == AddressClass::Loopback)
    })
}

/// Returns `None` if no change to the rule's lists would make the rule match.
fn misses(
    rule: &Rule,
    request: Request<'_>,
    destination: Option<Destination>,
    named: bool,
    located: bool,
) -> Option<Vec<Miss>> {
    let (conditions, origin) = (&rule.conditions, request.origin);
    let needs_plain_http = origin.scheme() == Scheme::Http && !conditions.plain_http;
    if rule.via_proxy && needs_plain_http || !rule.hosts.is_empty() && origin.host().address().is_some() {
        return None;
    }
    let mut misses = Vec::new();
    let mut miss = |key, change| misses.push(Miss { key, change });
    if !rule.hosts.is_empty() && !named {
        miss("hosts", format!("add \"{}\" to `hosts`", origin.host()));
    }
    match destination.filter(|_| !located && !rule.via_proxy) {
        Some(to) if !rule.networks.is_empty() => {
            miss("networks", format!("add \"{}\" to `networks`", to.effective))
        }
        Some(to) if to.class != AddressClass::Public => {
            miss(
                "networks",
                format!(
                    "set `networks = [\"{}\"]`, which then applies to all of the rule's hosts",
                    to.effective
                ),
            );
        }
        _ => {}
    }
    if needs_plain_http {
        miss("plain_http", "set `plain_http = true`".into());
    }
    if !conditions.has_port(origin.port()) {
        let ports: Vec<_> = conditions.ports.iter().map(ToString::to_string).collect();
        miss("ports", format!("add {} to `ports`, beside {}", origin.port(), ports.join(", ")));
    }
    if let Some(method) = request.method.filter(|_| !conditions.grants_method(request)) {
        miss("methods", format!("add \"{method}\" to `methods`"));
    }
    if let Some(path) = request.path.filter(|_| !conditions.grants_path(request)) {
        miss("paths", format!("add \"{}\" to `paths`", PathPattern::only(path)?));
    }
    if conditions.has_expired() {
        miss("expires", "move `expires`, which has passed, to a later date".into());
    }
    Some(misses)
}
