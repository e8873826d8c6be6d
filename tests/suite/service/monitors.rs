//! Tests monitors, which run checks on a schedule.

use legate_tests::*;
use serde_json::json;

use super::ServiceRig;

#[tokio::test]
async fn a_monitor_runs_on_its_schedule_and_tells_of_each_change() {
    let service = ServiceRig::new().await;
    let mut new = json!({ "name": "up", "connection": service.id, "action": "comment", "every_seconds": 5, "consumers": ["bot"] });
    assert_eq!(service.owner.post("/v1/monitors", new.clone()).await.problem(), "400 invalid_request");
    new["action"] = "up".into();
    let path = format!("/v1/monitors/{}", service.owner.post("/v1/monitors", new).await.id());
    service.wait_for(&path, "verdict", json!("pass")).await;
    service.rig.origin.on("/health", |_| Reply::new(503, &[], "the-targets-words"));
    service.wait_for(&path, "verdict", json!("fail")).await;

    assert_eq!(service.owner.list_field(&format!("{path}/runs"), "status").await[0], 503);
    let events = service.bot.list_field("/v1/events", "data").await;
    assert_eq!(Vec::from_iter(events.iter().map(|data| &data["verdict"])), ["pass", "fail"]);
    assert!(!service.control.has_stored_or_logged("the-targets-words"));
}

#[tokio::test]
async fn a_monitor_whose_set_up_is_wrong_pauses_until_it_is_resumed() {
    let service = ServiceRig::new().await;
    let allowlist = service.rig.site.read("allowlist.toml");
    service.rig.site.write("allowlist.toml", "");
    service.rig.site.legate(&["reload"]).await.ok();
    let path = format!("/v1/monitors/{}", service.monitor().await);
    assert!(service.wait_for(&path, "paused_because", json!("network_blocked")).await["due_at"].is_null());
    assert_eq!(service.bot.list_field("/v1/events", "type").await, ["monitor.paused"]);

    service.rig.site.write("allowlist.toml", allowlist);
    service.rig.site.legate(&["reload"]).await.ok();
    service.owner.post(&format!("{path}/resume"), json!({})).await.ok();
    service.wait_for(&path, "verdict", json!("pass")).await;
}

#[tokio::test]
async fn a_monitor_resumes_by_itself_once_the_agent_stops_refusing_it() {
    let service = ServiceRig::new().await;
    service.rig.site.legate(&["pause", "--all"]).await.ok();
    let new = json!({ "name": "up", "connection": service.id, "action": "up", "every_seconds": 5, "consumers": ["bot"] });
    let path = format!("/v1/monitors/{}", service.owner.post("/v1/monitors", new).await.id());
    service.wait_for(&path, "paused_because", json!("confirm_denied")).await;
    until("another try", async || (service.rig.site.audit_events("job").len() > 1).then_some(())).await;

    service.rig.site.legate(&["resume"]).await.ok();
    let resumed = service.wait_for(&path, "verdict", json!("pass")).await;
    assert!(resumed["paused_because"].is_null() && resumed["due_at"].is_number());
    assert_eq!(service.bot.list_field("/v1/events", "type").await, ["monitor.paused", "monitor.changed"]);
}
