//! LEGATE-SEC-003, LEGATE-SEC-004: the indexed matcher and the path matcher agree with naive reference
//! implementations. Those check every rule in order, and share no code with the real matchers.
#![allow(clippy::unwrap_used)]

mod common;

use std::net::IpAddr;

use legate_allowlist::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const NAMES: &[&str] = &["test", "a.test", "b.test", "x.a.test", "y.x.a.test", "xa.test"];
const HOSTS: &[&str] = &["a.test", "b.test", "x.a.test", "*.test", "*.a.test", "*.x.a.test"];
const METHODS: &[&str] = &["GET", "HEAD", "POST"];
const PATTERNS: &[&str] = &["/**", "/", "/a", "/a/**", "/a/*", "/*/b", "/a/b"];
const PATHS: &[&str] = &["/", "/a", "/a/", "/a/b", "/A//b", "/b/b", "/a/b/c"];

/// The tests use only a few hosts in each of these subnets, so that rules overlap. The subnets are in
/// ascending order.
const SUBNETS: &[&str] = &["8.8.8.", "10.0.0.", "127.0.0.", "169.254.0.", "2606::", "fd12::"];
const PUBLIC: [usize; 2] = [0, 4];
const LOOPBACK: usize = 2;
const LINK_LOCAL: usize = 3;
const FIRST_IPV6: usize = 4;

/// A subnet, and a host in it.
type Address = (usize, u8);

fn spell((subnet, host): Address) -> String {
    format!("{}{host}", SUBNETS[subnet])
}

/// An empty list means that the key was left out.
#[derive(Clone, Debug)]
struct NaiveRule {
    hosts: Vec<&'static str>,
    networks: Vec<(Address, Address)>,
    ports: Vec<(u16, u16)>,
    methods: Vec<&'static str>,
    paths: Vec<&'static str>,
    plain_http: bool,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    plain: bool,
    name: &'static str,
    port: u16,
    method: Option<&'static str>,
    path: Option<&'static str>,
    address: Option<Address>,
}

impl NaiveRule {
    fn allows(&self, call: Call) -> bool {
        let address_fits = match call.address {
            None => self.networks.is_empty(),
            Some((LINK_LOCAL, _)) => false,
            Some((subnet, _)) if call.plain && PUBLIC.contains(&subnet) => false,
            Some((subnet, _)) if self.networks.is_empty() => PUBLIC.contains(&subnet),
            Some(at) => self.networks.iter().any(|&(first, last)| {
                first <= at && at <= last && (at.0 != LOOPBACK || first.0 == LOOPBACK && last.0 == LOOPBACK)
            }),
        };
        address_fits && self.allows_but_for_the_address(call)
    }

    fn allows_but_for_the_address(&self, call: Call) -> bool {
        let default_port = call.port == 443 || call.port == 80 && self.plain_http;
        (self.hosts.is_empty() || self.names(call.name))
            && (self.plain_http || !call.plain)
            && (if self.ports.is_empty() { default_port } else { self.lists_port(call.port) })
            && (self.methods.is_empty() || self.methods.iter().any(|&method| Some(method) == call.method))
            && (self.paths.is_empty()
                || self.paths.iter().any(|p| call.path.is_some_and(|path| exact(p, path))))
    }

    fn denies(&self, call: Call) -> bool {
        let holds = |at| self.networks.iter().any(|&(first, last)| first <= at && at <= last);
        let covers = |listed, method| listed == method || (listed, method) == ("GET", "HEAD");
        (self.names(call.name) || call.address.is_some_and(holds))
            && (self.ports.is_empty() || self.lists_port(call.port))
            && (self.methods.is_empty()
                || self.methods.iter().any(|&m| call.method.is_none_or(|c| covers(m, c))))
            && (self.paths.is_empty()
                || self.paths.iter().any(|p| call.path.is_none_or(|path| loose(p, path))))
    }

    fn names(&self, name: &str) -> bool {
        self.hosts
            .iter()
            .any(|host| host.strip_prefix('*').map_or(*host == name, |suffix| name.ends_with(suffix)))
    }

    fn lists_port(&self, port: u16) -> bool {
        self.ports.iter().any(|&(first, last)| first <= port && port <= last)
    }

    fn text(&self) -> String {
        let networks: Vec<_> =
            self.networks.iter().map(|&(a, b)| format!("{}-{}", spell(a), spell(b))).collect();
        let ports: Vec<_> = self.ports.iter().map(|(first, last)| format!("{first}-{last}")).collect();
        let keys = [
            ("hosts", self.hosts.join(",")),
            ("networks", networks.join(",")),
            ("ports", ports.join(",")),
            ("methods", self.methods.join(",")),
            ("paths", self.paths.join(",")),
        ];
        let keys: String = keys
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(key, list)| format!(" {key}={list}"))
            .collect();
        format!("rule{keys}{}", if self.plain_http { " plain_http" } else { "" })
    }
}

fn glob(pattern: &[&str], path: &[&str], star: fn(&str) -> bool) -> bool {
    match (pattern, path) {
        ([], []) | (["**"], _) => true,
        (["*", pattern @ ..], [segment, path @ ..]) => star(segment) && glob(pattern, path, star),
        ([literal, pattern @ ..], [segment, path @ ..]) => literal == segment && glob(pattern, path, star),
        _ => false,
    }
}

fn pieces(text: &str) -> Vec<&str> {
    text.split('/').collect()
}

fn exact(pattern: &str, path: &str) -> bool {
    glob(&pieces(pattern), &pieces(path), |segment| !segment.split(';').next().unwrap().is_empty())
}

/// Matches the path as written, or as a server sees it if the server decodes first and then splits.
fn loose(pattern: &str, path: &str) -> bool {
    let fold = |text: &str| text.to_lowercase().replace("%2f", "/").replace("%61", "a").replace("%3b", ";");
    fn names(text: &str) -> Vec<&str> {
        text.split('/')
            .map(|piece| piece.split(';').next().unwrap())
            .filter(|name| !name.is_empty())
            .collect()
    }
    let folded = fold(path);
    let mut with_empty: Vec<_> =
        folded.split('/').skip(1).map(|piece| piece.split(';').next().unwrap()).collect();
    while with_empty.pop_if(|last| last.is_empty()).is_some() {}
    glob(&pieces(pattern), &pieces(path), |segment| !segment.is_empty())
        || glob(&names(&fold(pattern)), &with_empty, |_| true)
        || glob(&names(&fold(pattern)), &names(&fold(path)), |_| true)
}

fn address() -> impl Strategy<Value = Address> {
    (0..SUBNETS.len(), 1..6u8)
}

fn rule() -> impl Strategy<Value = NaiveRule> {
    let network = (address(), address(), any::<bool>()).prop_map(|(a, b, wide)| {
        let b = if wide && (a.0 < FIRST_IPV6) == (b.0 < FIRST_IPV6) { b } else { (a.0, b.1) };
        (a.min(b), a.max(b))
    });
    let ports = vec(select(&[(80, 80), (80, 443), (443, 8443), (8443, 8443)][..]), 0..3);
    let lists = (
        vec(select(HOSTS), 0..3),
        vec(network, 0..4),
        vec(select(METHODS), 0..3),
        vec(select(PATTERNS), 0..3),
    );
    (lists, ports, any::<bool>())
        .prop_map(|((hosts, networks, methods, paths), ports, plain)| {
            let plain_http = plain && !networks.is_empty();
            NaiveRule { hosts, networks, ports, methods, paths, plain_http }
        })
        .prop_filter("no target", |rule| !rule.hosts.is_empty() || !rule.networks.is_empty())
}

fn deny_rule() -> impl Strategy<Value = NaiveRule> {
    (rule(), any::<bool>()).prop_map(|(mut rule, by_host)| {
        if by_host && !rule.hosts.is_empty() || rule.networks.is_empty() {
            rule.networks.clear();
        } else {
            rule.hosts.clear();
        }
        NaiveRule { plain_http: false, ..rule }
    })
}

fn call() -> impl Strategy<Value = Call> {
    let origin = (prop::bool::weighted(0.25), select(NAMES), select(&[80, 443, 443, 8443][..]));
    let facts = (
        option::weighted(0.9, select(METHODS)),
        option::weighted(0.9, select(PATHS)),
        option::weighted(0.9, address()),
    );
    (origin, facts).prop_map(|((plain, name, port), (method, path, address))| Call {
        plain,
        name,
        port,
        method,
        path,
        address,
    })
}

fn path_of(segments: &'static [&str]) -> impl Strategy<Value = String> {
    vec(select(segments), 0..4).prop_map(|segments| format!("/{}", segments.join("/")))
}

fn pattern() -> impl Strategy<Value = String> {
    (path_of(&["a", "B", "*", "*", ""]), any::<bool>())
        .prop_map(|(start, rest)| if rest { format!("{}/**", start.trim_end_matches('/')) } else { start })
}

fn fragments() -> impl Strategy<Value = String> {
    let pieces = "https:// / / . .. % %2e %25 %2F ; ? & = : @ [ ] :: - * \\ a é 0 10.0.0.1 _method \u{a0} \"";
    vec(select(pieces.split(' ').collect::<Vec<_>>()), 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_agrees_with_reading_every_rule(allow in vec(rule(), 0..24), deny in vec(deny_rule(), 0..4), calls in vec(call(), 48)) {
        let texts = |rules: &[NaiveRule]| rules.iter().map(NaiveRule::text).collect::<Vec<_>>();
        let list = common::allowlist(&texts(&allow), &texts(&deny));
        for call in calls {
            let origin = format!("http{}://{}:{}", if call.plain { "" } else { "s" }, call.name, call.port);
            let (origin, path) = (origin.parse().unwrap(), call.path.map(|path| path.parse().unwrap()));
            let request = Request { origin: &origin, method: call.method.and_then(Method::from_wire), path: path.as_ref() };
            let address = call.address.map(|address| spell(address).parse::<IpAddr>().unwrap());

            let denied_by = deny.iter().position(|rule| rule.denies(call));
            let allowed_by = allow.iter().position(|rule| rule.allows(call));
            let allowed = denied_by.is_none() && allowed_by.is_some();
            let verdict = list.verdict(request, address);
            prop_assert_eq!(verdict.is_allowed(), allowed, "{:?}", call);
            prop_assert_eq!(verdict.line(), denied_by.or(allowed_by).map(|index| index + 1), "{:?}", call);
            prop_assert_eq!(list.admit(request, address.as_slice()).is_ok(), allowed && address.is_some());

            // The rules that the admin is shown never hide a request that is allowed.
            let found = address.as_slice();
            let is_shown = list.allow_rules_for(&origin, found).iter().any(|opening| Some(opening.rule) == verdict.rule());
            let is_closed = list.deny_rules_for(&origin, found).iter().any(|deny| deny.methods.is_empty() && deny.paths.is_empty());
            prop_assert!(!allowed || is_shown && !is_closed, "{:?}", call);

            let hopeless = deny.iter().any(|rule| rule.denies(Call { address: None, ..call }))
                || !allow.iter().any(|rule| rule.allows_but_for_the_address(call));
            prop_assert_eq!(list.refusal_before_lookup(request).is_some(), hopeless, "{:?}", call);
        }
    }

    #[test]
    fn a_prepared_verdict_agrees_with_the_index(allow in vec(rule(), 0..24), deny in vec(deny_rule(), 0..4), calls in vec((call(), address(), 0..3usize), 48)) {
        let texts = |rules: &[NaiveRule]| rules.iter().map(NaiveRule::text).collect::<Vec<_>>();
        let list = common::allowlist(&texts(&allow), &texts(&deny));
        for (call, address, form) in calls {
            // An IPv4 address is also tried as IPv4-mapped IPv6, and behind NAT64.
            let host = match (address.0 < FIRST_IPV6, form) {
                (true, 0) => spell(address),
                (true, _) => format!("[{}{}]", ["::ffff:", "64:ff9b::"][form - 1], spell(address)),
                (false, _) => format!("[{}]", spell(address)),
            };
            let origin = format!("http{}://{host}:{}", if call.plain { "" } else { "s" }, call.port);
            let (origin, path) = (origin.parse().unwrap(), call.path.map(|path| path.parse().unwrap()));
            let request = Request { origin: &origin, method: call.method.and_then(Method::from_wire), path: path.as_ref() };
            if let Some(prepared) = list.prepare(&origin) {
                prop_assert_eq!(prepared.admit(request), list.admit(request, &[]).ok(), "{} {:?}", origin, call);
            }
        }
    }

    #[test]
    fn patterns_agree_with_the_naive_glob(text in pattern(), paths in vec(path_of(&["a", "A", "%61", "B", "b", "", "a;x", ";x", "a%2Fb", "b%3Bx"]), 32)) {
        let pattern: PathPattern = text.parse().unwrap();
        for written in paths {
            let path: Path = written.parse().unwrap();
            prop_assert_eq!(pattern.matches(&path), exact(&text, &written), "{}", path);
            // Servers can interpret a path differently only if it has an encoded slash.
            if loose(&text, &written) || !written.contains("%2F") {
                prop_assert_eq!(pattern.matches_loosely(&path), loose(&text, &written), "{}", path);
            }
        }
    }

    #[test]
    fn what_two_patterns_share_holds_all_that_both_grant(one in pattern(), other in pattern(), paths in vec(path_of(&["a", "B", "c", ""]), 32)) {
        let (one, other): (PathPattern, PathPattern) = (one.parse().unwrap(), other.parse().unwrap());
        let shared = one.shared_with(&other);
        for path in paths.iter().map(|path| path.parse::<Path>().unwrap()).filter(|path| one.matches(path) && other.matches(path)) {
            prop_assert!(shared.as_ref().is_some_and(|shared| shared.matches(&path)) && one.overlaps_loosely(&other), "{}", path);
        }
    }

    #[test]
    fn a_browser_would_not_change_a_path_that_passes(tails in vec(fragments(), 32)) {
        for url in tails.iter().filter_map(|tail| RequestUrl::parse(&format!("https://a.test/{tail}")).ok()) {
            let normalised = url::Url::parse(&url.to_string()).unwrap();
            prop_assert_eq!(normalised.path(), url.path().as_str());
            prop_assert_eq!(RequestUrl::parse(&url.to_string()), Ok(url));
        }
    }

    #[test]
    fn whatever_is_read_reads_back_the_same(texts in vec(fragments(), 32)) {
        fn round_trips<T: std::str::FromStr + ToString + PartialEq>(text: &str) -> bool {
            text.parse::<T>().ok().is_none_or(|value| value.to_string().parse().ok() == Some(value))
        }
        for text in texts {
            prop_assert!(round_trips::<Network>(&text) && round_trips::<HostPattern>(&text), "{}", text);
            prop_assert!(round_trips::<PathPattern>(&text) && round_trips::<PortRange>(&text), "{}", text);
            prop_assert!(round_trips::<Origin>(&text) && round_trips::<RequestUrl>(&text), "{}", text);
        }
    }
}
