//! LEGATE-SEC-003: tests what the rules allow and deny, case by case. Nothing here opens a socket.
#![allow(clippy::unwrap_used)]

mod common;

use std::net::{IpAddr, SocketAddr};

use common::spec;
use legate_allowlist::*;

fn allowlist(allow: &[&str], deny: &[&str]) -> Allowlist {
    common::allowlist(allow, deny)
}

fn get(url: &RequestUrl) -> Request<'_> {
    Request { origin: url.origin().unwrap(), method: Some(Method::Get), path: Some(url.path()) }
}

/// A call is `METHOD URL [ADDRESS]`, and the method `TCP` leaves method and path unknown.
fn verdict<'a>(list: &'a Allowlist, call: &str) -> Verdict<'a> {
    let words: Vec<_> = call.split(' ').collect();
    let url = RequestUrl::parse(words[1]).unwrap();
    let method = Method::from_wire(words[0]);
    let request = Request { method, path: method.and(Some(url.path())), ..get(&url) };
    list.verdict(request, words.get(2).map(|address| address.parse().unwrap()))
}

/// Each line is `OUTCOME CALL`: `+rule` allows, `-rule` denies, and `-` denies with no rule deciding.
#[track_caller]
fn check(list: &Allowlist, table: &str) {
    for line in table.trim().lines() {
        let (expected, call) = line.trim().split_once(' ').unwrap();
        let verdict = verdict(list, call);
        let outcome =
            format!("{}{}", if verdict.is_allowed() { "+" } else { "-" }, verdict.rule().unwrap_or(""));
        assert_eq!(outcome, expected, "{call}: {verdict}");
    }
}

fn addresses(text: &str) -> Vec<IpAddr> {
    text.split_whitespace().map(|address| address.parse().unwrap()).collect()
}

#[test]
fn nothing_is_allowed_by_default() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let list = shared(Allowlist::default());
    assert_eq!(list.rule_counts(), (0, 0));
    check(&list, "- GET https://a.test 8.8.8.8\n- GET https://10.0.0.1\n- TCP https://a.test");
}

#[test]
fn a_rule_matches_when_all_its_keys_do() {
    let rule = "m hosts=a.test,b.test networks=10.20.0.0/16,10.0.0.5-10.0.0.9 ports=443,9090-9099 methods=GET \
                paths=/api/v1/**";
    check(
        &allowlist(&[rule], &[]),
        "+m GET https://a.test/api/v1/query 10.20.255.255
         +m GET https://b.test:9099/api/v1 10.0.0.9
         +m GET https://b.test:9090/api/v1/ 10.0.0.5
         - GET https://c.test/api/v1/query 10.20.0.1
         - GET https://10.20.0.1/api/v1/query
         - GET https://a.test/api/v1/query 10.21.0.0
         - GET https://a.test/api/v1/query 10.0.0.10
         - GET https://a.test/api/v1/query 8.8.8.8
         - GET https://a.test:9100/api/v1/query 10.20.0.1
         - POST https://a.test/api/v1/query 10.20.0.1
         - HEAD https://a.test/api/v1/query 10.20.0.1
         - GET https://a.test/api/v10 10.20.0.1
         - GET https://a.test/API/v1/query 10.20.0.1
         - GET http://a.test:443/api/v1/query 10.20.0.1",
    );
}

#[test]
fn plain_http_is_opt_in_and_never_public() {
    check(
        &allowlist(&["tls networks=192.168.0.0/16", "plain networks=10.0.0.0/8,8.0.0.0/8 plain_http"], &[]),
        "+tls DELETE https://192.168.0.1/any
         - GET https://192.168.0.1:80
         - GET http://192.168.0.1
         +plain GET http://10.0.0.1
         +plain GET https://10.0.0.1
         +plain GET http://any.test 10.0.0.1
         - GET http://10.0.0.1:8080
         +plain GET https://8.8.8.8
         - GET http://8.8.8.8
         - GET http://[64:ff9b::808:808]
         - GET http://[64:ff9b:1::808:808]",
    );
}

#[test]
fn hosts_alone_reach_public_addresses_under_any_spelling_of_the_name() {
    check(
        &allowlist(&["h hosts=API.test.,*.corp.test,bücher.test"], &[]),
        "+h GET https://api.test 8.8.8.8
         +h GET https://Api.TEST. 2606:4700::1
         +h GET https://xn--bcher-kva.test 8.8.8.8
         +h GET https://BÜCHER。test 8.8.8.8
         +h GET https://a.corp.test 8.8.8.8
         +h GET https://a.b.corp.test 64:ff9b::808:808
         - GET https://corp.test 8.8.8.8
         - GET https://evilcorp.test 8.8.8.8
         - GET https://a.corp.test.evil.test 8.8.8.8
         - GET https://a.api.test 8.8.8.8
         - GET https://api.test 10.0.0.1
         - GET https://api.test 127.0.0.1
         - GET https://api.test fd12::1
         - GET https://api.test 64:ff9b::a00:1
         - GET https://api.test 64:ff9b:1::808:808",
    );
}

#[test]
fn deny_wins_and_a_key_that_it_lacks_matches_everything() {
    let deny = [
        "cards networks=10.20.99.0/24",
        "hr hosts=*.hr.test",
        "admin hosts=a.test paths=/admin/**",
        "narrow networks=10.1.0.0/16 ports=80 methods=GET,DELETE",
    ];
    check(
        &allowlist(&["all networks=10.0.0.0/8 ports=1-65535 plain_http"], &deny),
        "-cards PUT http://10.20.99.1:7/x
         -cards GET https://a.test 10.20.99.255
         +all GET https://a.test 10.20.100.0
         -hr GET https://PAY.hr.test.:8443 10.0.0.1
         -admin GET https://a.test//Admin;x/%75sers 10.0.0.1
         +all GET https://a.test/administer 10.0.0.1
         -narrow DELETE http://10.1.0.1
         -narrow HEAD http://10.1.0.1
         +all POST http://10.1.0.1
         +all DELETE http://10.1.0.1:81",
    );
}

#[test]
fn the_first_rule_in_the_file_decides() {
    let allow =
        ["wide networks=8.0.0.0/8 methods=GET", "both hosts=a.test networks=8.8.8.8", "name hosts=a.test"];
    let list = allowlist(&allow, &["net networks=9.0.0.0/8", "host hosts=b.test"]);
    check(
        &list,
        "+wide GET https://a.test 8.8.8.8
         +both PUT https://a.test 8.8.8.8
         +name PUT https://a.test 8.8.4.4
         -net GET https://b.test 9.9.9.9",
    );
    assert_eq!(verdict(&list, "PUT https://a.test 8.8.8.8").line(), Some(2));
    assert_eq!(list.rule_counts(), (3, 2));
}

#[test]
fn an_unknown_fact_fails_an_allow_and_holds_a_deny() {
    let allow = [
        "name hosts=a.test,b.test,c.test",
        "net hosts=n.test networks=10.0.0.0/8",
        "path hosts=p.test paths=/**",
        "method hosts=m.test methods=GET",
    ];
    let deny = ["net networks=8.0.0.0/8", "path hosts=b.test paths=/x", "method hosts=c.test methods=PUT"];
    check(
        &allowlist(&allow, &deny),
        "+name TCP https://a.test
         - GET https://n.test
         - TCP https://p.test 9.9.9.9
         - TCP https://m.test 9.9.9.9
         -path TCP https://b.test
         -method TCP https://c.test",
    );
}

#[test]
fn every_spelling_of_an_address_is_judged_as_that_address() {
    let hosts = "10.0.0.1 10.0.0.1. 167772161 0xa000001 012.0.0.1 10.1 0xA.0.1 %310.0.0.1 １０.0.0.1 \
                 [::ffff:10.0.0.1] [::ffff:a00:1] [64:ff9b::a00:1] [64:ff9b:1::a00:1] [2002:a00:1::7]";
    for host in hosts.split(' ') {
        let all = "all networks=0.0.0.0/0,::/0";
        check(&allowlist(&["one networks=10.0.0.1"], &[]), &format!("+one GET https://{host} 8.8.8.8"));
        check(&allowlist(&[all], &["one networks=10.0.0.1"]), &format!("-one GET https://{host} 8.8.8.8"));
        check(&allowlist(&["v6 networks=::/0,64:ff9b::/96"], &[]), &format!("- GET https://{host}"));
    }
}

#[test]
fn a_deny_written_in_ipv6_catches_an_embedding_address() {
    let deny = ["nat networks=64:ff9b::/96,2002::/16", "mapped networks=::ffff:10.0.0.0/104"];
    check(
        &allowlist(&["all networks=0.0.0.0/0"], &deny),
        "-nat GET https://[64:ff9b::808:808]
         -nat GET https://a.test 2002:808:808::1
         +all GET https://8.8.8.8
         -mapped GET https://[::ffff:10.0.0.1]
         -mapped GET https://10.0.0.1",
    );
}

#[test]
fn no_rule_opens_a_forbidden_address() {
    let forbidden = "169.254.169.254 fe80::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 192.0.0.192 \
                     100.100.100.200 168.63.129.16 0.0.0.0 :: 224.0.0.1 \
                     ff02::1 255.255.255.255 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 ::a00:1";
    for address in addresses(forbidden) {
        let list = allowlist(&["name hosts=a.test", &format!("net networks={address},0.0.0.0/0,::/0")], &[]);
        check(&list, &format!("- GET https://a.test {address}"));
    }
}

#[test]
fn loopback_needs_a_network_wholly_inside_it() {
    check(
        &allowlist(&["wide networks=0.0.0.0/0,::/0,126.0.0.0/7,127.0.0.1-128.0.0.0,::/127"], &[]),
        "- GET https://127.0.0.1
         - GET https://[::1]
         - GET https://[::ffff:127.0.0.1]
         +wide GET https://126.0.0.1",
    );
    check(
        &allowlist(&["lo networks=0.0.0.0/0,127.0.0.0/24", "lo6 networks=::1"], &[]),
        "+lo GET https://127.0.0.9
         +lo GET https://[::ffff:127.0.0.1]
         +lo6 GET https://[::1]
         - GET https://127.0.1.0
         - GET https://[64:ff9b::7f00:1]
         - GET https://[2002:7f00:1::]",
    );
}

#[test]
fn a_name_that_no_address_could_help_is_refused_before_lookup() {
    let allow =
        ["name hosts=*.a.test networks=10.0.0.0/8", "net networks=10.0.0.0/8 ports=8443 paths=/v1/*/x,/y"];
    let list = allowlist(&allow, &["no hosts=no.a.test"]);
    for (url, refused) in [
        ("https://yes.a.test", false),
        ("https://no.a.test", true),
        ("https://yes.a.test:444", true),
        ("http://yes.a.test:443", true),
        ("https://other.test/y", true),
        ("https://other.test:8443/y", false),
        ("https://other.test:8443/v1/a/x", false),
        ("https://other.test:8443/v1/a/z", true),
        ("https://10.0.0.1:8443/y", false),
        ("https://11.0.0.1:8443/y", true),
    ] {
        assert_eq!(list.refusal_before_lookup(get(&url.parse().unwrap())).is_some(), refused, "{url}");
    }
}

#[test]
fn only_addresses_that_passed_are_admitted() {
    let list = allowlist(&["net networks=10.0.0.0/8", "name hosts=a.test"], &["no networks=10.9.0.0/16"]);
    let socket = |text: &str| text.parse::<SocketAddr>().unwrap();
    let url = "https://a.test".parse().unwrap();

    let resolved = addresses("127.0.0.1 8.8.8.8 10.9.0.1 ::ffff:10.0.0.1 10.0.0.1");
    let admitted = list.admit(get(&url), &resolved).unwrap();
    assert_eq!(admitted.addresses(), [socket("8.8.8.8:443"), socket("10.0.0.1:443")]);
    assert_eq!(admitted.rule_for(socket("8.8.8.8:443")), Some("name"));
    assert_eq!(admitted.rule_for(socket("10.0.0.1:443")), Some("net"));
    assert_eq!(admitted.rule_for(socket("10.9.0.1:443")), None);

    let denial = list.admit(get(&url), &addresses("127.0.0.1 10.9.0.1 169.254.0.1")).unwrap_err();
    assert_eq!(denial.rule(), Some("no"));
    assert!(!list.admit(get(&url), &[]).unwrap_err().is_allowed());

    let literal = "https://10.0.0.2".parse().unwrap();
    for resolved in [&resolved[..], &[]] {
        assert_eq!(list.admit(get(&literal), resolved).unwrap().addresses(), [socket("10.0.0.2:443")]);
    }
}

#[test]
fn the_reason_tells_the_admin_what_is_wrong() {
    let list =
        allowlist(&["name hosts=a.test", "net networks=0.0.0.0/0 ports=80 plain_http"], &["no hosts=b.test"]);
    for (call, reason) in [
        ("GET https://a.test 8.8.8.8", "allowed by rule `name` (line 1)"),
        ("GET https://b.test", "denied by rule `no` (line 1)"),
        ("GET https://a.test 10.0.0.1", "10.0.0.1 is private; add `networks`"),
        ("GET http://a.test 8.8.8.8", "plain HTTP never goes to a public address"),
        ("GET http://127.0.0.1", "wholly inside loopback"),
        ("GET http://127.0.0.1:81", "method and path at 127.0.0.1."),
        ("GET http://[::ffff:a9fe:1]", "no rule can open 169.254.0.1 (written ::ffff:169.254.0.1)"),
        ("GET http://c.test", "address is unknown"),
        ("GET https://c.test", "no allow rule covers"),
    ] {
        let verdict = format!("{}.", verdict(&list, call));
        assert!(verdict.contains(reason), "{call}: {verdict}");
    }
}

#[test]
fn keys_that_make_no_rule_are_refused() {
    for key in ["hosts", "networks", "ports", "methods", "paths"] {
        let empty = spec(&format!("r hosts=a.test {key}="));
        assert_eq!(AllowRule::new(empty.clone()), Err(RuleError::EmptyList(key)));
        assert_eq!(DenyRule::new(empty), Err(RuleError::EmptyList(key)));
    }
    assert_eq!(AllowRule::new(spec(" hosts=a.test")), Err(RuleError::Unnamed));
    assert_eq!(AllowRule::new(spec("r ports=443")), Err(RuleError::AllowWithoutTarget));
    assert_eq!(AllowRule::new(spec("r hosts=a.test plain_http")), Err(RuleError::PlainHttpWithoutNetworks));
    assert_eq!(DenyRule::new(spec("r methods=DELETE")), Err(RuleError::DenyWithoutTarget));
    assert_eq!(DenyRule::new(spec("r hosts=a.test networks=::1")), Err(RuleError::DenyWithBothTargets));
    assert_eq!(DenyRule::new(spec("r networks=::1 plain_http")), Err(RuleError::PlainHttpOnDeny));
}

#[test]
fn a_verdict_is_prepared_only_for_an_address_that_a_few_rules_cover() {
    let rule = |n| format!("r{n} networks=10.0.0.0/8 paths=/p{n}");
    let lists = [8, 9].map(|count| {
        common::allowlist(&Vec::from_iter((1..=count).map(rule)), &["no networks=10.0.0.1 paths=/p2"])
    });
    let prepared = |list: &Allowlist, origin: &str| list.prepare(&origin.parse().unwrap());
    assert!(prepared(&lists[1], "https://10.0.0.1").is_none());
    assert!(prepared(&lists[0], "https://a.test").is_none());

    let verdict = prepared(&lists[0], "https://10.0.0.1").unwrap();
    let rule_for = |url: &str| {
        let admitted = verdict.admit(get(&url.parse().unwrap()))?;
        admitted.rule_for("10.0.0.1:443".parse().unwrap()).map(str::to_owned)
    };
    assert_eq!(rule_for("https://10.0.0.1/p8").as_deref(), Some("r8"));
    for refused in ["https://10.0.0.1/p2", "https://10.0.0.1/p9", "https://10.0.0.2/p8"] {
        assert_eq!(rule_for(refused), None, "{refused}");
    }
}

#[test]
fn a_prepared_verdict_names_the_first_rule_that_matches() {
    let url = "https://10.0.0.1/".parse().unwrap();
    let [wide, narrow] = ["wide networks=10.0.0.0/8", "narrow networks=10.0.0.1"];
    for (rules, first) in [([wide, narrow], "wide"), ([narrow, wide], "narrow")] {
        let admitted = allowlist(&rules, &[]).prepare(get(&url).origin).unwrap().admit(get(&url)).unwrap();
        assert_eq!(admitted.rule_for(admitted.addresses()[0]), Some(first));
    }
}
