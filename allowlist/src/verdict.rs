//! The allowlist's decision, and its explanation.

use std::fmt;

use crate::address::Destination;
use crate::rule::Rule;

/// Whether a request is allowed or denied, and why. `Display` names addresses and rules, so show it only to
/// the local admin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Verdict<'a>(pub(crate) Result<&'a Rule, Denial<'a>>);

/// Why a request was denied. The variants are ordered from most to least informative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Denial<'a> {
    DenyRule(&'a Rule),
    Forbidden(Destination),
    PlainHttpToPublic(Destination),
    /// The rule would match, but it has no `networks` and the address is not public.
    NotPublic(&'a Rule, Destination),
    Loopback(Destination),
    NoRule(Option<Destination>),
    NoAddress,
}

impl Denial<'_> {
    /// When every address of a name is denied, the denial with the lowest rank is reported.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Self::DenyRule(_) => 0,
            Self::Forbidden(_) => 1,
            Self::PlainHttpToPublic(_) => 2,
            Self::NotPublic(..) => 3,
            Self::Loopback(_) => 4,
            Self::NoRule(_) => 5,
            Self::NoAddress => 6,
        }
    }
}

impl<'a> Verdict<'a> {
    /// Whether the request may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.0.is_ok()
    }

    /// Whether this is a denial that no allow rule can override.
    pub fn is_final(&self) -> bool {
        matches!(self.0, Err(Denial::DenyRule(_) | Denial::Forbidden(_) | Denial::PlainHttpToPublic(_)))
    }

    /// The name of the rule that decided, if any.
    pub fn rule(&self) -> Option<&'a str> {
        self.deciding_rule().map(|rule| &*rule.name)
    }

    /// The line of the rule that decided, if any.
    pub fn line(&self) -> Option<usize> {
        self.deciding_rule().map(|rule| rule.line)
    }

    fn deciding_rule(&self) -> Option<&'a Rule> {
        match self.0 {
            Ok(rule) | Err(Denial::DenyRule(rule)) => Some(rule),
            Err(_) => None,
        }
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Ok(rule) if rule.via_proxy => {
                write!(
                    f,
                    "allowed by rule `{}` (line {}), through the proxy, which resolves the name",
                    rule.name, rule.line
                )
            }
            Ok(rule) => write!(f, "allowed by rule `{}` (line {})", rule.name, rule.line),
            Err(Denial::DenyRule(rule)) => write!(f, "denied by rule `{}` (line {})", rule.name, rule.line),
            Err(Denial::Forbidden(address)) => write!(
                f,
                "no rule can open {address}: it is a link-local, cloud metadata, unspecified, multicast, \
                 broadcast or unsafe tunnel address"
            ),
            Err(Denial::PlainHttpToPublic(address)) => {
                write!(f, "plain HTTP never goes to a public address, and {address} is public; use https")
            }
            Err(Denial::NotPublic(rule, address)) => write!(
                f,
                "rule `{}` (line {}) has `hosts` but no `networks`, so it reaches only public addresses, and {address} is {}; \
                 add `networks` to the rule",
                rule.name, rule.line, address.class
            ),
            Err(Denial::Loopback(address)) => write!(
                f,
                "no allow rule covers this scheme, host, port, method and path at {address}; for that address, \
                 a rule's network must also lie wholly inside loopback"
            ),
            Err(Denial::NoRule(Some(address))) => {
                write!(f, "no allow rule covers this scheme, host, port, method and path at {address}")
            }
            Err(Denial::NoRule(None)) => {
                f.write_str("no allow rule covers this scheme, host, port, method and path")
            }
            Err(Denial::NoAddress) => {
                f.write_str("the host's address is unknown, and no rule allows the request without one")
            }
        }
    }
}

/// The rule itself is not printed, because a rule may list 100,000 networks.
impl fmt::Debug for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Verdict({self})")
    }
}
