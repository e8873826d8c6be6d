//! An entry of a rule's `hosts`.
//!
//! LEGATE-SEC-003: a pattern never matches more hosts than its author meant.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::error::{ParseError, parse_error};
use crate::host::{Host, HostName};
use crate::port::parse_port;

/// Matches either one name (`api.corp.example`) or every name below a domain (`*.corp.example`).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    name: HostName,
    wildcard: bool,
}

impl HostPattern {
    /// The name, without any `*.`.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        name.strip_suffix(self.name())
            .is_some_and(|rest| if self.wildcard { rest.ends_with('.') } else { rest.is_empty() })
    }

    fn read(text: &str) -> Option<Self> {
        let below = text.strip_prefix("*.");
        match Host::from_url(below.unwrap_or(text))? {
            Host::Name(name) => Some(Self { name, wildcard: below.is_some() }),
            Host::Address(_) => None,
        }
    }
}

impl FromStr for HostPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let pattern = Self::read(text).ok_or_else(|| diagnose(text))?;
        // An IPv4 range such as `10.0.0.9-10` is also a well-formed name. The decoded pattern is checked too,
        // so that no encoding of a range passes as a name.
        let decoded = pattern.to_string();
        let range = [text, &decoded].into_iter().find(|variant| looks_like_addresses(variant));
        range.map_or(Ok(pattern), |range| Err(diagnose(range)))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.wildcard { "*." } else { "" }, self.name)
    }
}

fn diagnose(text: &str) -> ParseError {
    // Messages quote only the host, because a pasted URL may contain a password or a token.
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    let authority = authority.rsplit('@').next().unwrap_or_default();
    let (host, port) = match authority.rsplit_once(':').map(|(host, port)| (host, parse_port(port))) {
        Some((host, Some(port))) => (host, Some(port)),
        _ => (authority, None),
    };

    if let Some(addresses) = [text, host].into_iter().find(|text| looks_like_addresses(text)) {
        let addresses = addresses.trim_matches(['[', ']']);
        return parse_error!("`hosts` takes names, not addresses; put `{addresses}` under `networks`");
    }
    if let Some(Host::Address(address)) = Host::from_url(host) {
        return parse_error!(
            "`{host}` is the address {address}, and `hosts` takes names; put it under `networks`"
        );
    }
    if let Some(pattern) = HostPattern::read(host) {
        let ports = port.map(|port| format!(", with {port} under `ports`")).unwrap_or_default();
        return parse_error!("`hosts` takes names with no scheme, port or path; write `{pattern}`{ports}");
    }
    if let Some(name) = host.strip_prefix('.').and_then(HostPattern::read) {
        return parse_error!(
            "a host cannot start with a dot; write `*.{name}` for the names below it, and `{name}` for the domain itself"
        );
    }
    if host.contains('*') {
        let parent = host.rsplit('*').next().and_then(|tail| HostPattern::read(tail.split_once('.')?.1));
        let parent = parent.as_ref().map_or("corp.example", HostPattern::name);
        return parse_error!(
            "in `{host}`, `*` can only be the whole first label, before a domain; list each name, or write \
             `*.{parent}` for every name below that domain"
        );
    }
    parse_error!(
        "`{host}` is not a host name; write one per entry, such as `api.corp.example` or `*.corp.example`"
    )
}

fn looks_like_addresses(text: &str) -> bool {
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && text.contains('.')
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'*' | b'/' | b'-' | b' '));
    let first = text.split(['/', '-']).next().unwrap_or_default();
    is_numeric || first.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_ipv6())
}
