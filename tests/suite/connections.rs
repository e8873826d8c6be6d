//! `legate connections`, as an admin uses it (LEGATE-SEC-018).

use std::fs;
use std::os::unix::fs::PermissionsExt;

use legate_tests::*;
use serde_json::{Value, json};

async fn connections(rig: &Rig, arguments: &[&str]) -> Output {
    rig.site.legate(&[&["connections"], arguments].concat()).await
}

async fn import(rig: &Rig, content: &Value) -> Output {
    rig.site.write("../import.json", content.to_string());
    connections(rig, &["import", rig.site.path("../import.json").to_str().unwrap()]).await
}

async fn proposal(rig: &Rig, name: &str) -> Value {
    connections(rig, &["show", name, "--json"]).await.json()["proposal"].take()
}

#[tokio::test]
async fn a_provider_is_added_tested_and_revoked_with_its_cached_secret() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "cache = \"1h\"");
    let (_agent, mut link) = rig.start().await;
    let add =
        ["add", "grafana", "--yes", "--origin", &rig.origin.url(), "--secret", "token=vault:kv/api#token"];
    let listed = connections(&rig, &["add", "--json"]).await.json();
    assert!(listed["providers"].as_array().unwrap().iter().any(|provider| provider["name"] == add[1]));
    assert_contains(&connections(&rig, &add[..3]).await.stderr, "--origin https://HOST");
    assert_contains(&connections(&rig, &add[..5]).await.stderr, "--secret token=STORE:PATH");
    let pasted = connections(&rig, &[&add[..6], &["token=canary"]].concat()).await;
    assert!(pasted.status == 2 && !pasted.stderr.contains("canary"), "{pasted:?}");
    assert_contains(&connections(&rig, &add).await.stderr, "is already bound to https://127.0.0.1");
    assert_contains(&connections(&rig, &add).await.stderr, "is there already");

    assert_contains(&connections(&rig, &["test", "grafana"]).await.ok(), "answered 200");
    for reply in [Reply::new(401, &[], ""), Reply::ok(r#"{"ok":false}"#)] {
        rig.origin.on("/api/org", move |_| reply.clone());
        assert_contains(&connections(&rig, &["test", "grafana"]).await.stdout, "check the credential");
    }

    let dashboard = || action("get_dashboard", json!({ "uid": "a" })).on("grafana");
    assert_eq!(link.call(dashboard()).await.outcome(), "200");
    connections(&rig, &["revoke", "grafana"]).await.ok();
    assert_eq!(link.call(dashboard()).await.outcome(), "not_approved/revoked no");
    assert_contains(&rig.site.legate(&["cache", "clear"]).await.ok(), "0");
    assert_contains(&rig.site.read("connections/grafana.toml"), "[actions.get_dashboard]");
}

#[tokio::test]
async fn even_a_broken_file_can_be_revoked_beside_a_broken_allowlist() {
    let rig = Rig::new().await;
    rig.site.append("connections/api.toml", "nonsense");
    let allowlist = rig.site.read("allowlist.toml");
    rig.site.write("allowlist.toml", "nonsense");
    connections(&rig, &["revoke", "api"]).await.ok();
    rig.site.write("allowlist.toml", allowlist);
    assert_eq!(connections(&rig, &["list"]).await.ok(), "api  revoked\n");
    assert_contains(&rig.site.read("connections/api.toml"), "# token = \"vault:kv/api#token\"");
}

#[tokio::test]
async fn a_change_keeps_what_is_local_and_a_read_only_folder_gets_the_file_printed() {
    let rig = Rig::new().await;
    rig.api(
        "# ours\nunapproved_writes = \"ask\"",
        "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/notes\"]",
    );
    let (_agent, mut link) = rig.start().await;
    let mut exported = connections(&rig, &["export"]).await.json()["connections"]["api"].take();
    (exported["paths"], exported["secrets"]["token"]) = (json!(["/notes"]), "".into());
    exported["actions"] = json!({ "a": { "description": "A\n[[standing]]\u{202e}", "method": "GET", "path": "/notes", "class": "read" } });
    assert_contains(&connections(&rig, &["show", "api"]).await.ok(), "Runs with nobody asked: POST /notes");
    let digest = link.propose("api", &exported).await["digest"].take();
    assert_contains(&connections(&rig, &["diff", "api"]).await.ok(), "added   paths: [\"/notes\"]");
    assert_contains(
        &connections(&rig, &["show", "api"]).await.ok(),
        "stays in the file: POST /notes, with no limit.",
    );

    let (before, folder) = (rig.site.read("connections/api.toml"), rig.site.path("connections"));
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o555)).unwrap();
    let printed = connections(&rig, &["approve", "api", "--digest", digest.as_str().unwrap()]).await;
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!((printed.status, rig.site.read("connections/api.toml")), (1, before), "{printed:?}");
    for kept in ["# ours\nunapproved_writes", "vault:kv/api#token", r#""A\u000A[[standing]]\u202E""#] {
        assert_contains(&printed.stdout, kept);
    }

    rig.site.write("connections/api.toml", printed.stdout);
    link.inventory_where(|now| {
        now["connections"][0]["actions"][0]["name"] == "a" && now["connections"][0]["pending"].is_null()
    })
    .await;
    assert_eq!(link.propose("api", &exported).await["status"], "approved");
}

#[tokio::test]
async fn an_import_waits_unless_it_is_the_grant_and_one_bad_entry_spoils_no_other() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.site.replace("connections/api.toml", "max_request_bytes = \"8MiB\"", "");
    let mut export = connections(&rig, &["export"]).await.json();
    assert!(export["connections"]["api"]["standing"].is_null());
    assert_eq!(import(&rig, &export).await.ok(), "api: the same as the approved connection\n");

    export["connections"]["copy"] = export["connections"]["api"].clone();
    export["connections"]["bad"] = json!({ "kind": "none", "origins": ["https://a.test"], "raw_http": true });
    export["connections"]["api"]["origins"] = json!(["https://elsewhere.example.test"]);
    let imported = import(&rig, &export).await;
    assert!(imported.status == 1 && imported.stderr.contains("bad: only the agent's admin"), "{imported:?}");
    let listed = "api   approved  standing approvals: 1  an import waits for review\ncopy  pending   an import waits for review\n";
    assert_eq!(connections(&rig, &["list"]).await.ok(), listed);
    assert_eq!(proposal(&rig, "api").await["review"]["confirmations"][0]["id"], "secret:token");

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a").on("copy")).await.outcome(), "not_approved/unknown no");
    let inventory = link.inventory_where(|_| true).await;
    assert!(inventory["connections"][0]["pending"].is_null() && inventory["connections"][1].is_null());
}

#[tokio::test]
async fn requirements_in_camel_case_are_read() {
    let rig = Rig::new().await;
    let weather = json!({
        "slot": "weather", "provider": { "name": "Weather", "docsUrl": "https://docs.example.test" }, "kind": "api_key",
        "fields": [{ "key": "key", "label": "Key", "type": "secret", "placeholder": "0f9e8d7c6b5a40312f9e8d7c6b5a4031" }],
        "registration": { "instructions": ["Sign up."] }, "request": { "queryTemplate": { "appid": "{{key}}", "limit": "5" } },
        "declaredApiHosts": ["api.example.test"], "testRequest": { "method": "GET", "pathAndQuery": "/ping?a=1" },
    });
    let nas = json!({
        "slot": "nas", "provider": { "name": "NAS" }, "kind": "basic_auth",
        "fields": [{ "key": "pass", "type": "password" }, { "key": "login", "type": "text" }],
        "lanHost": { "class": "rfc1918-ipv4-literal", "label": "Address" },
    });
    let directive = json!({ "v": 1, "kind": "connection_requirement", "requirement": nas });
    import(&rig, &json!([weather, directive])).await.ok();
    let expected = json!({
        "provider": "Weather", "kind": "api_key", "origins": ["https://api.example.test"], "test": "/ping?a=1",
        "secrets": { "key": "" }, "query": { "appid": "{{key}}", "=limit": "5" },
    });
    assert_eq!(proposal(&rig, "weather").await["terms"], expected);

    let digest = proposal(&rig, "nas").await["digest"].take();
    let answers = [
        "--secret",
        "password=file:nas",
        "--value",
        "username=ops",
        "--device",
        "nas-*",
        "--confirm",
        "secret:password",
    ];
    connections(&rig, &[&["approve", "nas", "--digest", digest.as_str().unwrap()], &answers[..]].concat())
        .await
        .ok();
    assert_contains(
        &connections(&rig, &["show", "nas"]).await.ok(),
        "from file:nas, may go to the devices nas-*.",
    );

    for (key, value) in
        [("userLayer", json!({})), ("lanHost", nas["lanHost"].clone()), ("declaredApiHosts", json!([]))]
    {
        let mut wrong = weather.clone();
        wrong[key] = value;
        assert_eq!(import(&rig, &wrong).await.status, 1, "{key}");
    }
}

#[tokio::test]
async fn a_test_through_the_agent_is_never_a_write() {
    let (rig, scope) = (Rig::new().await, "methods = [\"GET\"]\npaths = [\"/reboot\"]");
    let classify = format!("[[classify]]\n{scope}\nclass = \"write_reversible\"");
    let (_agent, _link) = rig.start().await;
    for (key, table) in
        [("", format!("[[standing]]\n{scope}")), ("unapproved_writes = \"ask\"", String::new())]
    {
        rig.api(&format!("test = \"/reboot\"\n{key}"), &format!("{classify}\n{table}"));
        rig.site.legate(&["reload"]).await.ok();
        assert_contains(
            &rig.site.legate(&["connections", "test", "api"]).await.stdout,
            "classes this call as a write",
        );
    }
    rig.assert_untouched();
}
