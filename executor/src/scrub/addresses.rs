//! Private addresses in a text, which a model's provider has no business learning.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use legate_allowlist::AddressClass;

/// What an address is written with.
pub(super) const BYTES: &[u8] = b"0123456789abcdefABCDEF.:";

pub(super) fn private_in(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut next_v4, mut next_v6) = (0, 0);
    let v4 = memchr::memchr_iter(b'.', text).filter_map(move |dot| {
        let found = (dot >= next_v4).then(|| ipv4_around(text, dot))??;
        next_v4 = found.end;
        Some(found)
    });
    let v6 = memchr::memchr_iter(b':', text).filter_map(move |colon| {
        let found = (colon >= next_v6).then(|| ipv6_around(text, colon))??;
        next_v6 = found.end;
        Some(found)
    });
    v4.chain(v6)
}

/// The private address whose first dot is at `dot`.
fn ipv4_around(text: &[u8], dot: usize) -> Option<Range<usize>> {
    let start = dot - text[..dot].iter().rev().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let (mut octets, mut end) = ([0; 4], start);
    for (index, octet) in octets.iter_mut().enumerate() {
        let from = if index == 0 { start } else { (text.get(end) == Some(&b'.')).then_some(end + 1)? };
        end = from + text[from..].iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
        *octet =
            std::str::from_utf8(&text[from..end]).ok().filter(|digits| digits.len() <= 3)?.parse().ok()?;
    }
    let address = Ipv4Addr::from(octets);
    let is_private =
        matches!(AddressClass::of(IpAddr::V4(address)), AddressClass::Private | AddressClass::Loopback);
    (is_private || address.is_link_local()).then_some(start..end)
}

/// The unique-local or link-local address whose first colon is at `colon`.
fn ipv6_around(text: &[u8], colon: usize) -> Option<Range<usize>> {
    const LONGEST: usize = 39;
    let start = colon.checked_sub(4).filter(|&start| text[start].eq_ignore_ascii_case(&b'f'))?;
    let longest = text[start..]
        .iter()
        .take(LONGEST)
        .take_while(|&&byte| byte.is_ascii_hexdigit() || byte == b':')
        .count();
    // A port or a colon of the sentence may follow it.
    let parse = |length| {
        Some((std::str::from_utf8(&text[start..start + length]).ok()?.parse::<Ipv6Addr>().ok()?, length))
    };
    let (address, length) = (6..=longest).rev().find_map(parse)?;
    (address.is_unique_local() || address.is_unicast_link_local()).then_some(start..start + length)
}
