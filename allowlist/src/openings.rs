//! Lists the rules that apply to one origin, for any method and path. The lists are only for display. Never
//! use them to decide a request.

use std::net::IpAddr;

use crate::address::{AddressClass, Destination};
use crate::rule::Rule;
use crate::{Allowlist, Host, Method, Origin, Path, PathPattern, Scheme};

/// A rule that covers some requests to an origin.
#[derive(Debug)]
#[non_exhaustive]
pub struct Bearing<'a> {
    /// The rule's name.
    pub rule: &'a str,
    /// The methods that the rule covers. An empty list means all methods.
    pub methods: &'a [Method],
    /// The paths that the rule covers. An empty list means all paths.
    pub paths: &'a [PathPattern],
}

impl Bearing<'_> {
    /// Whether the rule covers this method and this path. The path must match exactly.
    pub fn covers(&self, method: Option<Method>, path: Option<&Path>) -> bool {
        (self.methods.is_empty() || method.is_some_and(|method| self.methods.contains(&method)))
            && (self.paths.is_empty()
                || path.is_some_and(|path| self.paths.iter().any(|pattern| pattern.matches(path))))
    }
}

impl<'a> From<&'a Rule> for Bearing<'a> {
    fn from(rule: &'a Rule) -> Self {
        Self { rule: &rule.name, methods: &rule.scope.methods, paths: &rule.scope.paths }
    }
}

impl Allowlist {
    /// The allow rules that allow some request to `origin` when it resolves to `addresses`. If `addresses` is
    /// empty, returns the rules that name the origin's host.
    pub fn openings(&self, origin: &Origin, addresses: &[IpAddr]) -> Vec<Bearing<'_>> {
        let is_plain = origin.scheme() == Scheme::Http;
        let opens = |rule: &Rule, to: Destination| match to.class {
            AddressClass::Forbidden => false,
            _ if is_plain && to.leads_to_public() => false,
            class if rule.networks.is_empty() => class == AddressClass::Public,
            class => rule.networks.iter().any(|network| {
                network.contains(to.judged)
                    && (class != AddressClass::Loopback || network.is_inside_loopback())
            }),
        };
        let leads_there = |rule: &&Rule| match addresses {
            _ if rule.via_proxy => names(rule, origin),
            [] => names(rule, origin),
            _ => {
                (rule.hosts.is_empty() || names(rule, origin))
                    && addresses.iter().any(|&address| opens(rule, Destination::of(address)))
            }
        };
        let fits = |Rule { scope, .. }: &&Rule| {
            (scope.plain_http || !is_plain) && scope.has_port(origin.port()) && !scope.has_expired()
        };
        self.allow_rules().filter(fits).filter(leads_there).map(Bearing::from).collect()
    }

    /// The deny rules that deny some request to `origin` at every one of `addresses`.
    pub fn closings(&self, origin: &Origin, addresses: &[IpAddr]) -> Vec<Bearing<'_>> {
        let holds = |rule: &Rule, to: Destination| {
            rule.networks.iter().any(|network| network.contains(to.judged) || network.contains(to.written))
        };
        let closes = |rule: &&Rule| {
            let holds_all = !addresses.is_empty()
                && addresses.iter().all(|&address| holds(rule, Destination::of(address)));
            rule.scope.has_port(origin.port()) && (names(rule, origin) || holds_all)
        };
        self.deny_rules().iter().filter(closes).map(Bearing::from).collect()
    }
}

fn names(rule: &Rule, origin: &Origin) -> bool {
    matches!(origin.host(), Host::Name(name) if rule.hosts.iter().any(|pattern| pattern.matches(name.as_str())))
}
