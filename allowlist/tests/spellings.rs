//! LEGATE-SEC-003: a value is either parsed as its author meant it, or refused with a message that shows how
//! to write it.
#![allow(clippy::unwrap_used)]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use legate_allowlist::*;

#[track_caller]
fn reads<T: FromStr<Err = ParseError> + Display + Debug + PartialEq>(table: &[(&str, &str)]) {
    for (written, canonical) in table {
        let value: T = written.parse().unwrap();
        assert_eq!(value.to_string(), *canonical);
        assert_eq!(canonical.parse(), Ok(value));
    }
}

#[track_caller]
fn refuses<T: FromStr<Err = ParseError> + Debug>(table: &[(&str, &str)]) {
    for (written, advice) in table {
        let message = written.parse::<T>().unwrap_err().to_string();
        assert!(message.contains(advice), "{written}: {message}");
        assert!(!message.starts_with(char::is_uppercase) && !message.ends_with('.'), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn networks() {
    reads::<Network>(&[
        (" 10.20.0.0/16 ", "10.20.0.0/16"),
        ("10.0.0.5/32", "10.0.0.5"),
        ("10.0.0.5 - 10.0.0.9", "10.0.0.5-10.0.0.9"),
        ("10.0.0.0-10.0.0.255", "10.0.0.0/24"),
        ("0.0.0.0/0", "0.0.0.0/0"),
        ("::/0", "::/0"),
        ("FD12:0::/64", "fd12::/64"),
        ("fd12::1-fd12::9", "fd12::1-fd12::9"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
    ]);
    refuses::<Network>(&[
        ("192.168.1.10/24", "`192.168.1.0/24` for the whole network, or `192.168.1.10/32`"),
        ("fd12::1/64", "`fd12::/64` for the whole network, or `fd12::1/128`"),
        ("10.0.0.0/255.255.0.0", "`10.0.0.0/16`"),
        ("10.0.0.0/0.0.255.255", "from 0 to 32"),
        ("10.0.0.1/0.0.0.0", "from 0 to 32"),
        ("10.0.0.0/33", "from 0 to 32"),
        ("10.0.0.0/+8", "from 0 to 32"),
        ("10.0.0.0/", "from 0 to 32"),
        ("010.0.0.1", "`10.0.0.1`"),
        ("10.020.0.0/16", "`10.20.0.0`"),
        ("10.1.*.*", "`10.1.0.0/16`"),
        ("10.0.0.5-9", "`10.0.0.5-10.0.0.9`"),
        ("10.0.0.9-10.0.0.5", "`10.0.0.5-10.0.0.9`"),
        ("10.0.0.1-fd12::1", "each family"),
        ("10/8", "`10.0.0.0/24`"),
        ("167772161", "not an IP address"),
        ("10.0.0.1:443", "no port"),
        ("fe80::1%eth0", "zone"),
        ("10.0.0.1, 10.0.0.2", "one network per entry"),
        ("db-1.corp.test", "put `db-1.corp.test` under `hosts`"),
        ("https://u:hunter2@10.0.0.1/", "no URL"),
        ("", "not an IP address"),
    ]);
}

#[test]
fn host_patterns() {
    reads::<HostPattern>(&[
        (" API.Corp.Test. ", "api.corp.test"),
        ("*.Bücher.test", "*.xn--bcher-kva.test"),
        ("my_service", "my_service"),
        ("10.0.0.1.nip.test", "10.0.0.1.nip.test"),
    ]);
    refuses::<HostPattern>(&[
        ("a.*.test", "`*.test`"),
        ("db*.corp.test", "`*.corp.test`"),
        ("**.corp.test", "`*.corp.test`"),
        ("*", "whole first label"),
        ("*.", "whole first label"),
        (".corp.test", "`*.corp.test`"),
        ("https://u:hunter2@api.test/v1?key=hunter2", "write `api.test`"),
        ("api.test:8443", "write `api.test`, with 8443 under `ports`"),
        ("10.0.0.1", "put `10.0.0.1` under `networks`"),
        ("10.0.0.1:443", "put `10.0.0.1` under `networks`"),
        ("10.0.0.0/8", "put `10.0.0.0/8` under `networks`"),
        ("10.0.0.5-9", "`networks`"),
        ("10.0.*", "`networks`"),
        ("0x7f.1", "`networks`"),
        ("10%2e0%2e0%2e1-9", "put `10.0.0.1-9` under `networks`"),
        ("１０．０．０．１-９", "put `10.0.0.1-9` under `networks`"),
        ("1%2e-", "put `1.-` under `networks`"),
        ("fd12::1", "put `fd12::1` under `networks`"),
        ("[fd12::1]:443", "put `fd12::1` under `networks`"),
        ("a..test", "not a host name"),
        ("a.test,b.test", "one per entry"),
        ("", "not a host name"),
    ]);
}

#[test]
fn path_patterns() {
    reads::<PathPattern>(&[(" /api/*/x/** ", "/api/*/x/**"), ("/", "/"), ("/a b/é", "/a%20b/%C3%A9")]);
    refuses::<PathPattern>(&[
        ("api/**", "`/api/**`"),
        ("*", "`/**`"),
        ("https://u:hunter2@a.test/api", "`/api`"),
        ("https://u:hunter2@a.test/api?key=hunter2", "`/api`"),
        ("/api?key=hunter2", "`/api`"),
        ("/api*", "`/*`"),
        ("/*.json", "`/*`"),
        ("/**/x", "not last"),
        ("/users/{id}", "`*`"),
        ("/a/../b", "`..`"),
        ("/100%", "`%25`"),
        ("/a\\b", "backslash"),
    ]);
}

#[test]
fn origins() {
    reads::<Origin>(&[
        (" HTTPS://Api.Test.:443/ ", "https://api.test"),
        ("http://api.test:80", "http://api.test"),
        ("http://api.test:443", "http://api.test:443"),
        ("https://0x7f.1:3000", "https://127.0.0.1:3000"),
        ("https://[FD12:0::1]:8443", "https://[fd12::1]:8443"),
    ]);
    refuses::<Origin>(&[
        ("api.test:8443", "`https://api.test:8443`"),
        ("https://api.test/v1", "`https://api.test`"),
        ("https://api.test?key=hunter2", "`https://api.test`"),
        ("https://*.corp.test", "no wildcard"),
        ("https://u:hunter2@api.test", "password"),
        ("ftp://api.test", "`https://`, `http://` or, for what is not HTTP, `tcp://`"),
        ("https:/api.test", "`https://`, `http://` or"),
        ("https://api.test:0", "1 to 65535"),
    ]);
    let origin: Origin = "https://[::1]".parse().unwrap();
    assert_eq!((origin.scheme(), origin.port(), origin.authority().as_str()), (Scheme::Https, 443, "[::1]"));
}

#[test]
fn hosts_ports_and_methods() {
    reads::<Host>(&[("[::1]", "::1"), ("2130706433", "127.0.0.1"), ("A.test.", "a.test")]);
    refuses::<Host>(&[("a.test..", "not a host"), (&"a".repeat(64), "not a host")]);
    reads::<PortRange>(&[(" 443 ", "443"), ("9090 - 9099", "9090-9099"), ("1-65535", "1-65535")]);
    refuses::<PortRange>(&[("0", "1 to 65535"), ("65536", "1 to 65535"), ("80-", "range"), ("9-1", "`1-9`")]);
    reads::<Method>(&[(" get ", "GET"), ("Patch", "PATCH")]);
    refuses::<Method>(&[("CONNECT", "GET, HEAD"), ("*", "GET, HEAD")]);
    assert_eq!(["GET", "get", " GET"].map(Method::from_wire), [Some(Method::Get), None, None]);
}
