//! `legate connections add` for an ordinary HTTP API (LEGATE-SEC-018).

use legate_tests::*;

const TOKEN: [&str; 4] = ["--kind", "bearer_token", "--secret", "token=vault:kv/api#token"];

async fn add(rig: &Rig, name: &str, flags: &[&str]) -> Output {
    rig.site
        .legate(&[&["connections", "add", name, "--origin", &rig.origin.url(), "--yes"], flags].concat())
        .await
}

#[tokio::test]
async fn one_command_gives_a_connection_its_rule_and_a_test_through_the_agent() {
    let rig = Rig::new().await;
    rig.site.write("allowlist.toml", "");
    let (_agent, mut link) = rig.start().await;
    let added = add(&rig, "grafana", &[&TOKEN[..], &["--path", "/api/**,/health"]].concat()).await;
    assert!(!added.stderr.contains("warning"), "{added:?}");
    assert_contains(&added.ok(), "ok: /health answered 200");
    let port = rig.origin.address.port();
    let rule = format!(
        "[[allow]]\nname = \"grafana\"\nnetworks = [\"127.0.0.1\"]\nports = [{port}]\nmethods = [\"GET\"]\npaths = [\"/api/**\", \"/health\"]\n"
    );
    assert_eq!(rig.site.read("allowlist.toml"), rule);
    assert_eq!(link.call(get("/api/a").on("grafana")).await.outcome(), "200");
    assert_eq!(rig.origin.last().headers("authorization"), [format!("Bearer {SECRET}")]);
    assert_eq!(link.call(get("/b").on("grafana")).await.outcome(), "outside_connection/path no");

    add(&rig, "covered", &["--path", "/api/a"]).await.ok();
    assert_contains(
        &add(&rig, "closed", &["--path", "/b", "--no-rule"]).await.ok(),
        "failed: /b: network_blocked",
    );
    assert_eq!(rig.site.read("allowlist.toml"), rule);
}

#[tokio::test]
async fn each_kind_is_written_whole_and_an_oauth_client_gets_a_rule_for_its_tokens() {
    let (rig, sso) = (Rig::new().await, Origin::start(None).await);
    rig.site.write("allowlist.toml", "");
    rig.site.write("secrets/key", "a-made-up-key");
    sso.on("/token", |_| Reply::ok(r#"{"access_token":"an-issued-token","token_type":"Bearer"}"#));
    let token_url = format!("{}/token", sso.url());
    for (name, flags, header, value) in [
        ("key", &["--secret", "api_key=file:key", "--header", "X-Key"][..], "x-key", "a-made-up-key"),
        (
            "basic",
            &["--secret", "password=file:key", "--value", "username=u"],
            "authorization",
            "Basic dTphLW1hZGUtdXAta2V5",
        ),
        (
            "oauth",
            &["--secret", "client_secret=file:key", "--value", "client_id=c", "--token-url", &token_url],
            "authorization",
            "Bearer an-issued-token",
        ),
    ] {
        let added = add(&rig, name, &[flags, &["--path", "/a"]].concat()).await;
        assert_contains(&added.stderr, "no agent is running");
        assert_contains(&added.ok(), "ok: /a answered 200");
        assert_eq!(rig.origin.last().headers(header), [value]);
    }
}

#[tokio::test]
async fn bad_input_names_its_cause_and_saves_nothing() {
    let rig = Rig::new().await;
    for (name, flags, cause) in [
        ("wiki", &TOKEN[..], "give the paths"),
        ("wiki", &[], "give --path PATTERN or --openapi FILE"),
        ("wiki", &["--kind", "bearer_token", "--path", "/a"], "--secret token="),
        ("wiki", &["--path", "a"], "--path `a`"),
        ("wiki", &["--path", ""], "a --path is empty"),
        ("wiki", &["--path", "/a", "--secret", "token=canary"], "would not load"),
        ("wiki", &["--path", "/a", "--header", "X-Key"], "only for the kind `api_key`"),
        ("api", &["--path", "/a"], "is there already"),
    ] {
        let refused = add(&rig, name, flags).await;
        assert_contains(&refused.stderr, cause);
        assert!(
            refused.status == 2
                && !refused.stderr.contains("canary")
                && !rig.site.path("connections/wiki.toml").exists()
        );
    }
    rig.assert_untouched();
}
