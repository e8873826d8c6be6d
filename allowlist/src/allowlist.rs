//! Decides whether a request is allowed. Deny rules are checked first, then forbidden addresses, then allow
//! rules.
//!
//! LEGATE-SEC-003: nothing is allowed by default, and a deny rule always wins. The agent can connect only to
//! an address that passed.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::address::{AddressClass, Destination};
use crate::index::{AllowIndex, DenyIndex};
use crate::origin::{Origin, Scheme};
use crate::path_pattern::PathPattern;
use crate::request::Request;
use crate::rule::{AllowRule, DenyRule, Rule, RuleSpec};
use crate::verdict::{Denial, Verdict};

/// The admin's rules, indexed for fast matching. The default allowlist allows nothing.
#[derive(Default)]
pub struct Allowlist {
    pub(crate) allow: AllowIndex,
    proxied: AllowIndex,
    pub(crate) deny: DenyIndex,
}

/// Proof that the allowlist allowed a request. It holds either the addresses that passed, or permission to
/// use the proxy. Connecting to a target requires this value, and only the allowlist can create it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted(Arc<Admission>);

#[derive(Debug, Default, PartialEq, Eq)]
struct Admission {
    addresses: Vec<SocketAddr>,
    /// The rule that allowed each address.
    rules: Vec<Arc<str>>,
    proxy_rule: Option<Arc<str>>,
}

impl Allowlist {
    /// Indexes the rules, which must be in file order. If several rules match, the first of them decides.
    pub fn new(allow: Vec<AllowRule>, deny: Vec<DenyRule>) -> Self {
        let (proxied, direct) = allow.into_iter().partition(|rule| rule.0.via_proxy);
        Self { allow: AllowIndex::new(direct), proxied: AllowIndex::new(proxied), deny: DenyIndex::new(deny) }
    }

    /// How many allow rules and deny rules there are.
    pub fn rule_counts(&self) -> (usize, usize) {
        (self.allow_rules().count(), self.deny.rules().len())
    }

    pub(crate) fn allow_rules(&self) -> impl Iterator<Item = &Rule> {
        self.allow.rules().iter().chain(self.proxied.rules())
    }

    pub(crate) fn deny_rules(&self) -> &[Rule] {
        self.deny.rules()
    }

    /// The allow rules and the deny rules, in file order and with their default ports filled in.
    pub fn specs(&self) -> (Vec<RuleSpec>, Vec<RuleSpec>) {
        let mut allow: Vec<_> = self.allow_rules().map(Rule::spec).collect();
        allow.sort_by_key(|rule| rule.line);
        (allow, self.deny_rules().iter().map(Rule::spec).collect())
    }

    /// Whether a rule has this name.
    pub fn has_rule(&self, name: &str) -> bool {
        self.allow_rules().chain(self.deny_rules()).any(|rule| &*rule.name == name)
    }

    /// Returns a copy in which no rule has an expiry date, so that expired rules match again.
    pub fn without_expiry(&self) -> Self {
        let mut allow: Vec<_> = self.allow_rules().cloned().map(AllowRule).collect();
        allow.iter_mut().for_each(|rule| Arc::make_mut(&mut rule.0.conditions).expires = None);
        Self::new(allow, self.deny_rules().iter().cloned().map(DenyRule).collect())
    }

    /// Returns a copy with additional deny rules.
    pub fn with_denials(&self, more: Vec<DenyRule>) -> Self {
        let deny = self.deny_rules().iter().cloned().map(DenyRule).chain(more).collect();
        Self::new(self.allow_rules().cloned().map(AllowRule).collect(), deny)
    }

    /// The `paths` of all allow rules.
    pub fn path_patterns(&self) -> impl Iterator<Item = &PathPattern> {
        self.allow_rules().flat_map(|rule| &rule.conditions.paths)
    }

    /// Whether a `via_proxy` rule covers the request. If so, the agent does not resolve the host name, and no
    /// other allow rule applies.
    pub fn goes_via_proxy(&self, request: Request<'_>) -> bool {
        self.proxied.first_match(request, None).is_some()
    }

    /// Checks a request at one address. If the request's host is a literal address, the host is checked
    /// instead of `address`.
    ///
    /// If there is no address, only rules without `networks` can match. Nothing then checks that the name
    /// resolves to a public address.
    pub fn verdict(&self, request: Request<'_>, address: Option<IpAddr>) -> Verdict<'_> {
        Verdict(self.evaluate(request, request.origin.host().address().or(address)))
    }

    /// Returns the denial if no address could change it. This keeps a refused name from being sent to DNS.
    pub fn refusal_before_lookup(&self, request: Request<'_>) -> Option<Verdict<'_>> {
        let denial = if let Some(literal) = request.origin.host().address() {
            self.evaluate(request, Some(literal)).err()
        } else if let Some(rule) = self.deny.first_match(request, None) {
            Some(Denial::DenyRule(rule))
        } else {
            (!self.allow.matches_at_some_address(request) && !self.goes_via_proxy(request))
                .then_some(Denial::NoRule(None))
        };
        denial.map(|denial| Verdict(Err(denial)))
    }

    /// Keeps the addresses that pass, in order and without duplicates. If none passes, returns the most
    /// informative denial. If the request's host is a literal address, the host is checked instead of
    /// `addresses`.
    pub fn admit(&self, request: Request<'_>, addresses: &[IpAddr]) -> Result<Admitted, Verdict<'_>> {
        let literal = request.origin.host().address();
        let addresses = if literal.is_some() { literal.as_slice() } else { addresses };

        let mut admitted = Admission::default();
        if self.goes_via_proxy(request) {
            let rule = self.evaluate(request, None).map_err(|denial| Verdict(Err(denial)))?;
            return Ok(Admitted(Admission { proxy_rule: Some(rule.name.clone()), ..admitted }.into()));
        }
        let mut most_informative = Denial::NoAddress;
        for &address in addresses {
            let socket = SocketAddr::new(address.to_canonical(), request.origin.port());
            match self.evaluate(request, Some(address)) {
                Ok(_) if admitted.addresses.contains(&socket) => {}
                Ok(rule) => {
                    admitted.addresses.push(socket);
                    admitted.rules.push(Arc::clone(&rule.name));
                }
                Err(denial) => {
                    most_informative = std::cmp::min_by_key(most_informative, denial, Denial::rank)
                }
            }
        }
        if !admitted.addresses.is_empty() {
            return Ok(Admitted(admitted.into()));
        }
        let without_address = if addresses.is_empty() { self.refusal_before_lookup(request) } else { None };
        Err(without_address.unwrap_or(Verdict(Err(most_informative))))
    }

    /// Like [`Allowlist::admit`], for the device `name` at its literal address. A device needs no allow rule,
    /// but deny rules still apply.
    pub fn admit_device(&self, request: Request<'_>, name: &str) -> Result<Admitted, Verdict<'_>> {
        let address = request.origin.host().address().ok_or(Verdict(Err(Denial::NoAddress)))?;
        let destination = Destination::of(address);
        match self.deny.first_match(request, Some(destination)) {
            Some(rule) => Err(Verdict(Err(Denial::DenyRule(rule)))),
            None if destination.class == AddressClass::Forbidden => {
                Err(Verdict(Err(Denial::Forbidden(destination))))
            }
            None => {
                Ok(Admitted::at(SocketAddr::new(address.to_canonical(), request.origin.port()), name.into()))
            }
        }
    }

    fn evaluate(&self, request: Request<'_>, address: Option<IpAddr>) -> Result<&Rule, Denial<'_>> {
        let proxied = self.proxied.first_match(request, None);
        let destination = address.filter(|_| proxied.is_none()).map(Destination::of);
        if let Some(rule) = self.deny.first_match(request, destination) {
            return Err(Denial::DenyRule(rule));
        }
        if let Some(denial) = destination.and_then(|to| refusal_of_address(request.origin, to)) {
            return Err(denial);
        }
        proxied
            .or_else(|| self.allow.first_match(request, destination))
            .ok_or_else(|| self.why_unmatched(request, destination))
    }

    fn why_unmatched(&self, request: Request<'_>, destination: Option<Destination>) -> Denial<'_> {
        match destination {
            None if self.allow.matches_at_some_address(request) => Denial::NoAddress,
            None => Denial::NoRule(None),
            Some(destination) => match self.allow.first_match(request, None) {
                Some(rule) => Denial::NotPublic(rule, destination),
                None if destination.class == AddressClass::Loopback
                    && self.allow.matches_but_for_loopback(request, destination) =>
                {
                    Denial::Loopback(destination)
                }
                None => Denial::NoRule(Some(destination)),
            },
        }
    }
}

/// Returns the denial if no rule can admit `origin` at this address.
pub(crate) fn refusal_of_address(origin: &Origin, destination: Destination) -> Option<Denial<'static>> {
    if destination.class == AddressClass::Forbidden {
        Some(Denial::Forbidden(destination))
    } else if origin.scheme() == Scheme::Http && destination.leads_to_public() {
        Some(Denial::PlainHttpToPublic(destination))
    } else {
        None
    }
}

impl fmt::Debug for Allowlist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (allow, deny) = self.rule_counts();
        write!(f, "Allowlist({allow} allow, {deny} deny)")
    }
}

impl Admitted {
    pub(crate) fn at(address: SocketAddr, rule: Arc<str>) -> Self {
        Self(Admission { addresses: vec![address], rules: vec![rule], proxy_rule: None }.into())
    }

    /// The name of the `via_proxy` rule, if the request goes through the proxy.
    pub fn proxy_rule(&self) -> Option<&str> {
        self.0.proxy_rule.as_deref()
    }

    /// The addresses that passed. The list is empty only if the request goes through the proxy. An
    /// IPv4-mapped address is returned as IPv4.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.0.addresses
    }

    /// The name of the rule that allowed `address`, if the address was admitted.
    pub fn rule_for(&self, address: SocketAddr) -> Option<&str> {
        let position = self.0.addresses.iter().position(|&admitted| admitted == address)?;
        self.0.rules.get(position).map(|name| &**name)
    }
}
