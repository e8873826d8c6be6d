//! An entry of a rule's `networks`.
//!
//! LEGATE-SEC-003: a network never matches more addresses than its author meant. Ambiguous notation is
//! refused.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::{IpNet, ip_mask_to_prefix};

use crate::address::Destination;
use crate::error::{ParseError, parse_error};
use crate::host_pattern::HostPattern;
use crate::port::parse_digits;

/// Consecutive addresses of one family: `10.0.0.0/8`, `10.0.0.5` or `10.0.0.5-10.0.0.9`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Network {
    first: IpAddr,
    last: IpAddr,
}

impl Network {
    /// The network that contains only `address`. If `address` embeds an IPv4 address, the network contains
    /// that IPv4 address instead.
    pub fn only(address: IpAddr) -> Self {
        let effective = Destination::of(address).effective;
        Self::between(effective, effective)
    }

    /// Whether `address` is in this network.
    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub(crate) fn bounds(self) -> (IpAddr, IpAddr) {
        (self.first, self.last)
    }

    pub(crate) fn is_inside_loopback(self) -> bool {
        self.first.is_loopback() && self.last.is_loopback()
    }

    /// IPv4-mapped addresses are checked as IPv4, so a network of such addresses is stored as IPv4.
    fn between(first: IpAddr, last: IpAddr) -> Self {
        match (first.to_canonical(), last.to_canonical()) {
            (first @ IpAddr::V4(_), last @ IpAddr::V4(_)) => Self { first, last },
            _ => Self { first, last },
        }
    }

    fn from_cidr(address: &str, prefix: &str) -> Result<Self, ParseError> {
        let address = parse_address(address)?;
        let full = if address.is_ipv4() { 32 } else { 128 };
        let Some(block) = parse_digits(prefix).and_then(|length| IpNet::new(address, length).ok()) else {
            // Masks are refused as ambiguous: `0.0.0.0` means every address as a netmask, but one host in an
            // ACL.
            let length = prefix.parse().ok().and_then(|mask| ip_mask_to_prefix(mask).ok());
            return Err(match length.and_then(|length| IpNet::new(address, length).ok()) {
                Some(block) if block.prefix_len() > 0 => {
                    parse_error!("`{prefix}` is a netmask; write the prefix length: `{}`", block.trunc())
                }
                _ => parse_error!("`/{prefix}` is not a prefix length; write a number from 0 to {full}"),
            });
        };
        if block.network() != address {
            return Err(parse_error!(
                "`{block}` has host bits set; write `{}` for the whole network, or `{address}/{full}` for the one \
                 address",
                block.trunc()
            ));
        }
        Ok(Self::between(address, block.broadcast()))
    }

    fn from_range(first: IpAddr, last: &str) -> Result<Self, ParseError> {
        if let (IpAddr::V4(first), Some(octet)) = (first, parse_digits(last)) {
            let [a, b, c, _] = first.octets();
            let last = Ipv4Addr::new(a, b, c, octet);
            return Err(parse_error!("a range needs both addresses in full; write `{first}-{last}`"));
        }
        let last = parse_address(last)?;
        if first.is_ipv4() != last.is_ipv4() {
            Err(parse_error!("`{first}-{last}` mixes IPv4 and IPv6; write one entry for each family"))
        } else if first > last {
            Err(parse_error!(
                "`{first}-{last}` runs backwards; put the lower address first: `{last}-{first}`"
            ))
        } else {
            Ok(Self::between(first, last))
        }
    }

    fn as_block(self) -> Option<IpNet> {
        let length = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => (first.to_bits() ^ last.to_bits()).leading_zeros(),
            (IpAddr::V6(first), IpAddr::V6(last)) => (first.to_bits() ^ last.to_bits()).leading_zeros(),
            _ => return None,
        };
        let block = IpNet::new(self.first, length.try_into().ok()?).ok()?;
        ((block.network(), block.broadcast()) == self.bounds()).then_some(block)
    }
}

impl FromStr for Network {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.contains("://") {
            return Err(parse_error!(
                "`networks` takes no URL; write the address alone, or put the name under `hosts`"
            ));
        }
        if let Some((address, prefix)) = text.split_once('/') {
            return Self::from_cidr(address.trim(), prefix.trim());
        }
        match text.split_once('-') {
            Some((first, last)) if !is_name(text) => {
                Self::from_range(parse_address(first.trim())?, last.trim())
            }
            _ => parse_address(text).map(|address| Self::between(address, address)),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.parse::<HostPattern>().is_ok()
}

fn parse_address(text: &str) -> Result<IpAddr, ParseError> {
    text.parse().map_err(|_| diagnose_address(text))
}

fn diagnose_address(text: &str) -> ParseError {
    let fixed = text.trim_end_matches(".*");
    let octets: Option<Vec<u8>> = fixed.split('.').map(parse_digits).collect();
    match octets.as_deref() {
        Some(&[a, b, c, d]) if fixed == text => parse_error!(
            "`{text}` has a leading zero, which some programs read as octal; write `{}` if it is decimal",
            Ipv4Addr::new(a, b, c, d)
        ),
        Some(octets @ ([_] | [_, _] | [_, _, _])) if fixed != text => {
            let start = Ipv4Addr::from(std::array::from_fn(|index| octets.get(index).copied().unwrap_or(0)));
            parse_error!("`networks` takes no wildcard; write `{start}/{}`", 8 * octets.len())
        }
        _ if is_name(text) => {
            parse_error!("`networks` takes addresses, not names; put `{text}` under `hosts`")
        }
        _ => parse_error!(
            "`{text}` is not an IP address; write one network per entry, with no port, brackets or zone: \
             `10.0.0.5`, `10.0.0.0/24`, `10.0.0.5-10.0.0.9` or `fd12::/64`"
        ),
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_block() {
            _ if self.first == self.last => write!(f, "{}", self.first),
            Some(block) => write!(f, "{block}"),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Network({self})")
    }
}
