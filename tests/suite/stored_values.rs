//! Entries of `[values]` that are read from a store, and so are not redacted (LEGATE-SEC-006, LEGATE-SEC-007).

use legate_tests::*;
use serde_json::json;

const FILE: &str = "connections/api.toml";
const USER: &str = "vault:kv/login#user";

async fn rig() -> Rig {
    let rig = Rig::new().await;
    let login = json!({ "data": { "data": { "user": "admin", "password": "password-canary" } } });
    rig.store.on("/v1/kv/data/login", move |_| Reply::ok(login.to_string()));
    let fields = format!(
        "[values]\nusername = {{ from = \"{USER}\" }}\n[secrets]\npassword = \"vault:kv/login#password\""
    );
    rig.connection("api", &format!("kind = \"basic_auth\"\n{fields}"));
    rig
}

#[tokio::test]
async fn a_stored_user_name_is_sent_and_not_redacted() {
    let rig = rig().await;
    rig.origin
        .on("/", |seen| Reply::ok(format!("admin password-canary {}", seen.headers("authorization")[0])));
    rig.site.legate(&["check"]).await.ok();
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/")).await.text(), "admin [REDACTED] Basic [REDACTED]");
    assert_eq!(rig.origin.last().headers("authorization"), ["Basic YWRtaW46cGFzc3dvcmQtY2FuYXJ5"]);
    assert_eq!(rig.store.count("/v1/kv/data/login"), 1, "both fields come from one read");
}

#[tokio::test]
async fn doctor_the_review_the_schema_and_export_know_a_stored_value() {
    let rig = rig().await;
    let review = rig.site.legate(&["connections", "show", "api"]).await.ok();
    assert_contains(&review, &format!("The unredacted value `username`, from {USER}"));
    let exported = rig.site.legate(&["connections", "export"]).await.json();
    assert_eq!(exported["connections"]["api"]["values"], json!({ "username": "" }));

    let schema = rig.site.legate(&["generate", "schema", "connection"]).await.json();
    let fits = |entry| jsonschema::is_valid(&schema, &json!({ "values": { "username": entry } }));
    assert!(fits(json!({ "from": USER })) && fits(json!("svc")) && !fits(json!({ "form": USER })));

    rig.store.on("/v1/auth/token/lookup-self", |_| Reply::ok(r#"{"data":{"ttl":0}}"#));
    drop(rig.plane);
    assert_contains(&rig.site.legate(&["doctor"]).await.stdout, "it is a value, so it is not redacted");
    rig.site.replace(FILE, "#user", "#missing");
    assert_contains(&rig.site.legate(&["doctor"]).await.stdout, "no such field");
}

#[tokio::test]
async fn a_stored_value_is_no_way_round_the_rules_for_secrets() {
    let stored_password =
        "[secrets]\nusername = \"file:key\"\n[values]\npassword = { from = \"file:other\" }";
    let header = "[values]\nkey = { from = \"file:key\" }\n[headers]\nX-Api-Key = \"{{key}}\"";
    for (kind, fields, words) in
        [("basic_auth", stored_password, "is a secret"), ("none", header, "carries a credential")]
    {
        let rig = Rig::new().await;
        rig.connection("api", &format!("kind = \"{kind}\"\n{fields}"));
        assert_contains(&rig.site.legate(&["check"]).await.stderr, words);
    }
    for (reference, words) in [
        ("vault:kv/login#password", "reads the secret `password` of the connection `api`"),
        ("vault:kv/login?version=1#password", "reads the secret `password`"),
        ("file:whole", "reads the secret `token` of the connection `part`"),
        ("vault:kv/other#token", "reads the secret `token` of the connection `other`"),
        ("vault:auth/token/lookup-self#id", "`username`"),
        ("env:HOME", "`allow`"),
        ("admin", "write a reference"),
    ] {
        let rig = rig().await;
        rig.bearer("part", "file:whole#token");
        rig.bearer("other", "vault:kv/other#token");
        rig.site.append("agent.toml", "[stores.env]\ntype = \"env\"\nallow = [\"USER_NAME\"]");
        rig.site.replace(FILE, USER, reference);
        let checked = rig.site.legate(&["check"]).await;
        assert_ne!(checked.status, 0, "{reference}");
        assert_contains(&checked.stderr, words);
    }
    let rig = rig().await;
    rig.site.replace(FILE, "127.0.0.1", "{{username}}.test");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "`origins`");
}

#[tokio::test]
async fn a_proposal_cannot_fill_a_value_from_a_store() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let proposal = json!({
        "kind": "none", "origins": ["https://a.test"],
        "values": { "tenant": { "from": USER } }, "headers": { "X-Tenant": "{{tenant}}" },
    });
    let response = link.propose("new", &proposal).await;
    assert_contains(&response.to_string(), "local_only");
}
