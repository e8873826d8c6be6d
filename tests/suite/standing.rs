//! Standing approvals and the kill switch (LEGATE-SEC-005).

use legate_tests::*;
use serde_json::json;

fn approve(rig: &Rig, keys: &str, more: &str) {
    rig.api(keys, &format!("[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\n{more}"));
}

#[tokio::test]
async fn an_approval_holds_only_for_its_consumers_before_it_expires_and_outside_its_quiet_hours() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let hours = |from: i64, until: i64| {
        let at = |hours| {
            (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).in_tz("Asia/Tokyo").unwrap()
        };
        format!("quiet_hours = \"{}-{} Asia/Tokyo\"", at(from).strftime("%H:%M"), at(until).strftime("%H:%M"))
    };
    for (keys, is_approved) in [
        ("consumers = [\"oncall\"]".into(), true),
        ("consumers = [\"billing\"]".into(), false),
        ("expires = 2999-01-01".into(), true),
        ("expires = 2020-01-01".into(), false),
        (hours(1, -1), true),
        (hours(-1, 1), false),
    ] {
        approve(&rig, "", &keys);
        rig.site.legate(&["reload"]).await.ok();
        let outcome = link.call(post("/a", "")).await.outcome();
        assert_eq!(outcome, if is_approved { "200" } else { "confirm_denied/unapproved no" }, "{keys}");
    }
    assert_eq!(rig.site.audit_events("intent")[0]["approval"], "standing");
}

#[tokio::test]
async fn path_and_body_must_agree_on_the_target_however_a_server_reads_them() {
    let rig = Rig::new().await;
    approve(
        &rig,
        "unapproved_writes = \"ask\"",
        "target = { is = [\"t1\", 7], path_segment = 2, body_field = \"to.thread_id\" }",
    );
    let (_agent, mut link) = rig.start().await;
    let write = |url: &str, to: &str| {
        post(url, format!(r#"{{"to":{to}}}"#)).headers(&[("content-type", "application/json")])
    };
    let agreed = r#"{"thread_id":"t1"}"#;
    for contradictory in [
        write("/threads/t1", r#"{"thread_id":"t2"}"#),
        write("/threads/t2", agreed),
        write("/threads/t1", "{}"),
        write("/threads", agreed),
        write("/threads/t1", r#"{"thread_id":["t1"]}"#),
        write("/threads/t1", r#"{"thread_id":"t2","thread_id":"t1"}"#),
        write("/threads/t1", r#"{"thread_id":"t1","ThreadId":"t2"}"#),
        write("/threads/t1", r#"{"thread_id":"t1"},"TO":{"thread_id":"t2"}"#),
        write("/threads/t1?to[thread_id]=t2", agreed),
        write("/threads/t1", agreed).headers(&[("content-type", "application/x-www-form-urlencoded")]),
        write("/threads/t1", agreed).headers(&[("content-type", "application/json; charset=iso-8859-1")]),
    ] {
        assert_eq!(
            link.call(contradictory.clone()).await.outcome(),
            "confirm_denied/target no",
            "{}",
            contradictory.header
        );
    }
    rig.assert_untouched();
    assert_eq!(link.call(write("/threads/t1", agreed)).await.outcome(), "200");
    assert_eq!(link.call(write("/threads/7/reply", r#"{"thread_id":7}"#)).await.outcome(), "200");
    assert_eq!(link.call(write("/threads/t2", r#"{"thread_id":"t2"}"#)).await.header["type"], "waiting");
}

#[tokio::test]
async fn a_cap_outlasts_a_kill() {
    let rig = Rig::new().await;
    approve(&rig, "", "limit = \"3/1h\"");
    let mut outcomes = Vec::new();
    for _ in 0..3 {
        let (_killed_on_drop, mut link) = rig.start().await;
        outcomes
            .extend([link.call(post("/a", "")).await.outcome(), link.call(post("/a", "")).await.outcome()]);
    }
    assert_eq!(outcomes, [["200"; 3], ["confirm_denied/limit no"; 3]].concat());
}

#[tokio::test]
async fn a_pause_stops_every_write_that_has_not_left_and_outlasts_a_restart() {
    let rig = Rig::new().await;
    rig.api("unapproved_writes = \"ask\"", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/approved\"]");
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET).held());
    let (agent, mut link) = rig.start().await;
    link.call(post("/waits", "")).await;
    link.send(&[post("/approved", "")]).await;
    rig.store.wait_for_requests(2).await;
    rig.site.legate(&["pause"]).await.ok();
    rig.store.release();
    assert!(link.next_records(2).await.iter().all(|result| result.outcome() == "confirm_denied/paused no"));
    link.inventory_where(|inventory| inventory["paused"] == true).await;
    drop(agent);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/approved", "")).await.outcome(), "confirm_denied/paused no");
    assert_contains(&rig.site.legate(&["call", "api", "/a", "-d", "x", "--approve"]).await.stderr, "paused");
    assert_eq!((link.call(get("/read")).await.outcome(), rig.origin.count("/")), ("200".into(), 1));
    rig.site.legate(&["resume"]).await.ok();
    assert_eq!(link.call(post("/approved", "")).await.outcome(), "200");

    rig.site.write("agent.toml", format!("paused = true\n{}", rig.site.read("agent.toml")));
    assert_eq!(rig.site.legate(&["resume"]).await.status, 1);
    assert_eq!(link.call(post("/approved", "")).await.outcome(), "confirm_denied/paused no");
    let status = rig.site.status().await;
    assert_eq!([&status["paused"], &status["policy"]["needs_restart"]], [&json!(true), &json!(false)]);
}
