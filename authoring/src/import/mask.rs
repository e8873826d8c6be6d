//! Reads a netmask or a prefix length that is in a different cell from its address.

use std::net::Ipv4Addr;

use legate_allowlist::Network;

use super::undecoded;
use super::words::network;

/// Whether this is a netmask or a wildcard mask. No host has an address that starts with 0 or 255.
pub(super) fn is_dotted(word: &str) -> bool {
    word.parse::<Ipv4Addr>().is_ok_and(|mask| matches!(mask.octets(), [0 | 255, ..]))
}

pub(super) fn is_header(header: &str) -> bool {
    let header = header.to_lowercase();
    ["mask", "prefix", "cidr", "bits", "length", "subnet"].iter().any(|word| header.contains(word))
}

/// Reads `24`, `/24`, or a spreadsheet's `24.0`.
pub(super) fn written_length(cell: &str) -> Option<u32> {
    let cell = cell.strip_suffix(".0").unwrap_or(cell);
    cell.trim_start_matches('/').parse().ok().filter(|&length| length <= 128)
}

/// Returns the network that an address and its mask describe.
pub(super) fn join(address: &str, mask: &str) -> Result<Network, String> {
    if mask.is_empty() && address.contains(['/', '-']) {
        return network(address);
    }
    let length = length(mask)?;
    match address.split_once('/') {
        Some((_, own)) if written_length(own) == Some(length) => network(address),
        Some(_) => Err(format!("`{address}` disagrees with the mask `{mask}` beside it; correct one")),
        None => network(&format!("{address}/{length}")),
    }
}

fn length(mask: &str) -> Result<u32, String> {
    undecoded::refuse(mask)?;
    let dotted = mask.parse::<Ipv4Addr>().ok().map(Ipv4Addr::to_bits);
    let contiguous = dotted.filter(|bits| bits.leading_ones() == bits.count_ones()).map(u32::count_ones);
    match contiguous.or_else(|| written_length(mask)) {
        Some(0) => Err(format!(
            "the mask `{mask}` can mean one address or all of them; write the prefix, as in `/32`"
        )),
        Some(length) => Ok(length),
        None => {
            Err(format!("`{mask}` is not a netmask or a prefix length; write it as `255.255.255.0` or `24`"))
        }
    }
}
