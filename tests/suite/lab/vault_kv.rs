//! Vault's KV engines.

use legate_tests::lab::Vault;
use legate_tests::*;
use serde_json::json;

use crate::stores::token_sent;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_reference_is_the_path_that_vault_kv_get_takes() {
    let rig = Rig::new().await;
    let vault = Vault::start(&rig).await;
    vault.mount_kv("team/kv", 2).await;
    vault.mount_kv("app_data", 1).await;
    vault.serve(&rig, &["kv/data/*", "team/kv/data/*", "app_data/*"]).await;
    for (path, token) in [("kv/data/app", "old"), ("kv/data/app", "new"), ("team/kv/data/data/a b", "nested")]
    {
        vault.write(path, json!({ "data": { "token": token } })).await;
    }
    vault.write("app_data/data/app", json!({ "token": "version-one" })).await;

    let cases = [
        ("vault:kv/app#token", "new"),
        ("vault:kv/app?version=1#token", "old"),
        ("vault:team/kv/data/a b#token", "nested"),
        ("vault:app_data/data/app#token", "version-one"),
        ("vault:app_data/data/app?version=1#token", "secret_unavailable/invalid no"),
        ("vault:kv/app?version=9#token", "secret_unavailable/not_found no"),
        ("vault:kv/app#other", "secret_unavailable/not_found no"),
        ("vault:kv/data/app#token", "secret_unavailable/not_found no"),
        ("vault:unmounted/app#token", "secret_unavailable/denied no"),
    ];
    cases
        .iter()
        .enumerate()
        .for_each(|(number, (reference, _))| rig.bearer(&format!("c{number}"), reference));
    let (agent, mut link) = rig.start().await;
    for (number, (reference, expected)) in cases.iter().enumerate() {
        assert_eq!(token_sent(&rig, &mut link, &format!("c{number}")).await, *expected, "{reference}");
    }
    assert_contains(&agent.log(), "did you mean `kv/app`?");

    vault.write("sys/mounts/app_data/tune", json!({ "options": { "version": "2" } })).await;
    vault.wait_for_kv2("app_data").await;
    assert_eq!(token_sent(&rig, &mut link, "c3").await, "version-one");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn writers_at_once_lose_none_of_each_others_fields() {
    let rig = Rig::new().await;
    let vault = Vault::start(&rig).await;
    vault.mount_kv("old", 1).await;
    vault.serve(&rig, &["none"]).await;
    let rule = |path| format!("path \"{path}\" {{ capabilities = [\"read\", \"create\", \"update\"] }}\n");
    vault
        .write("sys/policies/acl/legate", json!({ "policy": rule("kv/data/legate/*") + &rule("old/*") }))
        .await;
    vault.write("kv/config", json!({ "cas_required": true })).await;
    rig.site.append("agent.toml", "writable = [\"kv/legate/**\", \"old/**\"]");
    let put = async |path: &str, field: &str| {
        rig.site
            .legate_with_input(&["secrets", "put", &format!("vault:{path}#{field}")], field.to_uppercase())
            .await
            .ok()
    };
    let read = async |path| vault.call(reqwest::Method::GET, path, json!(null)).await.unwrap()["data"].take();

    futures_util::future::join_all(["a", "b", "c", "d", "e"].map(|field| put("kv/legate/shared", field)))
        .await;
    assert_eq!(
        read("kv/data/legate/shared").await["data"],
        json!({ "a": "A", "b": "B", "c": "C", "d": "D", "e": "E" })
    );
    vault.call(reqwest::Method::DELETE, "kv/data/legate/shared", json!(null)).await.unwrap();
    put("kv/legate/shared", "f").await;
    assert_eq!(read("kv/data/legate/shared").await["data"], json!({ "f": "F" }));
    put("old/app", "a").await;
    put("old/app", "b").await;
    assert_eq!(read("old/app").await, json!({ "a": "A", "b": "B" }));
}
