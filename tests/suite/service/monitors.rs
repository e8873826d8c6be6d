//! Checks on a schedule.

use legate_tests::*;
use serde_json::json;

use super::Desk;

#[tokio::test]
async fn a_monitor_runs_on_its_schedule_and_tells_of_each_change() {
    let desk = Desk::new().await;
    let mut new = json!({ "name": "up", "connection": desk.id, "action": "comment", "every_seconds": 5, "consumers": ["bot"] });
    assert_eq!(desk.owner.post("/v1/monitors", new.clone()).await.problem(), "400 invalid_request");
    new["action"] = "up".into();
    let path = format!("/v1/monitors/{}", desk.owner.post("/v1/monitors", new).await.id());
    desk.wait_for(&path, "verdict", json!("pass")).await;
    desk.rig.origin.on("/health", |_| Reply::new(503, &[], "the-targets-words"));
    desk.wait_for(&path, "verdict", json!("fail")).await;

    assert_eq!(desk.owner.each(&format!("{path}/runs"), "status").await[0], 503);
    let told = desk.bot.each("/v1/events", "data").await;
    assert_eq!(Vec::from_iter(told.iter().map(|data| &data["verdict"])), ["pass", "fail"]);
    assert!(!desk.control.holds("the-targets-words"));
}

#[tokio::test]
async fn a_monitor_whose_set_up_is_wrong_pauses_until_it_is_resumed() {
    let desk = Desk::new().await;
    let allowlist = desk.rig.site.read("allowlist.toml");
    desk.rig.site.write("allowlist.toml", "");
    desk.rig.site.legate(&["reload"]).await.ok();
    let path = format!("/v1/monitors/{}", desk.monitor().await);
    assert!(desk.wait_for(&path, "paused_because", json!("network_blocked")).await["due_at"].is_null());
    assert_eq!(desk.bot.each("/v1/events", "type").await, ["monitor.paused"]);

    desk.rig.site.write("allowlist.toml", allowlist);
    desk.rig.site.legate(&["reload"]).await.ok();
    desk.owner.post(&format!("{path}/resume"), json!({})).await.ok();
    desk.wait_for(&path, "verdict", json!("pass")).await;
}

#[tokio::test]
async fn a_monitor_resumes_by_itself_once_the_agent_stops_refusing_it() {
    let desk = Desk::new().await;
    desk.rig.site.legate(&["pause", "--all"]).await.ok();
    let new = json!({ "name": "up", "connection": desk.id, "action": "up", "every_seconds": 5, "consumers": ["bot"] });
    let path = format!("/v1/monitors/{}", desk.owner.post("/v1/monitors", new).await.id());
    desk.wait_for(&path, "paused_because", json!("confirm_denied")).await;
    until("another try", async || (desk.rig.site.audit_events("job").len() > 1).then_some(())).await;

    desk.rig.site.legate(&["resume"]).await.ok();
    let resumed = desk.wait_for(&path, "verdict", json!("pass")).await;
    assert!(resumed["paused_because"].is_null() && resumed["due_at"].is_number());
    assert_eq!(desk.bot.each("/v1/events", "type").await, ["monitor.paused", "monitor.changed"]);
}
