//! Normalises hosts, so that two hosts can be compared byte for byte.
//!
//! LEGATE-SEC-003: every variant of a name or an address gets the same verdict.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::Deref;
use std::str::FromStr;

use crate::error::{ParseError, parse_error};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// This limit bounds the work of IDNA. The longest name still fits, even in percent-encoded UTF-8.
const MAX_WRITTEN_BYTES: usize = 12 * MAX_NAME_BYTES;

/// A DNS name or an IP address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A name, which must be resolved.
    Name(HostName),
    /// An address, parsed from any notation that a URL allows.
    Address(IpAddr),
}

/// A DNS name after IDNA: ASCII, in lower case, with no empty label and no final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(Box<str>);

impl Host {
    /// The address, if the host is a literal one.
    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Name(_) => None,
            Self::Address(address) => Some(*address),
        }
    }

    /// Parses a host as it appears in a URL, where an IPv6 address is in brackets.
    pub(crate) fn from_url(text: &str) -> Option<Self> {
        if text.len() > MAX_WRITTEN_BYTES {
            return None;
        }
        match url::Host::parse(text).ok()? {
            url::Host::Domain(name) => HostName::from_ascii(name).map(Self::Name),
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.into())),
        }
    }
}

impl FromStr for Host {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let bare_ipv6 = text.parse::<Ipv6Addr>().ok().map(|address| Self::Address(address.into()));
        bare_ipv6.or_else(|| Self::from_url(text)).ok_or_else(|| {
            parse_error!("`{text}` is not a host; write a name such as `api.corp.example`, or an IP address")
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl HostName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// This is stricter than a URL parser, which also allows `*` and empty labels. DNS resolvers disagree on
    /// what such names mean.
    fn from_ascii(mut name: String) -> Option<Self> {
        if name.ends_with('.') {
            name.pop();
        }
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label)).then(|| Self(name.into()))
    }
}

impl Deref for HostName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
