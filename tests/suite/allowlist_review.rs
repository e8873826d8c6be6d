//! Tests the tools for reviewing rules: `explain`, the warnings of `check`, `[[test]]`, `expires` and
//! `replay`.

use legate_tests::*;
use serde_json::json;

use crate::allowlist_edit::{allowlist, site_with};

const RULES: &str = r#"allow = [
    { name = "web", hosts = "*.corp.test", networks = "10.20.0.0/16", methods = "GET", paths = "/api/**" },
    { name = "old", networks = "10.30.0.1", expires = 2020-01-01 },
    { name = "saas", hosts = "saas.test" },
]
deny = [{ name = "vault", networks = "10.20.99.0/24" }]
device = [{ name = "hue", address = "10.40.0.2", pin = "first-use" }]
"#;

#[tokio::test]
async fn explain_names_the_nearest_rule_and_the_smallest_change() {
    let site = site_with(RULES);
    for (arguments, nearest, change) in [
        (
            "https://a.corp.test:8443/api/x -X POST --address 10.20.0.1",
            json!({ "rule": "web", "line": 2, "failed": ["ports", "methods"] }),
            "in rule `web`, add 8443 to `ports`, beside 443; add \"POST\" to `methods`",
        ),
        (
            "https://a.corp.test/up",
            json!({ "rule": "web", "line": 2, "failed": ["paths"] }),
            "add \"/up\" to `paths`",
        ),
        ("https://10.30.0.1/", json!({ "rule": "old", "line": 3, "failed": ["expires"] }), "move `expires`"),
        ("https://a.corp.test/api --address 10.20.99.1", json!(null), "narrow or remove `vault`"),
        ("https://10.50.0.1/a", json!(null), "legate allowlist add 'https://10.50.0.1/a'"),
    ] {
        let report = allowlist(&site, &format!("explain --json {arguments}")).await.json();
        assert_eq!((&report["verdict"], &report["nearest"]), (&json!("deny"), &nearest), "{arguments}");
        assert_contains(report["change"].as_str().unwrap(), change);
    }
    assert_contains(
        &allowlist(&site, "explain https://10.40.0.2/").await.ok(),
        "device `hue` (line 7), which is reached only through a connection that names it",
    );
}

#[tokio::test]
async fn check_warns_with_file_and_line() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/api/**\"]", "");
    assert_eq!(rig.site.legate(&["check", "--json"]).await.json()["warnings"], json!([]));
    rig.site.write(
        "allowlist.toml",
        r#"allow = [
        { name = "a", hosts = ["*.corp.test", "b.test"], paths = "/api/**" },
        { name = "twin", hosts = ["B.test", "*.corp.test"], paths = "/api/**" },
        { name = "inside", hosts = "x.corp.test", paths = "/api/*/up", methods = "GET" },
        { name = "other-path", hosts = "x.corp.test", paths = "/up" },
        { name = "wide", networks = "0.0.0.0/0", ports = 1 },
        { name = "old", hosts = "old.test", expires = 2020-01-01 },
        { name = "denied", networks = "10.9.1.0/24" },
        { name = "multicast", networks = "224.0.0.0/4" },
        { name = "proxied", hosts = "saas.test", via_proxy = true },
        { name = "local", networks = "127.0.0.1", ports = 1 },
        ]
        deny = [{ name = "vault", networks = "10.9.0.0/16" }]"#,
    );
    rig.site.write("connections/bmc.toml", rig.site.read("connections/api.toml"));
    rig.site.replace(
        "connections/bmc.toml",
        &format!("origins = [\"{}\"]", rig.origin.url()),
        "\ndevices = \"bmc-*\"",
    );
    let output = rig.site.legate(&["check"]).await;
    let expected = [
        "allowlist.toml:3: rule `twin` is a duplicate of `a` (line 2)",
        "allowlist.toml:4: rule `inside` is shadowed by `a` (line 2)",
        "allowlist.toml:6: rule `wide` is very wide",
        "allowlist.toml:7: rule `old` has expired",
        "allowlist.toml:8: rule `denied` can never match: it is shadowed by the deny rule `vault` (line 13)",
        "allowlist.toml:9: rule `multicast` can never match",
        "allowlist.toml:10: rule `proxied` has `via_proxy`, but no proxy is set",
        "allowlist.toml:10: rule `proxied` has `via_proxy`, so only the proxy sees the address",
        "api.toml:1: no rule admits this connection",
        "bmc.toml:2: `devices` matches no [[device]]",
    ];
    expected.iter().for_each(|warning| assert_contains(&output.stderr, warning));
    assert_eq!((output.status, output.stderr.lines().count()), (0, expected.len()), "{output:?}");
    rig.assert_untouched();
}

#[tokio::test]
async fn tests_in_the_file_run_at_load_and_outlive_an_expiry() {
    for (test, error) in [
        (r#"url = "https://a.corp.test/api", address = "10.20.0.1", expect = "allow""#, ""),
        (r#"url = "https://a.corp.test/api", method = "POST", expect = "deny""#, ""),
        (r#"url = "https://10.30.0.1/", expect = "allow""#, ""),
        (r#"url = "https://10.30.0.1/", expect = "deny""#, ""),
        (r#"url = "https://saas.test/", expect = "deny""#, "allowed by rule `saas`"),
        (
            r#"url = "https://a.corp.test/api", address = "10.20.99.1", expect = "allow""#,
            "denied by rule `vault`",
        ),
        (r#"url = "https://a.corp.test/api", expect = "deny""#, "add `address`"),
    ] {
        let output = allowlist(&site_with(format!("{RULES}test = [{{ {test} }}]")), "list").await;
        assert_contains(&output.stderr, error);
        assert_eq!(output.stderr.contains("allowlist.toml:8: "), !error.is_empty(), "{output:?}");
        assert_eq!(output.status, if error.is_empty() { 0 } else { 2 });
    }
}

#[tokio::test]
async fn a_rule_expires_in_a_running_agent() {
    let rig = Rig::new().await;
    let end = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(5);
    rig.site.append("allowlist.toml", &format!("expires = {end}"));
    let (_agent, mut link) = rig.start().await;
    assert!(link.call(get("/a")).await.outcome() == "200" || jiff::Timestamp::now() >= end);
    until("the rule's end", async || (jiff::Timestamp::now() >= end).then_some(())).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "network_blocked no");
}

#[tokio::test]
async fn replay_lists_the_calls_whose_verdict_would_change() {
    let rig = Rig::new().await;
    rig.site.write("connections/far.toml", rig.site.read("connections/api.toml"));
    rig.site.replace("connections/far.toml", &rig.origin.url(), "https://localhost:1");
    rig.site.append("allowlist.toml", "[[deny]]\nname = \"far\"\nhosts = \"localhost\"\nports = 1");
    for call in [["api", "/a"], ["api", "/b"], ["absent", "/a"], ["far", "/a"]] {
        rig.site.legate(&["call", call[0], call[1]]).await;
    }
    let replay = async |file| {
        rig.site.legate(&["allowlist", "replay", "--json", rig.site.path(file).to_str().unwrap()]).await
    };
    let same = replay("allowlist.toml").await;
    assert_eq!((same.status, &same.json()["replayed"]), (0, &json!(3)));
    assert_eq!(replay("absent.toml").await.status, 2);

    let device = json!({
        "event": "job", "method": "GET", "origin": "https://10.40.0.2", "path": "/", "address": "10.40.0.2",
        "device": "hue", "rule": "hue", "outcome": "ok",
    });
    let record = format!("{}{device}\n{{\"event\":\"jo", rig.site.audit_text());
    std::fs::write(rig.site.state_dir().join("audit.jsonl"), record).unwrap();
    rig.site.write(
        "next.toml",
        "allow = [{ name = 'next', networks = ['127.0.0.1', '10.40.0.2'], ports = [1, 443] }]",
    );
    let changed = replay("next.toml").await;
    let report = changed.json();
    let groups = report["changes"].as_array().unwrap().iter();
    let groups: Vec<_> =
        groups.map(|group| json!([group["was"], group["now"], group["calls"], group["paths"]])).collect();
    assert_eq!(
        json!(groups),
        json!([
            ["allow", "deny", 1, ["/"]],
            ["allow", "deny", 2, ["/a", "/b"]],
            ["deny", "unknown", 1, ["/a"]]
        ])
    );
    assert_eq!((changed.status, &report["changed"], &report["unreadable"]), (1, &json!(4), &json!(1)));
}

#[tokio::test]
async fn files_that_cannot_be_read_as_meant_name_the_cause() {
    let rig = Rig::new().await;
    rig.api("consumers = \"a, b\"", "");
    rig.site.write("allowlist.toml", format!("```toml\n{RULES}```\n"));
    let errors = rig.site.legate(&["check"]).await.stderr;
    assert_contains(&errors, "api.toml:3: `consumers`: this reads as several entries in one");
    assert_contains(&errors, "this line is a Markdown fence");

    let paths = site_with("[[deny]]\nname = 'a'\nhosts = 'a.test'\npaths = '/a, /b'");
    assert_contains(
        &allowlist(&paths, "list").await.stderr,
        ":4: `paths`: this reads as several entries in one",
    );
    let too_many = format!("[[deny]]\nname = 'a'\nnetworks = [{}]", "'::2',".repeat(500_001));
    assert_contains(
        &allowlist(&site_with(too_many), "list").await.stderr,
        "at most 500000 networks and hosts",
    );
    let lapsing = site_with("[[deny]]\nname = 'a'\nhosts = 'a.test'\nexpires = 2999-01-01");
    assert_contains(&allowlist(&lapsing, "list").await.stderr, "a deny rule cannot expire");
}
