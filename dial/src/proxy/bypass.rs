//! `NO_PROXY`: the hosts that are reached directly. Names are compared, never resolved.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

/// A list of entries, separated by commas or spaces. An entry is `*`, a name, an address or a CIDR block. A
/// name also covers every name below it. A name or an address may have a port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NoProxy(Vec<(Hosts, Option<u16>)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    All,
    Domain(String),
    Network(IpNet),
}

impl NoProxy {
    /// Parses the list, and skips entries that it does not understand. Use this for an environment variable
    /// that other programs share.
    pub fn lenient(text: &str) -> Self {
        Self(entries(text).filter_map(parse_entry).collect())
    }

    pub(crate) fn covers(&self, host: &str, port: u16) -> bool {
        let (address, name) = (host.parse::<IpAddr>().ok(), host.trim_end_matches('.').to_lowercase());
        self.0.iter().filter(|(_, only_port)| only_port.is_none_or(|only| only == port)).any(|(hosts, _)| {
            match hosts {
                Hosts::All => true,
                Hosts::Network(network) => {
                    address.is_some_and(|address| network.contains(&address.to_canonical()))
                }
                Hosts::Domain(domain) => {
                    address.is_none()
                        && name
                            .strip_suffix(domain)
                            .is_some_and(|labels| labels.is_empty() || labels.ends_with('.'))
                }
            }
        })
    }
}

impl FromStr for NoProxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entries = entries(text).map(parse_entry).collect::<Option<_>>();
        entries.map(Self).ok_or(
            "write `*`, a name such as `.corp.example` or `api.example:8443`, an address, or a CIDR block",
        )
    }
}

impl FromIterator<Self> for NoProxy {
    fn from_iter<I: IntoIterator<Item = Self>>(lists: I) -> Self {
        Self(lists.into_iter().flat_map(|list| list.0).collect())
    }
}

fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\t', '\n']).filter(|entry| !entry.is_empty())
}

fn parse_entry(entry: &str) -> Option<(Hosts, Option<u16>)> {
    let one = |address: IpAddr| Hosts::Network(address.into());
    if let Some(hosts) = entry
        .parse()
        .map(Hosts::Network)
        .ok()
        .or_else(|| entry.trim_matches(['[', ']']).parse().map(one).ok())
    {
        return Some((hosts, None));
    }
    if let Ok(socket) = entry.parse::<SocketAddr>() {
        return Some((one(socket.ip()), Some(socket.port())));
    }
    let (name, port) = match entry.rsplit_once(':') {
        Some((name, port)) => (name, Some(port.parse().ok()?)),
        None => (entry, None),
    };
    if name == "*" {
        return Some((Hosts::All, port));
    }
    let domain = name.strip_prefix("*.").unwrap_or(name).trim_matches('.').to_lowercase();
    // An entry without letters is a partial address or an address range. As a name, it would match nothing.
    let is_name = domain.contains(char::is_alphabetic)
        && domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_name.then_some((Hosts::Domain(domain), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_cover_what_people_mean_by_them() {
        let list: NoProxy =
            ".corp.test, 127.0.0.0/8,api.test:8443 *.Lab.Test,[fd00::1]:443,::1".parse().unwrap();
        for (host, port, covered) in [
            ("a.b.CORP.test.", 443, true),
            ("corp.test", 443, true),
            ("notcorp.test", 443, false),
            ("x.lab.test", 1, true),
            ("127.9.9.9", 1, true),
            ("::1", 1, true),
            ("api.test", 8443, true),
            ("api.test", 443, false),
            ("fd00::1", 443, true),
            ("fd00::1", 444, false),
            ("10.0.0.1", 443, false),
        ] {
            assert_eq!(list.covers(host, port), covered, "{host}:{port}");
        }
        assert!(NoProxy::lenient("<local>,*").covers("10.0.0.1", 443));
        assert!(
            ["10.*", "10.1", "10.0.0.5-10.0.0.9", "https://a.test"]
                .iter()
                .all(|entry| entry.parse::<NoProxy>().is_err())
        );
    }
}
