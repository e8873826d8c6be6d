//! The opt-in cache, and the socket that clears it (LEGATE-SEC-013).

use std::os::unix::fs::PermissionsExt;

use legate_tests::*;
use serde_json::json;

use crate::stores::token_sent;

fn rotate(rig: &Rig, token: &'static str) {
    rig.store.on("/v1/kv/data/api", move |_| Rig::vault_reply(token));
}

#[tokio::test]
async fn a_cached_secret_is_evicted_by_a_401_or_by_command_and_no_write_is_replayed() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.site.append("agent.toml", "cache = \"1h\"");
    rig.origin.on("/strict", |_| Reply::new(401, &[], ""));
    assert_contains(&rig.site.legate(&["cache", "clear"]).await.stderr, "no agent is running");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET);

    rotate(&rig, "second");
    assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET);
    assert_eq!(
        (link.call(post("/strict", "x")).await.outcome(), rig.origin.count("/strict")),
        ("401".into(), 1)
    );
    assert_eq!(token_sent(&rig, &mut link, "api").await, "second");

    rotate(&rig, "third");
    assert_eq!(rig.site.legate(&["cache", "clear", "file"]).await.ok(), "cleared: 0\n");
    assert_eq!(rig.site.legate(&["cache", "clear", "absent"]).await.status, 2);
    assert_eq!(token_sent(&rig, &mut link, "api").await, "second");
    assert_eq!(rig.site.legate(&["cache", "clear"]).await.ok(), "cleared: 1\n");
    assert_eq!((token_sent(&rig, &mut link, "api").await.as_str(), rig.store.count("/v1/kv/")), ("third", 3));
    assert_eq!(
        rig.site.state_dir().join("agent.sock").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[tokio::test]
async fn the_cache_ends_with_its_time_or_the_stores_own_if_that_is_sooner() {
    for (cache, lease_duration) in [("300ms", 3600), ("1h", 1)] {
        let rig = Rig::new().await;
        rig.site.append("agent.toml", &format!("cache = \"{cache}\""));
        let response = move |token| json!({ "lease_duration": lease_duration, "data": { "path": "kv/", "type": "kv", "token": token } });
        rig.store.on("/v1/", move |_| Reply::ok(response("first").to_string()));
        let (_agent, mut link) = rig.start().await;
        assert_eq!(token_sent(&rig, &mut link, "api").await, "first");
        rig.store.on("/v1/", move |_| Reply::ok(response("second").to_string()));
        until("the cache to end", async || {
            (token_sent(&rig, &mut link, "api").await == "second").then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_second_agent_cannot_take_the_state_directory() {
    let rig = Rig::new().await;
    let (_agent, _link) = rig.start().await;
    let second = rig.site.legate(&["run"]).await;
    assert_eq!(second.status, 2);
    assert_contains(&second.stderr, "another agent runs on it");
    rig.site.legate(&["cache", "clear"]).await.ok();
}
