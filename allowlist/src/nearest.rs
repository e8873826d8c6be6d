//! Explains a request that no rule allows, by finding the closest rule and the changes that the rule needs.

use std::net::IpAddr;

use crate::address::{AddressClass, Destination};
use crate::allowlist::Allowlist;
use crate::host::Host;
use crate::host_pattern::HostPattern;
use crate::method::Method;
use crate::network::Network;
use crate::origin::Scheme;
use crate::path_pattern::PathPattern;
use crate::port::PortRange;
use crate::request::Request;
use crate::rule::{AllowRule, Rule, RuleSpec};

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
        let address = request.origin.host().address().or(address);
        let destination = address.map(Destination::of);
        let candidates = self.allow_rules().filter_map(|rule| {
            let (named, located) =
                (names_host(rule, request), destination.is_some_and(|to| contains_address(rule, to)));
            let changes =
                (named || located).then(|| changes(rule, request, destination, named, located))??;
            Some((rule, named, changes))
        });
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_key(|(rule, named, changes)| (changes.len(), !named, rule.line));
        let (rule, _, changes) =
            candidates.into_iter().find(|(rule, _, changes)| would_allow(rule, changes, request, address))?;
        let misses = Vec::from_iter(changes.iter().map(|change| change.describe(rule)));
        (!misses.is_empty()).then_some(Nearest { rule: &rule.name, line: rule.line, misses })
    }
}

/// One change to a rule.
enum Change {
    AddHost(HostPattern),
    AddAddress(IpAddr),
    AllowPlainHttp,
    AddPort(PortRange),
    AddMethod(Method),
    AddPath(PathPattern),
    Extend,
}

impl Change {
    fn describe(&self, rule: &Rule) -> Miss {
        let (key, change) = match self {
            Self::AddHost(host) => ("hosts", format!("add \"{host}\" to `hosts`")),
            Self::AddAddress(address) if rule.networks.is_empty() => (
                "networks",
                format!("set `networks = [\"{address}\"]`, which then applies to all of the rule's hosts"),
            ),
            Self::AddAddress(address) => ("networks", format!("add \"{address}\" to `networks`")),
            Self::AllowPlainHttp => ("plain_http", "set `plain_http = true`".into()),
            Self::AddPort(port) => {
                let ports: Vec<_> = rule.conditions.ports.iter().map(ToString::to_string).collect();
                ("ports", format!("add {port} to `ports`, beside {}", ports.join(", ")))
            }
            Self::AddMethod(method) => ("methods", format!("add \"{method}\" to `methods`")),
            Self::AddPath(path) => ("paths", format!("add \"{path}\" to `paths`")),
            Self::Extend => ("expires", "move `expires`, which has passed, to a later date".into()),
        };
        Miss { key, change }
    }

    fn apply(&self, rule: &mut RuleSpec) {
        match self {
            Self::AddHost(host) => rule.hosts.get_or_insert_default().push(host.clone()),
            Self::AddAddress(address) => rule.networks.get_or_insert_default().push(Network::only(*address)),
            Self::AllowPlainHttp => rule.plain_http = true,
            Self::AddPort(port) => rule.ports.get_or_insert_default().push(*port),
            Self::AddMethod(method) => rule.methods.get_or_insert_default().push(*method),
            Self::AddPath(path) => rule.paths.get_or_insert_default().push(path.clone()),
            Self::Extend => rule.expires = None,
        }
    }
}

/// Makes the changes to a copy of `rule`, and asks for the real verdict. So no change is suggested that would not work.
fn would_allow(rule: &Rule, changes: &[Change], request: Request<'_>, address: Option<IpAddr>) -> bool {
    let mut changed = rule.spec();
    changes.iter().for_each(|change| change.apply(&mut changed));
    let Ok(changed) = AllowRule::new(changed) else { return false };
    let alone = Allowlist::new(vec![changed], Vec::new());
    match address {
        Some(_) => alone.verdict(request, address).is_allowed(),
        None => alone.refusal_before_lookup(request).is_none(),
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
fn changes(
    rule: &Rule,
    request: Request<'_>,
    destination: Option<Destination>,
    named: bool,
    located: bool,
) -> Option<Vec<Change>> {
    let (conditions, origin, mut changes) = (&rule.conditions, request.origin, Vec::new());
    if !rule.hosts.is_empty() && !named {
        let Host::Name(name) = origin.host() else { return None };
        changes.push(Change::AddHost(name.parse().ok()?));
    }
    let is_missing = |to: &Destination| {
        !located && !rule.via_proxy && (!rule.networks.is_empty() || to.class != AddressClass::Public)
    };
    changes.extend(destination.filter(is_missing).map(|to| Change::AddAddress(to.effective)));
    if origin.scheme() == Scheme::Http && !conditions.plain_http {
        changes.push(Change::AllowPlainHttp);
    }
    if !conditions.has_port(origin.port()) {
        changes.push(Change::AddPort(origin.port().to_string().parse().ok()?));
    }
    if !conditions.grants_method(request) {
        changes.push(Change::AddMethod(request.method?));
    }
    if !conditions.grants_path(request) {
        changes.push(Change::AddPath(PathPattern::only(request.path?)?));
    }
    changes.extend(conditions.has_expired().then_some(Change::Extend));
    Some(changes)
}
