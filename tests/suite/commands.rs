//! `legate call` and `legate allowlist explain`.

use legate_tests::*;
use serde_json::json;

async fn explain_as_json(site: &Site, arguments: &str) -> Output {
    let command = ["allowlist", "explain", "--json"].into_iter().chain(arguments.split(' '));
    site.legate(&command.collect::<Vec<_>>()).await
}

#[tokio::test]
async fn call_takes_curls_flags_and_passes_the_same_gates() {
    let rig = Rig::new().await;
    rig.api("", "[[standing]]\nmethods = [\"POST\", \"PUT\"]\npaths = [\"/notes\"]");
    rig.origin.on("/missing", |_| Reply::new(404, &[("ETag", "7")], "gone"));

    assert_contains(
        &rig.site.legate(&["call", "api", "/echo"]).await.ok(),
        "Authorization: Bearer [REDACTED]",
    );
    let by_origin = rig.site.legate(&["call", "-i", &format!("{}/missing", rig.origin.url())]).await;
    assert_eq!(by_origin.ok(), "HTTP/1.1 404\netag: 7\ncontent-length: 4\n\ngone");

    rig.site.legate(&["call", "api", "/notes", "-d", "a=1", "-d", "b=2"]).await.ok();
    let form = rig.origin.last();
    assert_eq!(
        (form.method(), &form.body[..], form.headers("content-type")),
        ("POST", &b"a=1&b=2"[..], vec!["application/x-www-form-urlencoded"])
    );

    rig.site.write("note.json", "{}\n");
    let file = format!("@{}", rig.site.path("note.json").display());
    rig.site
        .legate(&["call", "-X", "put", "api", "-H", "Content-Type: application/json", "/notes", "-d", &file])
        .await
        .ok();
    let put = rig.origin.last();
    assert_eq!(
        (put.method(), &put.body[..], put.headers("content-type")),
        ("PUT", &b"{}\n"[..], vec!["application/json"])
    );

    let refused = rig.site.legate(&["call", "api", "/notes", "-X", "DELETE"]).await;
    assert_eq!((refused.status, refused.stdout.as_str(), rig.origin.requests().len()), (1, "", 4));
    assert_contains(&refused.stderr, "confirm_denied: no [[standing]] entry in connections/api.toml");
    assert_eq!(
        rig.site.audit().iter().filter(|line| line["event"] == "job" && line["consumer"] == "local").count(),
        5
    );
}

#[tokio::test]
async fn explain_needs_only_the_allowlist() {
    let site = Site::default();
    let rules = r#"
        [[allow]]
        name = "monitoring"
        hosts = ["*.corp.test"]
        networks = ["10.20.0.0/16"]
        methods = ["GET"]
        [[allow]]
        name = "wide"
        networks = ["0.0.0.0/0"]
        ports = [8443]
        [[deny]]
        name = "cardholder"
        networks = ["10.20.99.0/24"]"#;
    site.write("allowlist.toml", rules);
    for (arguments, status, verdict, rule) in [
        ("https://a.corp.test/x --address 10.20.0.5", 0, "allow", json!("monitoring")),
        ("https://a.corp.test/x --address 10.20.99.5 --address 10.20.0.5", 0, "allow", json!("monitoring")),
        ("https://a.corp.test/x --address 10.20.99.5", 1, "deny", json!("cardholder")),
        ("https://a.corp.test/x --address 10.21.0.5", 1, "deny", json!(null)),
        ("https://a.corp.test/x --address 10.20.0.5 --method POST", 1, "deny", json!(null)),
        ("https://corp.test/x --address 10.20.0.5", 1, "deny", json!(null)),
        ("https://10.1.1.1:8443/", 0, "allow", json!("wide")),
        ("https://[::ffff:10.20.99.1]:8443/", 1, "deny", json!("cardholder")),
        ("https://169.254.169.254:8443/", 1, "deny", json!(null)),
        ("https://2130706433:8443/", 1, "deny", json!(null)),
    ] {
        let output = explain_as_json(&site, arguments).await;
        let report = output.json();
        assert_eq!(
            (output.status, report["verdict"].as_str().unwrap(), &report["rule"]),
            (status, verdict, &rule),
            "{arguments}"
        );
        assert!(report["reason"].is_string());
    }
    assert!(
        site.legate(&["allowlist", "explain", "https://10.1.1.1:8443/"]).await.ok().starts_with("allow: ")
    );
    for bad in ["/relative", "ftp://10.1.1.1/", "https://10.1.1.1/a/../b"] {
        assert_eq!(site.legate(&["allowlist", "explain", bad]).await.status, 2, "{bad}");
    }
}

#[tokio::test]
async fn explain_with_a_connection_names_the_gate_and_touches_nothing() {
    let rig = Rig::new().await;
    rig.api("consumers = \"local\"\npaths = \"/api/*\"", "");
    rig.site.append("allowlist.toml", "methods = [\"GET\", \"POST\"]");
    for (arguments, gate, code) in [
        ("--connection api /api/a", json!(null), json!(null)),
        ("--connection api /api/../a", json!(1), json!("invalid_request")),
        ("--connection absent /api/a", json!(2), json!("not_approved")),
        ("--connection api /api/a --consumer other", json!(3), json!("not_approved")),
        ("--connection api /admin", json!(4), json!("outside_connection")),
        ("--connection api /api/a -X PUT", json!(5), json!("network_blocked")),
        ("--connection api /api/a -X POST", json!(6), json!("confirm_denied")),
    ] {
        let output = explain_as_json(&rig.site, arguments).await;
        let report = output.json();
        assert_eq!(
            (&report["gate"], &report["code"], output.status),
            (&gate, &code, i32::from(!gate.is_null())),
            "{arguments}"
        );
        assert_eq!(report["nearest"]["failed"] == json!(["methods"]), gate == 5, "{report}");
    }
    rig.assert_untouched();
}
