//! `legate allowlist list`, `add` and `remove`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use legate_tests::*;
use serde_json::json;

const FILE: &str = "allowlist.toml";
const WEB: &str = "# Ours.\n[[allow]] # first\nname = 'web'\nhosts = [ \"web.corp.test\" ]\n";
const VAULT: &str = "\n# Never.\n[[deny]]\nname = \"vault\"\nnetworks = [\n  \"10.9.0.0/16\", # all\n]\n";
const ADD: &str = "add https://api.corp.test:8443/v1/up?key=1 --address 10.1.0.5 --yes";
const ADDED: &str = "[[allow]]\nname = \"api.corp.test\"\nhosts = [\"api.corp.test\"]\n\
    networks = [\"10.1.0.5\"]\nports = [8443]\nmethods = [\"GET\"]\npaths = [\"/v1/up\"]\n";

pub(crate) async fn allowlist(site: &Site, arguments: &str) -> Output {
    site.legate(&["allowlist"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>()).await
}

pub(crate) fn site_with(rules: impl AsRef<[u8]>) -> Site {
    let site = Site::default();
    site.write(FILE, rules);
    site
}

#[tokio::test]
async fn add_creates_the_file_with_the_narrowest_rule_and_flags_widen_it() {
    let site = Site::default();
    let unasked = allowlist(&site, ADD.trim_end_matches(" --yes")).await;
    assert_contains(&unasked.stderr, ADDED);
    assert_eq!((unasked.status, site.path(FILE).exists()), (2, false));

    allowlist(&site, ADD).await.ok();
    assert_contains(&allowlist(&site, ADD).await.ok(), "already allowed by rule `api.corp.test` (line 1)");
    assert_eq!(site.read(FILE), ADDED);

    allowlist(&site, &format!("{ADD} -X get,post --path /v1/** --expires 2999-01-31")).await.ok();
    allowlist(&site, "add http://localhost:8080/ --any-path --name local --yes").await.ok();
    allowlist(&site, "add https://saas.test/ --via-proxy --yes").await.ok();
    let rules = &allowlist(&site, "list --json").await.json()["allow"];
    let wider = json!({
        "name": "api.corp.test-2", "line": 9, "hosts": ["api.corp.test"], "networks": ["10.1.0.5"],
        "ports": ["8443"], "methods": ["GET", "POST"], "paths": ["/v1/**"], "plain_http": false,
        "via_proxy": false, "expires": "2999-01-31T00:00:00Z", "expired": false,
    });
    assert_eq!(rules[1], wider);
    assert_eq!(
        json!([rules[2]["networks"][0], rules[2]["plain_http"], rules[2]["paths"]]),
        json!(["127.0.0.1", true, null])
    );
    assert_eq!(json!([rules[3]["networks"], rules[3]["via_proxy"]]), json!([null, true]));
    assert_contains(
        &allowlist(&site, "list").await.ok(),
        "hosts saas.test; ports 443; methods GET; paths /; via_proxy",
    );
}

#[tokio::test]
async fn add_writes_nothing_where_no_rule_can_help_or_a_test_would_fail() {
    let rules = format!("{VAULT}[[test]]\nurl = \"https://10.2.0.1/\"\nexpect = \"deny\"\n");
    let site = site_with(&rules);
    for (arguments, status, words) in [
        ("https://a.test/ --address 10.9.0.1", 1, "denied by rule `vault` (line 3)"),
        ("https://a.test/ --address 224.0.0.1", 1, "no rule can open 224.0.0.1"),
        ("https://10.2.0.1/", 2, "allowlist.toml:8: this test expects GET https://10.2.0.1/ to be denied"),
        ("https://10.3.0.1/a/*", 2, "reads as a pattern"),
        ("https://10.3.0.1/ --name vault", 2, "the name `vault` is taken"),
        ("https://10.3.0.1/ --expires 2020-01-01", 2, "that has passed"),
    ] {
        let output = allowlist(&site, &format!("add {arguments} --yes")).await;
        assert_contains(&output.stderr, words);
        assert_eq!((output.status, &site.read(FILE)), (status, &rules), "{arguments}");
    }
}

#[tokio::test]
async fn edits_keep_comments_and_line_endings_and_save_utf8() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for encode in encodings {
        for newline in ["\n", "\r\n"] {
            let lines = |text: &str| text.replace('\n', newline);
            let site = site_with(encode(&lines(format!("{WEB}{VAULT}").trim_end())));
            allowlist(&site, ADD).await.ok();
            assert_eq!(site.read(FILE), lines(&format!("{WEB}{VAULT}\n{ADDED}")));
            assert_contains(
                &allowlist(&site, "remove vault --yes").await.stderr,
                "removing a deny rule widens",
            );
            allowlist(&site, "remove api.corp.test").await.ok();
            // The comment may have been a heading, so it stays.
            assert_eq!(site.read(FILE), lines(&format!("{WEB}\n# Never.\n")));
        }
    }
}

#[tokio::test]
async fn a_file_with_old_mac_line_endings_is_refused_and_left_alone() {
    let rules = WEB.replace('\n', "\r");
    let site = site_with(&rules);
    let output = allowlist(&site, ADD).await;
    assert_contains(&output.stderr, "LF or CRLF");
    assert_eq!((output.status, site.read(FILE)), (2, rules));
}

#[tokio::test]
async fn remove_takes_a_device_and_asks_which_where_a_rule_shares_its_name() {
    let site = site_with(format!(
        "{WEB}\n[[device]]\nname = \"web\"\naddress = \"10.0.0.2\"\npin = \"first-use\"\n"
    ));
    assert_contains(&allowlist(&site, "remove web").await.stderr, "add --rule or --device");
    assert_eq!(allowlist(&site, "remove absent").await.status, 2);
    allowlist(&site, "remove web --device").await.ok();
    assert_eq!(site.read(FILE), WEB);

    site.write(FILE, "allow = [{ name = 'a', hosts = 'a.test' }, { name = 'b', hosts = 'b.test' }]\n");
    assert_contains(&allowlist(&site, "remove a").await.stderr, "its own [[allow]] line");
}

#[tokio::test]
async fn a_read_only_file_or_a_config_map_gets_a_diff() {
    let (locked, mounted) = (site_with(WEB), Site::default());
    fs::set_permissions(locked.path(FILE), fs::Permissions::from_mode(0o444)).unwrap();
    mounted.write("..2027/allowlist.toml", WEB);
    symlink("..2027", mounted.path("..data")).unwrap();
    symlink("..data/allowlist.toml", mounted.path(FILE)).unwrap();
    for site in [locked, mounted] {
        let output = allowlist(&site, ADD).await;
        assert!(
            output.stdout.starts_with("--- a/allowlist.toml\n+++ b/allowlist.toml\n@@ -2,3 +2,11 @@\n"),
            "{output:?}"
        );
        assert_contains(&output.stdout, "+networks = [\"10.1.0.5\"]\n");
        assert_eq!((output.status, site.read(FILE).as_str()), (1, WEB));
    }
}

#[tokio::test]
async fn a_change_made_meanwhile_is_not_overwritten() {
    let site = site_with(WEB);
    let folder_lock = fs::File::open(site.path("")).unwrap();
    folder_lock.lock().unwrap();
    let mut remove = Process::start(&mut site.command(&["allowlist", "remove", "web"]));
    remove.wait_for_log("removing").await;
    site.write(FILE, VAULT);
    folder_lock.unlock().unwrap();
    assert_eq!((remove.exit_status().await, site.read(FILE).as_str()), (Some(2), VAULT));
    assert_contains(&remove.log(), "changed on disk meanwhile");
}

#[tokio::test]
async fn a_deny_rule_is_removed_only_after_confirmation() {
    let site = site_with("[[deny]]\nname = \"shut\"\nnetworks = [\"10.1.2.3\"]\n");
    let unasked = site.legate(&["allowlist", "remove", "shut"]).await;
    assert_eq!((unasked.status, site.read(FILE).contains("shut")), (2, true));
    site.legate(&["allowlist", "remove", "shut", "--yes"]).await.ok();
    assert!(!site.read(FILE).contains("shut"));
}
