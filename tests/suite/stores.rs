//! Tests reading secrets from files, from the environment, and from mocks of Vault and AWS (LEGATE-SEC-006).

use std::os::unix::fs::symlink;

use legate_tests::*;
use serde_json::json;

/// Runs a job on `connection`. Returns the bearer token that it sent, or its outcome if it failed.
pub(crate) async fn token_sent(rig: &Rig, link: &mut PlaneLink, connection: &str) -> String {
    match link.call(get("/a").on(connection)).await.outcome().as_str() {
        "200" => rig.origin.last().headers("authorization")[0].trim_start_matches("Bearer ").to_owned(),
        failure => failure.to_owned(),
    }
}

#[tokio::test]
async fn a_file_is_read_afresh_and_loses_one_trailing_line_ending() {
    let rig = Rig::new().await;
    rig.bearer("api", "file:team/token");
    rig.bearer("field", "file:team/token#key");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, "secret_unavailable/not_found no");
    for (content, expected) in [
        ("first", "first"),
        ("second\n", "second"),
        ("\u{feff}third\r\n", "third"),
        ("fourth\n\n", "auth_failed/invalid no"),
        ("\n", "secret_unavailable/invalid no"),
    ] {
        rig.site.write("secrets/team/token", content);
        assert_eq!(token_sent(&rig, &mut link, "api").await, expected);
    }
    rig.site.write("secrets/team/token", "{\"key\": \"fifth\"}\n");
    assert_eq!(token_sent(&rig, &mut link, "field").await, "fifth");
}

#[tokio::test]
async fn a_file_store_follows_links_but_not_out_nor_to_the_agents_own_login() {
    let rig = Rig::new().await;
    rig.site.write("secrets/..2026/mounted", "from-kubernetes");
    rig.site.write("elsewhere", "not-for-targets");
    symlink("..2026", rig.site.path("secrets/..data")).unwrap();
    symlink("..data/mounted", rig.site.path("secrets/mounted")).unwrap();
    symlink("../elsewhere", rig.site.path("secrets/escape")).unwrap();
    std::fs::hard_link(rig.site.path("link-token"), rig.site.path("secrets/own")).unwrap();
    ["mounted", "escape", "own"].iter().for_each(|name| rig.bearer(name, &format!("file:{name}")));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "mounted").await, "from-kubernetes");
    assert_eq!(token_sent(&rig, &mut link, "escape").await, "secret_unavailable/denied no");
    assert_eq!(token_sent(&rig, &mut link, "own").await, "secret_unavailable/denied no");
}

#[tokio::test]
async fn the_environment_serves_the_variables_that_it_lists() {
    let mut rig = Rig::new().await;
    rig.site.append("agent.toml", "[stores.env]\ntype = \"env\"\nallow = [\"SET\", \"UNSET\"]");
    rig.site.set_env("SET", "from-env");
    rig.bearer("set", "env:SET");
    rig.bearer("unset", "env:UNSET");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "set").await, "from-env");
    assert_eq!(token_sent(&rig, &mut link, "unset").await, "secret_unavailable/not_found no");
}

#[tokio::test]
async fn two_fields_of_one_path_take_one_read_and_each_job_takes_its_own() {
    let rig = Rig::new().await;
    rig.store.on("/v1/kv/data/db", |_| {
        Reply::ok(json!({ "data": { "data": { "user": "svc", "pass": "word" } } }).to_string())
    });
    rig.connection(
        "api",
        "kind = \"basic_auth\"\n[secrets]\nusername = \"vault:kv/db#user\"\npassword = \"vault:kv/db#pass\"",
    );
    let reads =
        || rig.store.requests().iter().filter(|seen| seen.target().starts_with("/v1/kv/data/db")).count();
    let (_agent, mut link) = rig.start().await;
    link.call(get("/a")).await;
    assert_eq!((rig.origin.last().headers("authorization"), reads()), (vec!["Basic c3ZjOndvcmQ="], 1));
    link.call(get("/a")).await;
    assert_eq!(reads(), 2);
    assert_eq!(rig.store.last().headers("x-vault-token"), ["vault-token-value"]);
}

#[tokio::test]
async fn vault_is_verified_whatever_the_environment_says() {
    let mut rig = Rig::new().await;
    let stranger = Origin::start(Some(Pki::new("Stranger CA").for_loopback().server())).await;
    rig.site.replace("agent.toml", &rig.store.url(), &stranger.url());
    rig.site.set_env("VAULT_SKIP_VERIFY", "true");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, "secret_unavailable/unreachable no");
    assert!(stranger.sockets() > 0 && stranger.requests().is_empty());
}

#[tokio::test]
async fn vaults_token_follows_no_redirect_and_a_broken_token_file_is_no_crash() {
    let rig = Rig::new().await;
    let elsewhere = Origin::start(None).await;
    let location = elsewhere.url();
    rig.store.on("/v1/kv/data/api", move |_| Reply::new(307, &[("Location", &location)], ""));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, "secret_unavailable/unreachable no");
    assert_eq!(elsewhere.sockets(), 0);

    rig.site.write("vault-token", "two\nlines\n");
    assert_eq!(token_sent(&rig, &mut link, "api").await, "secret_unavailable/invalid no");
}

#[tokio::test]
async fn no_reference_reaches_a_stores_own_login() {
    let mut rig = Rig::new().await;
    let mount = json!({ "data": { "path": "team/auth/token/", "type": "ns_token" } });
    rig.store.on("/v1/sys/internal/ui/mounts/team/", move |_| Reply::ok(mount.to_string()));
    rig.bearer("nested", "vault:team/auth/token/lookup-self#id");
    rig.site.write("web-token", "jwt");
    rig.site.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", rig.site.path("web-token").display().to_string());
    for name in ["vault-token", "web-token"] {
        std::fs::hard_link(rig.site.path(name), rig.site.path(&format!("secrets/{name}"))).unwrap();
        rig.bearer(name, &format!("file:{name}"));
    }
    let (_agent, mut link) = rig.start().await;
    for name in ["nested", "vault-token", "web-token"] {
        assert_eq!(token_sent(&rig, &mut link, name).await, "secret_unavailable/denied no", "{name}");
    }
    assert_eq!(rig.store.count("/v1/team/"), 0);
}

#[tokio::test]
async fn a_file_that_was_just_read_is_still_read_afresh_and_judged_again() {
    let rig = Rig::new().await;
    let file = rig.site.path("secrets/busy");
    rig.bearer("busy", "file:busy");
    rig.site.write("outside", "canary");
    let (_agent, mut link) = rig.start().await;
    for value in ["one", "two", "two", "six"] {
        std::fs::write(&file, value).unwrap();
        for _ in 0..2 {
            assert_contains(&token_sent(&rig, &mut link, "busy").await, value);
        }
    }
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(rig.site.path("outside"), &file).unwrap();
    assert_eq!(token_sent(&rig, &mut link, "busy").await, "secret_unavailable/denied no");
}
