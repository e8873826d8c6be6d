//! Creating and editing connections (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::json;

use super::Admin;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_new_admin_gets_from_an_empty_install_to_a_working_connection() {
    let (site, plane, api) = (Site::default(), FakePlane::start().await, Origin::start(None).await);
    site.legate(&["init"]).await.ok();
    site.write("link-token", "link-token-value");
    site.replace("agent.toml", "id = \"\"", "id = \"acme\"");
    let link_keys = format!(
        "url = \"{}\"\nkeys = [\"{}\"]\ntoken_file = \"link-token\"",
        plane.url(),
        plane.key.public()
    );
    site.replace("agent.toml", "url = \"\"\nkeys = []", &link_keys);
    let (agent, mut link) = (site.run_agent(), plane.accept().await);
    api.on("/api/", |seen| {
        Reply::new(
            if seen.headers("authorization") == ["Bearer right-canary"] { 200 } else { 401 },
            &[],
            "{}",
        )
    });

    let admin = Admin::of(&site).await;
    admin.step("adding a connection", "Kind of credential").await;
    assert_eq!(
        admin.evaluate("document.querySelector('[name=secret]').placeholder").await,
        "such as file:billing-token"
    );
    for (name, text) in [
        ("name", "billing"),
        ("origin", &api.url()),
        ("secret", "right-canary"),
        ("paths", "/api/**"),
        ("test", "/api/health"),
    ] {
        admin.fill(name, text).await;
    }
    admin.step("Review", "never the secret itself").await;
    assert_eq!([admin.value("secret").await, admin.value("paths").await], ["", "/api/**"]);
    admin.fill("secret", "file:billing").await;
    let review = admin.step("Review", "This change widens what the platform can do.").await;
    assert_contains(&review, "+methods = [\"GET\"] +paths = [\"/api/**\"] +plain_http = true");
    assert!(!site.path("connections/billing.toml").exists() && api.sockets() == 0);

    admin.fill("secret_value", "wrong-canary").await;
    assert_contains(&admin.step("Save and test", "failed: HTTP 401").await, "Added its allow rule.");
    admin.fill("secret_value", "right-canary").await;
    admin.step("Store it", "It works: /api/health answered with status 200.").await;
    assert_eq!(link.call(get("/api/invoices").on("billing")).await.outcome(), "200");
    assert_eq!(link.call(get("/other").on("billing")).await.outcome(), "outside_connection/path no");
    for text in
        [admin.client.source().await.unwrap(), admin.page.process.log(), agent.log(), site.audit_text()]
    {
        assert!(!text.contains("canary"));
    }

    // A second connection must not overwrite the first one's secret.
    admin.open("new-connection").await;
    for (name, text) in
        [("name", "other"), ("origin", &api.url()), ("secret", "file:billing"), ("paths", "/api/a")]
    {
        admin.fill(name, text).await;
    }
    admin.step("Review", "is already bound to").await;
    admin.fill("secret_value", "another").await;
    admin.step("Save and test", "holds a secret already").await;
    assert_eq!(
        (site.read("secrets/billing"), site.path("connections/other.toml").exists()),
        ("right-canary".into(), false)
    );
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_document_becomes_actions_with_a_rule_for_their_reads() {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    let operation = |id: &str| json!({ "operationId": id, "responses": {} });
    let paths = json!({ "/v1/health": { "get": operation("health") }, "/v1/a": { "get": operation("list") }, "/v1/wipe": { "delete": operation("wipe") } });
    rig.site.write("../api.json", json!({ "openapi": "3.0.0", "paths": paths }).to_string());
    let ((_agent, mut link), admin) = (rig.start().await, Admin::of(&rig.site).await);
    admin.open("new-connection").await;
    for (name, text) in
        [("name", "wiki"), ("origin", &rig.origin.url()), ("secret", "vault:kv/api#token"), ("tags", "none")]
    {
        admin.fill(name, text).await;
    }
    admin.attach(&rig.site.path("../api.json").canonicalize().unwrap()).await;
    assert_contains(&admin.step("Review", "no operation has the tag none").await, "api.json is loaded");
    admin.fill("tags", "").await;
    assert_contains(
        &admin.step("Review", "3 of 3 operations become actions").await,
        "+paths = [\"/v1/a\", \"/v1/health\"]",
    );
    admin.step("Save and test", "It works: health answered").await;
    assert_eq!(link.call(action("list", json!({})).on("wiki")).await.outcome(), "200");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn an_edit_fixes_a_reference_and_sets_limits_approvals_and_filters() {
    let rig = Rig::new().await;
    rig.site.append("allowlist.toml", "methods = [\"GET\"]");
    rig.api("test = \"/a\"  # Cheap.\npaths = [\n  \"/a\",  # For the test.\n]", "");
    rig.origin.on("/notes", |_| {
        Reply::new(200, &[("Content-Type", "application/json")], r#"{"id":1,"born":1970}"#)
    });
    let ((_agent, mut link), admin) = (rig.start().await, Admin::of(&rig.site).await);
    rig.site.replace("connections/api.toml", "vault:", "valut:");
    admin.open("connections").await;
    admin.step("Edit it", "Where token is kept").await;
    let typed = [
        ("secret.token", "vault:kv/api#token"),
        ("paths", "/a\n/notes"),
        ("limit", "many"),
        ("standing.0.methods", "POST"),
        ("standing.0.paths", "/notes"),
        ("standing.0.limit", "1/1h"),
        ("standing.0.expires", "30d"),
        ("filter.0.paths", "/notes"),
        ("filter.0.drop", "$.born"),
    ];
    for (name, text) in typed {
        admin.fill(name, text).await;
    }
    admin.step("Preview", "it would not load").await;
    admin.fill("limit", "600/1m").await;
    admin.step("Preview", "The allowlist refuses some requests of this connection.").await;
    admin.tick("add_rule").await;
    admin.step("Preview again", "+methods = [\"POST\"]").await;
    admin.step("Save the connection", "It works").await;
    assert_contains(
        &rig.site.read("connections/api.toml"),
        "# Cheap.\npaths = [\n  \"/a\",  # For the test.\n  \"/notes\",\n]\nlimit = \"600/1m\"",
    );
    assert_eq!(link.call(post("/notes", "")).await.json(), json!({ "id": 1 }));
    assert_eq!(link.call(post("/notes", "")).await.outcome(), "confirm_denied/limit no");

    admin.step("Edit", "Standing approval 1").await;
    admin.tick("standing.0.remove").await;
    admin.step("Preview", "This change only narrows").await;
    rig.site.replace("connections/api.toml", "600/1m", "500/1m");
    admin.step("Save the connection", "Someone has changed this connection").await;
    admin.tick("standing.0.remove").await;
    admin.step("Preview", "This change only narrows").await;
    admin.step("Save the connection", "Saved the connection api.").await;
    assert_contains(&rig.site.read("connections/api.toml"), "500/1m");
    assert_eq!(link.call(post("/notes", "")).await.outcome(), "confirm_denied/unapproved no");
}
