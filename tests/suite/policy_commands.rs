//! `legate policy diff`, `legate policy report` and `legate check`, as a Git repository uses them (LEGATE-SEC-029).
//!
//! `admin/tests/policy_diff` compares the diff with the gates.

use legate_tests::*;
use serde_json::json;

const ALLOWLIST: &str = "[[allow]]\nname = \"crm\"\nnetworks = [\"10.20.0.0/16\"]\n";
const CRM: &str = r#"kind = "bearer_token"
origins = ["https://crm.corp.example"]
paths = ["/api/customers/**", "/api/notes"]
bytes_limit = "1GiB/1d"
tls.ca_files = ["/run/legate/files/ca/ca.crt"]
secrets.token = "vault:kv/crm#token"

[[filter]]
paths = ["/api/customers/**"]
drop = ["$..born"]
mask = ["email"]

[[standing]]
methods = ["POST"]
paths = ["/api/notes"]
limit = "20/1h"
"#;

fn write_folder(site: &Site, folder: &str, allowlist: &str, crm: &str) {
    site.write(&format!("{folder}/allowlist.toml"), allowlist);
    site.write(&format!("{folder}/connections/crm.toml"), crm);
}

fn values(allowlist: &str, crm: &str) -> String {
    let indented = |text: &str| String::from_iter(text.lines().map(|line| format!("    {line}\n")));
    format!(
        "replicas: 1\nallowlist: |\n{}connections:\n  gone: null\n  crm: |\n{}",
        indented(allowlist),
        indented(crm)
    )
}

async fn run(site: &Site, arguments: &str) -> Output {
    Output::of(site.command(&Vec::from_iter(arguments.split(' '))).current_dir(site.path(""))).await
}

#[tokio::test]
async fn a_wide_rule_and_an_unattended_delete_fail_the_diff_in_every_layout() {
    let site = Site::default();
    let wide = format!(
        "{ALLOWLIST}[[allow]]\nname = \"@team <b>`x`|\"\nnetworks = [\"10.0.0.0/9\"]\nports = [\"1-65535\"]\n"
    );
    let open = CRM
        .replace("paths = [\"/api/customers/**\", \"/api/notes\"]\n", "")
        .replace("drop = [\"$..born\"]\n", "")
        + "[[standing]]\nmethods = [\"DELETE\"]\npaths = [\"/**\"]\n";
    write_folder(&site, "old", ALLOWLIST, CRM);
    write_folder(&site, "new", &wide, &open);
    site.write("helm/values.yaml", values(&wide, &open));
    site.write("loose/rules.toml", &wide);
    site.write("loose/crm.toml", &open);

    for new in ["new", "helm", "helm/values.yaml", "loose"] {
        let diff = run(&site, &format!("policy diff old {new} --json")).await;
        let gains = diff.json()["gains"].take();
        let gains = Vec::from_iter(
            gains.as_array().unwrap().iter().map(|gain| json!([gain["area"], gain["detail"]])),
        );
        let expected = json!([
            ["reach", "10.0.0.0/9; every port; every method on every path"],
            ["reach", "GET, HEAD, POST, PUT, PATCH, DELETE on /**"],
            ["write", "DELETE /**, with no limit"],
            ["see", "$..born in /api/customers/**"],
        ]);
        assert_eq!((diff.status, json!(gains)), (1, expected), "{new}");
        let checked = run(&site, &format!("check {new}")).await;
        assert_eq!(checked.status, 0, "{checked:?}");
        assert_contains(&checked.stderr, ":2: this connection has a secret and no `paths`");
        assert_contains(&checked.stderr, ":15: the standing approval for DELETE /** has no `limit`");
    }
    assert_contains(
        &run(&site, "check --config-dir new").await.ok(),
        "ok (allow rules: 2, deny rules: 0, connections: 1)",
    );
    assert_eq!(run(&site, "check old").await.stderr.lines().count(), 0);

    let markdown = run(&site, "policy diff old new --markdown").await.stdout;
    assert_contains(
        &markdown,
        "| reach | connect to | `10.0.0.0/9; every port; every method on every path` | `allow rule @team <b>'x'\\|` |",
    );
    let back = run(&site, "policy diff new old").await.ok();
    assert_contains(&back, "only narrows");
    assert_contains(&back, "write with nobody asked: DELETE /**, with no limit (connection crm)");
}

#[tokio::test]
async fn a_name_cannot_control_the_terminal_or_add_a_line() {
    let site = Site::default();
    let rule = r#"name = "lab\u001b[2J\u202e\nforged""#;
    write_folder(&site, "old", ALLOWLIST, CRM);
    write_folder(&site, "new", &format!("{ALLOWLIST}[[allow]]\n{rule}\nnetworks = \"10.30.0.0/16\""), CRM);
    for command in
        ["policy diff old new", "policy diff new old", "policy diff old new --markdown", "policy report new"]
    {
        let printed = run(&site, command).await.stdout;
        assert_contains(&printed, "forged");
        assert!(!printed.contains(['\u{1b}', '\u{202e}']) && !printed.contains("\nforged"), "{printed:?}");
    }
}

#[tokio::test]
async fn the_same_meaning_in_other_words_is_no_change() {
    let site = Site::default();
    write_folder(&site, "old", ALLOWLIST, CRM);
    let split = "[[allow]]\nname = \"b\"\nnetworks = [\"10.20.128.0/17\"]\nports = [443]\n[[allow]]\nname = \"a\"\nnetworks = [\"10.20.0.0-10.20.127.255\"]";
    let reworded = CRM
        .replace("1GiB/1d", "1024MiB/24h")
        .replace("drop = [\"$..born\"]", "drop = [\"$..born\"]\n[[filter]]\npaths = [\"/api/customers/**\"]")
        .replace(
            "[\"/api/customers/**\", \"/api/notes\"]",
            "[\"/api/notes\", \"/api/customers/*\", \"/api/customers/**\"]",
        );
    write_folder(&site, "new", split, &format!("\u{feff}# Reviewed.\r\n{reworded}"));
    assert_eq!(
        run(&site, "policy diff old new").await.ok(),
        "This change does not alter what the platform can do.\n"
    );
}

#[tokio::test]
async fn a_changed_key_store_or_authority_counts_as_widening() {
    let site = Site::default();
    for (file, before, after, named) in [
        ("agent.toml", "control_plane.keys = ['a']", "control_plane.keys = ['a', 'b']", "control_plane"),
        ("agent.toml", "network.proxy = 'http://a'", "network.proxy = 'http://u:hunter2@b'", "network"),
        ("agent.toml", "paused = true", "", "paused"),
        ("agent.toml", "audit.copy_to = 'stdout'", "", "audit.copy_to"),
        ("ca.pem", "one", "other", "ca.pem"),
    ] {
        for (folder, text) in [("old", before), ("new", after)] {
            write_folder(&site, folder, ALLOWLIST, &CRM.replace("/run/legate/files/ca/ca.crt", "ca.pem"));
            site.write(&format!("{folder}/{file}"), text);
        }
        let diff = run(&site, "policy diff old new").await;
        assert!(
            diff.status == 1 && diff.stdout.contains(named) && !diff.stdout.contains("hunter2"),
            "{diff:?}"
        );
        site.write("new/agent.toml", site.read("old/agent.toml"));
    }
}

#[tokio::test]
async fn files_that_cannot_be_compared_exit_2_with_the_place_and_the_remedy() {
    let site = Site::default();
    write_folder(&site, "old", ALLOWLIST, CRM);
    site.write("typo.yaml", values(ALLOWLIST, &CRM.replace("bytes_limit", "byte_limit")));
    site.write("map.yaml", "connections:\n  crm:\n    kind: none\n");
    site.write("twice.yaml", "allowlist: ''\nallowlist: ''\n");
    site.write("other.yaml", "image: nginx\n");
    site.write("docs/README.md", "");
    for (new, message) in [
        ("typo.yaml", "typo.yaml[connections.crm]:4: unknown key `byte_limit`"),
        ("map.yaml", "write `|` after its colon"),
        ("twice.yaml", "twice.yaml:2: not valid YAML"),
        ("other.yaml", "neither `allowlist` nor `connections`"),
        ("docs", "has no allowlist.toml, connections/ or values.yaml"),
        ("missing", "no such file or folder"),
    ] {
        let diff = run(&site, &format!("policy diff old {new}")).await;
        assert_eq!((diff.status, diff.stdout.as_str()), (2, ""));
        assert_contains(&diff.stderr, message);
    }
}

#[tokio::test]
async fn the_report_names_each_secrets_place_each_approval_and_each_filter() {
    let site = Site::default();
    write_folder(&site, ".", ALLOWLIST, CRM);
    site.write("connections/old.toml", "revoked_at = 2026-01-01");
    let report = run(&site, "policy report --json").await.json();
    let crm = &report["connections"][0];
    assert_eq!(
        crm["secrets"],
        json!([{ "field": "token", "reference": "vault:kv/crm#token", "sent_to": "https://crm.corp.example" }])
    );
    assert_eq!(
        json!([
            report["allow"][0]["networks"],
            report["revoked"],
            crm["standing"][0]["limit"],
            crm["filters"][0]["drop"],
            crm["bytes_limit"]
        ]),
        json!([["10.20.0.0/16"], ["old"], "20/1h", ["$..born"], "1GiB/1d"])
    );
    let row = "| Filters | `/api/customers/**: drop $..born; mask email` |";
    assert_contains(&run(&site, "policy report --markdown").await.ok(), row);
    assert_contains(&run(&site, "policy report").await.ok(), "POST /api/notes, up to 20/1h");
}

#[tokio::test]
async fn a_wider_policy_cannot_hide_in_another_place() {
    let (site, narrow) = (Site::default(), values(ALLOWLIST, CRM));
    let nested = |key: &str, text: &str| {
        format!("{key}:\n{}", String::from_iter(text.lines().map(|line| format!("  {line}\n"))))
    };
    let wide = narrow.replace("/api/notes", "/**");
    let flux = format!("kind: Namespace\n---\n{}", nested("spec", &nested("values", &narrow)));
    for (index, (before, file, after, status, message)) in [
        (&narrow, "values.yaml", narrow.clone() + &nested("<<", &wide), 2, "merge key"),
        (&narrow, "values.yaml", narrow.clone() + &nested("legate", &wide), 2, "several places"),
        (&narrow, "values-prod.yaml", wide.clone(), 1, "the file values-prod.yaml"),
        (&narrow, "team/crm.toml", CRM.into(), 1, "the file team/crm.toml"),
        (&flux, "values.yaml", flux.clone() + "  valuesFrom: [{name: more}]\n", 1, "other sources of values"),
        (&narrow, "values.yaml", narrow.replace("replicas: 1", "replicas: 9"), 1, "replicas"),
        (&narrow, "values.yaml", narrow.clone() + "audit: {onFailure: serve_reads}", 1, "audit.onFailure"),
        (
            &narrow,
            "values.yaml",
            narrow.clone() + "env: {}\nlimits: {memoryMiB: 512}\ntolerations: []",
            0,
            "does not alter",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        ["old", "new"].iter().for_each(|side| site.write(&format!("{side}{index}/values.yaml"), before));
        site.write(&format!("new{index}/{file}"), after);
        let diff = run(&site, &format!("policy diff old{index} new{index}")).await;
        assert!(diff.status == status && format!("{diff:?}").contains(message), "{index}: {diff:?}");
    }
}

#[tokio::test]
async fn a_rule_with_millions_of_cases_is_compared_and_a_long_comment_keeps_its_writes() {
    let site = Site::default();
    let rule = |name: &str, count: usize| {
        let listed = |item: fn(usize) -> String| json!(Vec::from_iter((1..count).map(item)));
        let (networks, ports, paths) =
            (listed(|n| format!("10.{n}.0.1")), listed(|n| (2 * n).to_string()), listed(|n| format!("/{n}")));
        format!("[[allow]]\nname = '{name}'\nnetworks = {networks}\nports = {ports}\npaths = {paths}")
    };
    write_folder(&site, "old", &rule("a", 250), CRM);
    write_folder(&site, "new", &rule("b", 250).replace("\"/7\",", ""), CRM);
    assert_contains(&run(&site, "policy diff old new").await.ok(), "only narrows");

    for number in 0..300 {
        site.write(
            &format!("new/connections/a{number}.toml"),
            format!("kind = 'none'\norigins = ['https://a{number}.test']"),
        );
    }
    site.write("new/connections/crm.toml", CRM.replace("20/1h", "99/1h"));
    let comment = run(&site, "policy diff old new --markdown").await.stdout;
    assert!(comment.contains("more rows do not fit") && comment.contains("99/1h"));
}

#[tokio::test]
async fn a_changed_limit_is_described_truly_in_both_directions() {
    let site = Site::default();
    for (folder, limit) in [("low", "limit = '5/1m'"), ("high", "limit = '9/1m'"), ("none", "")] {
        write_folder(&site, folder, "", &format!("kind = 'none'\norigins = ['https://a.test']\n{limit}"));
    }
    for (wider, extent) in [("high", "up to 9/1m"), ("none", "with no limit")] {
        let line = format!("  make more calls: beyond limit 5/1m, {extent} (connection crm)");
        let raised = run(&site, &format!("policy diff low {wider}")).await.stdout;
        assert_contains(&raised, &format!("The platform can newly:\n{line}"));
        let lowered = run(&site, &format!("policy diff {wider} low")).await.stdout;
        assert_contains(&lowered, &format!("The platform can no longer:\n{line}"));
    }
}

#[tokio::test]
async fn a_narrowed_entry_is_shown_with_what_remains_of_it() {
    let site = Site::default();
    write_folder(&site, "old", ALLOWLIST, CRM);
    write_folder(&site, "new", &format!("{ALLOWLIST}expires = 2999-06-01"), &CRM.replace("20/1h", "5/1h"));
    let losses = run(&site, "policy diff old new").await.ok();
    assert_contains(&losses, "on every path; the other policy has this rule until 2999-06-01T00:00:00Z");
    assert_contains(
        &losses,
        "POST /api/notes, up to 20/1h; the other policy has POST /api/notes, up to 5/1h",
    );
}

#[tokio::test]
async fn removing_max_stream_time_is_compared_with_its_default() {
    let site = Site::default();
    write_folder(&site, "old", ALLOWLIST, &format!("max_stream_time = '1h'\n{CRM}"));
    write_folder(&site, "new", ALLOWLIST, CRM);
    let diff = run(&site, "policy diff old new --json").await.json();
    assert_eq!(diff["gains"][0]["detail"], "beyond max_stream_time 1h, up to job_timeout, if that is longer");
    assert_eq!(
        diff["losses"][0]["detail"],
        "beyond job_timeout, up to max_stream_time 1h, if that is longer"
    );
}

#[tokio::test]
async fn check_warns_of_a_filter_that_would_remove_nothing() {
    let site = Site::default();
    let tables = "[graphql]\npaths = ['/graphql']\n[[filter]]\npaths = ['/graphql']\ndrop = ['$.viewer']\n[[filter]]\npaths = ['/api/custmers']\nmask = 'email'";
    site.write(
        "crm.toml",
        format!(
            "kind = 'none'\norigins = ['https://a.test']\npaths = ['/graphql', '/api/customers']\n{tables}"
        ),
    );
    let warnings = run(&site, "check crm.toml").await.stderr;
    assert_contains(&warnings, ":6: `$.viewer` matches nothing in a GraphQL response");
    assert_contains(&warnings, ":9: no request of this connection can have the path /api/custmers");
}

#[tokio::test]
async fn removing_an_action_with_encoded_slashes_widens_every_route_that_it_restricted() {
    let action = |name: &str, path: &str, class: &str| {
        format!(
            "[actions.{name}]\ndescription = 'A.'\nmethod = 'POST'\npath = '{path}'\nclass = '{class}'\n\
             input = {{ required = ['a'], properties.a.type = 'string' }}\n"
        )
    };
    let purge = |class| action("purge", "/q/{a}/purge", class) + "encoded_slashes = ['a']\n";
    let filter = "[[filter]]\nactions = ['purge']\nmask = ['email']\n";
    let by_action = "raw_http = false\n".to_owned() + &action("up", "/q/x/{a}/purge", "write_reversible");
    let raw = "raw_http = true\npaths = ['/q/x/y/purge']\n".to_owned();
    let site = Site::default();
    for (kept, removed, gain) in [
        (&by_action, purge("write_irreversible"), "up as write_reversible in place of write_irreversible"),
        (&raw, purge("write_irreversible"), "POST on /q/*/purge below write_irreversible"),
        (&by_action, purge("write_reversible") + filter, "email values in the action purge"),
        (&raw, purge("write_reversible") + filter, "email values in the action purge"),
    ] {
        let kept = format!("kind = 'none'\norigins = ['https://a.test']\n{kept}");
        write_folder(&site, "old", ALLOWLIST, &(kept.clone() + &removed));
        write_folder(&site, "new", ALLOWLIST, &kept);
        let diff = run(&site, "policy diff old new --json").await;
        assert_eq!((diff.status, &diff.json()["gains"][0]["detail"]), (1, &json!(gain)), "{diff:?}");
    }
}
