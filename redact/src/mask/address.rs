//! Finds private IP addresses in a text, so that a model's provider does not learn them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use legate_allowlist::AddressClass;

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
    // This is the middle of a longer series of numbers, such as an OID.
    if matches!(text[..start], [.., b'0'..=b'9', b'.']) {
        return None;
    }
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
    const MAX_LENGTH: usize = 39;
    let start = colon.checked_sub(4)?;
    // fc00::/7 and fe80::/10.
    let first_group = u16::from_str_radix(std::str::from_utf8(&text[start..colon]).ok()?, 16).ok()?;
    if !matches!(first_group, 0xfc00..=0xfdff | 0xfe80..=0xfebf) {
        return None;
    }
    let longest = text[start..]
        .iter()
        .take(MAX_LENGTH)
        .take_while(|&&byte| byte.is_ascii_hexdigit() || byte == b':')
        .count();
    // A port, or a colon that belongs to the sentence, may follow the address.
    let before_last_colon = text[start..start + longest].iter().rposition(|&byte| byte == b':')?;
    let is_address = |&length: &usize| {
        std::str::from_utf8(&text[start..start + length]).is_ok_and(|text| text.parse::<Ipv6Addr>().is_ok())
    };
    [longest, before_last_colon].into_iter().find(is_address).map(|length| start..start + length)
}
