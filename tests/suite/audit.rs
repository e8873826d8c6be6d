//! The audit record (LEGATE-SEC-011).

use std::os::unix::fs::{PermissionsExt, symlink};

use legate_tests::*;
use serde_json::json;

#[tokio::test]
async fn a_write_has_an_intent_line_before_it_is_sent_and_no_line_holds_content() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (_agent, mut link) = rig.start().await;
    link.send(&[post("/hold?private=1", "private").headers(&[("accept", "private")]).with("id", "w\"1")])
        .await;
    rig.origin.wait_for_requests(1).await;
    let events = || rig.site.audit_of("w\"1").iter().map(|line| line["event"].clone()).collect::<Vec<_>>();
    assert_eq!(events(), ["intent"]);
    rig.origin.release();
    link.next().await;
    assert_eq!(events(), ["intent", "job"]);

    let line = rig.site.audit().pop().unwrap();
    let expected = json!({
        "consumer": "oncall", "connection": "api", "method": "POST", "origin": rig.origin.url(), "address": "127.0.0.1",
        "path": "/hold", "rule": "loopback", "class": "write_reversible", "outcome": "ok", "status": 200, "sent": "yes", "v": 1,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&line[key], value, "{key}"));
    assert!(
        line["duration_ms"].as_f64().unwrap() > 0.0
            && line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
    );
    assert!(!rig.site.audit_text().contains("private"));
    assert_eq!(
        rig.site.state_dir().join("audit.jsonl").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[tokio::test]
async fn the_platforms_text_cannot_forge_a_line_in_the_record_or_the_log() {
    let rig = Rig::new().await;
    let (agent, mut link) = rig.start().await;
    link.call(get("/a").on("x\n{\"event\":\"job\"}\n\u{1b}[2J")).await;
    assert_eq!(rig.site.audit_events("job").len(), 1);
    assert!(!agent.log().contains('\u{1b}') && !agent.log().contains("\n{"));
}

#[tokio::test]
async fn a_write_that_cannot_be_recorded_is_not_sent() {
    let rig = Rig::new().await;
    rig.approve_posts();
    std::fs::create_dir(rig.site.state_dir()).unwrap();
    symlink("/dev/full", rig.site.state_dir().join("audit.jsonl")).unwrap();
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/a", "x")).await.outcome(), "internal/audit no");
    assert!(rig.origin.seen().is_empty());
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_contains(&agent.log(), "free some space");
}
