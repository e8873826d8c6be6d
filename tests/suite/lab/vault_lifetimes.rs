//! Tests how tokens and leases are renewed and replaced over time, against a real Vault.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use legate_tests::lab::{Postgres, Vault};
use legate_tests::*;
use serde_json::{Value, json};

use crate::stores::token_sent;

/// Repeats `call` for `span`, which must be longer than the lifetimes under test.
async fn keep_calling(span: Duration, mut call: impl AsyncFnMut()) {
    let start = Instant::now();
    until("the span to pass", async || {
        call().await;
        (start.elapsed() > span).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn calls_go_on_across_a_tokens_maximum_ttl_and_recover_from_a_seal() {
    let rig = Rig::new().await;
    let vault = Vault::start(&rig).await;
    vault.serve_by_approle(&rig, json!({ "token_ttl": "4s", "token_max_ttl": "7s" })).await;
    let (agent, mut link) = rig.start().await;
    keep_calling(Duration::from_secs(15), async || {
        assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET)
    })
    .await;

    vault.write("sys/seal", json!({})).await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, "secret_unavailable/unreachable no");
    assert_contains(&agent.log(), "Vault is sealed");
    vault.unseal().await;
    vault.wait_for_kv2("kv").await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_token_from_a_file_is_renewed_and_never_revoked() {
    let rig = Rig::new().await;
    let vault = Vault::start(&rig).await;
    vault.enable_login(&rig, "approle", "unused").await;
    let (mut agent, mut link) = rig.start().await;
    vault.put_token_in_file(&rig, json!({ "period": "8s" })).await;
    keep_calling(Duration::from_secs(14), async || {
        assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET)
    })
    .await;
    agent.terminate();
    agent.exit_status().await;
    assert_eq!(vault.tokens().await, 1);
}

/// Sets up the connection `api` to send a dynamic PostgreSQL user, with the Vault policy from the manual.
/// If `approle` has settings for a role, the agent logs in by AppRole. Otherwise it uses a token in a file.
pub(super) async fn with_dynamic_users(
    approle: Option<Value>,
    (ttl, max_ttl): (&str, &str),
) -> (Rig, Vault, Postgres) {
    let rig = Rig::new().await;
    let (vault, postgres) = tokio::join!(Vault::start(&rig), Postgres::start(&rig));
    match approle {
        Some(role) => vault.serve_by_approle(&rig, role).await,
        None => vault.serve(&rig, &["none"]).await,
    }
    vault.write("sys/mounts/database", json!({ "type": "database" })).await;
    let url = format!("postgresql://postgres@127.0.0.1:{}/postgres?sslmode=disable", postgres.port);
    vault.write("database/config/lab", json!({ "plugin_name": "postgresql-database-plugin", "connection_url": url, "allowed_roles": "app" })).await;
    let create = "CREATE ROLE \"{{name}}\" LOGIN PASSWORD '{{password}}'";
    vault.write("database/roles/app", json!({ "db_name": "lab", "creation_statements": create, "default_ttl": ttl, "max_ttl": max_ttl })).await;
    let policy = r#"
        path "database/creds/app" { capabilities = ["read"] }
        path "sys/leases/revoke/database/creds/app/*" { capabilities = ["update"] }"#;
    vault.write("sys/policies/acl/legate", json!({ "policy": policy })).await;
    let fields = "[secrets]\nuser = \"vault:database/creds/app#username\"\npass = \"vault:database/creds/app#password\"";
    rig.connection(
        "api",
        &format!(
            "kind = \"api_key\"\n{fields}\n[headers]\nX-User = \"{{{{user}}}}\"\nX-Pass = \"{{{{pass}}}}\""
        ),
    );
    (rig, vault, postgres)
}

pub(super) async fn dynamic_users(postgres: &Postgres) -> usize {
    postgres
        .query_as("postgres", "", "select rolname from pg_roles where rolname like 'v-%'")
        .await
        .ok()
        .lines()
        .count()
}

async fn try_last_login(rig: &Rig, postgres: &Postgres) -> Output {
    let seen = rig.origin.last();
    postgres.query_as(seen.headers("x-user")[0], seen.headers("x-pass")[0], "select 1").await
}

/// Makes a call, and returns only once the user that a call sent has logged in to PostgreSQL.
///
/// With lifetimes of 8 s, a job's user is valid for at least 2 s, so a login that fails sooner fails the test. A
/// login that fails later proves nothing, because a stalled machine can cause it. The call is then repeated.
async fn call_with_a_valid_user(rig: &Rig, link: &mut PlaneLink, postgres: &Postgres) {
    until("a login with the user that a call sent", async || {
        let called_at = Instant::now();
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        let login = try_last_login(rig, postgres).await;
        if login.stdout == "1\n" {
            return Some(());
        }
        assert!(called_at.elapsed() > Duration::from_secs(2), "the user ended within 2 s: {login:?}");
        None
    })
    .await;
}

async fn until_dropped(postgres: &Postgres) {
    until("Vault to drop the user", async || (dynamic_users(postgres).await == 0).then_some(())).await;
}

fn users_sent(rig: &Rig) -> usize {
    rig.origin.requests().iter().map(|seen| seen.headers("x-user").concat()).collect::<BTreeSet<_>>().len()
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_dynamic_user_is_issued_once_renewed_and_gone_after_shutdown() {
    // A token from a file outlives the agent, so only revoking the lease can end the user.
    let (rig, _vault, postgres) = with_dynamic_users(None, ("12s", "1h")).await;
    let (mut agent, mut link) = rig.start().await;

    link.send(&Vec::from_iter((0..50).map(|_| get("/a")))).await;
    assert!(link.next_records(50).await.iter().all(|result| result.outcome() == "200"));
    keep_calling(Duration::from_secs(14), async || assert_eq!(link.call(get("/a")).await.outcome(), "200"))
        .await;
    assert_eq!(try_last_login(&rig, &postgres).await.ok(), "1\n");
    assert_eq!((users_sent(&rig), dynamic_users(&postgres).await), (1, 1));

    rig.site.legate(&["cache", "clear"]).await.ok();
    link.call(get("/a")).await;
    assert_eq!(users_sent(&rig), 2);
    agent.terminate();
    assert_eq!((agent.exit_status().await, dynamic_users(&postgres).await), (Some(0), 0));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_dynamic_user_is_replaced_before_its_lease_or_its_token_ends() {
    for (lease, token) in [(("8s", "12s"), ("1h", "1h")), (("1h", "1h"), ("8s", "12s"))] {
        let (rig, _vault, postgres) =
            with_dynamic_users(Some(json!({ "token_ttl": token.0, "token_max_ttl": token.1 })), lease).await;
        let (_agent, mut link) = rig.start().await;
        let mut replaced = None;
        // Keep calling until Vault has dropped the first user, however slow the machine is. That happens at most
        // 4 s after the user is replaced.
        until("the first user to be replaced and gone", async || {
            call_with_a_valid_user(&rig, &mut link, &postgres).await;
            replaced = replaced.or((users_sent(&rig) > 1).then(Instant::now));
            replaced.filter(|replaced| replaced.elapsed() > Duration::from_secs(4))
        })
        .await;
        assert!((2..=3).contains(&users_sent(&rig)), "{} users", users_sent(&rig));
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_renewal_that_shortens_a_lease_or_its_token_is_believed() {
    for (role, lease, token, ttl_key) in [
        ("database/roles/app", "20s", "1h", "default_ttl"),
        ("auth/approle/role/legate", "1h", "20s", "token_ttl"),
    ] {
        let (rig, vault, postgres) =
            with_dynamic_users(Some(json!({ "token_ttl": token })), (lease, "1h")).await;
        let (_agent, mut link) = rig.start().await;
        assert_eq!(link.call(get("/a")).await.outcome(), "200");

        // The renewal at 10 s moves the end to 12 s, well before the last quarter of the first lifetime.
        vault.write(role, json!({ ttl_key: "2s" })).await;
        until_dropped(&postgres).await;
        vault.write(role, json!({ ttl_key: "1h" })).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        assert_eq!(users_sent(&rig), 2, "{role}");
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_dynamic_user_moves_to_the_next_token_in_the_file() {
    let (rig, vault, postgres) = with_dynamic_users(None, ("1h", "1h")).await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");

    let old = rig.site.read("vault-token");
    vault.put_token_in_file(&rig, json!({})).await;
    until("a second user", async || {
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        (users_sent(&rig) == 2).then_some(())
    })
    .await;
    vault.write("auth/token/revoke", json!({ "token": old })).await;
    until("Vault to drop the first", async || (dynamic_users(&postgres).await == 1).then_some(())).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_eq!((try_last_login(&rig, &postgres).await.ok(), users_sent(&rig)), ("1\n".into(), 2));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_dynamic_user_is_forgotten_when_its_token_from_a_file_ends() {
    for terms in
        [json!({ "ttl": "10s", "renewable": false }), json!({ "ttl": "8s", "explicit_max_ttl": "12s" })]
    {
        let (rig, vault, postgres) = with_dynamic_users(None, ("1h", "1h")).await;
        let (agent, mut link) = rig.start().await;
        vault.put_token_in_file(&rig, terms).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        until("jobs to fail", async || (link.call(get("/a")).await.outcome() != "200").then_some(())).await;
        until_dropped(&postgres).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "secret_unavailable/denied no");
        assert_contains(&agent.log(), "the token has ended; write a new one to `token_file`");
        // A late lookup may find that the token has a moment left, and the agent then obtains another user.
        assert!(users_sent(&rig) <= 3, "{} users", users_sent(&rig));

        vault.put_token_in_file(&rig, json!({})).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
        assert_eq!(try_last_login(&rig, &postgres).await.ok(), "1\n");
    }
}
