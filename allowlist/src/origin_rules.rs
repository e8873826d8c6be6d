//! Lists the rules that apply to one origin, for any method and path. The lists are only for display. Never
//! use them to decide a request.

use std::net::IpAddr;

use crate::address::{AddressClass, Destination};
use crate::rule::Rule;
use crate::{Allowlist, Host, Method, Origin, Path, PathPattern, Scheme};

/// A rule that covers some requests to an origin.
#[derive(Debug)]
#[non_exhaustive]
pub struct ApplicableRule<'a> {
    /// The rule's name.
    pub rule: &'a str,
    /// The methods that the rule covers. An empty list means all methods.
    pub methods: &'a [Method],
    /// The paths that the rule covers. An empty list means all paths.
    pub paths: &'a [PathPattern],
}

impl ApplicableRule<'_> {
    /// Whether the rule covers this method and this path. The path must match exactly.
    pub fn covers(&self, method: Option<Method>, path: Option<&Path>) -> bool {
        (self.methods.is_empty() || method.is_some_and(|method| self.methods.contains(&method)))
            && (self.paths.is_empty()
                || path.is_some_and(|path| self.paths.iter().any(|pattern| pattern.matches(path))))
    }

    /// Whether the rule covers this method on every path that `pattern` matches.
    pub fn covers_all(&self, method: Method, pattern: &PathPattern) -> bool {
        (self.methods.is_empty() || self.methods.contains(&method))
            && (self.paths.is_empty() || self.paths.iter().any(|own| own.covers(pattern)))
    }
}

impl<'a> From<&'a Rule> for ApplicableRule<'a> {
    fn from(rule: &'a Rule) -> Self {
        Self { rule: &rule.name, methods: &rule.conditions.methods, paths: &rule.conditions.paths }
    }
}

impl Allowlist {
    /// The allow rules that allow some request to `origin` when it resolves to `addresses`. If `addresses` is
    /// empty, returns the rules that name the origin's host.
    pub fn allow_rules_for(&self, origin: &Origin, addresses: &[IpAddr]) -> Vec<ApplicableRule<'_>> {
        let is_plain = origin.scheme() == Scheme::Http;
        let allows = |rule: &Rule, to: Destination| match to.class {
            AddressClass::Forbidden => false,
            _ if is_plain && to.leads_to_public() => false,
            class if rule.networks.is_empty() => class == AddressClass::Public,
            class => rule.networks.iter().any(|network| {
                network.contains(to.effective)
                    && (class != AddressClass::Loopback || network.is_inside_loopback())
            }),
        };
        let matches_target = |rule: &&Rule| match addresses {
            _ if rule.via_proxy => names_host(rule, origin),
            [] => names_host(rule, origin),
            _ => {
                (rule.hosts.is_empty() || names_host(rule, origin))
                    && addresses.iter().any(|&address| allows(rule, Destination::of(address)))
            }
        };
        let fits = |Rule { conditions, .. }: &&Rule| {
            (conditions.plain_http || !is_plain)
                && (origin.scheme() != Scheme::Tcp
                    || conditions.methods.is_empty() && conditions.paths.is_empty())
                && conditions.has_port(origin.port())
                && !conditions.has_expired()
        };
        self.allow_rules().filter(fits).filter(matches_target).map(ApplicableRule::from).collect()
    }

    /// The deny rules that deny some request to `origin` at every one of `addresses`.
    pub fn deny_rules_for(&self, origin: &Origin, addresses: &[IpAddr]) -> Vec<ApplicableRule<'_>> {
        let contains_address = |rule: &Rule, to: Destination| {
            rule.networks.iter().any(|network| network.contains(to.effective) || network.contains(to.written))
        };
        let denies = |rule: &&Rule| {
            let contains_all = !addresses.is_empty()
                && addresses.iter().all(|&address| contains_address(rule, Destination::of(address)));
            rule.conditions.has_port(origin.port()) && (names_host(rule, origin) || contains_all)
        };
        self.deny_rules().iter().filter(denies).map(ApplicableRule::from).collect()
    }
}

fn names_host(rule: &Rule, origin: &Origin) -> bool {
    matches!(origin.host(), Host::Name(name) if rule.hosts.iter().any(|pattern| pattern.matches(name.as_str())))
}
