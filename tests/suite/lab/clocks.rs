//! A wrong clock may cause an outage while it lasts, and nothing after (LEGATE-SEC-012).

use jiff::{Timestamp, ToSpan};
use legate_tests::lab::FakeClock;
use legate_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::service::Desk;

/// The desk, with its control plane on a clock that the test sets.
async fn desk_on_a_fake_clock() -> (Desk, FakeClock) {
    let (mut desk, clock) = (Desk::new().await, FakeClock::new().await);
    desk.control.env = clock.env();
    desk.control.crash_and_return("").await;
    desk.control.wait_for_agent().await;
    (desk, clock)
}

async fn keyed_comment(desk: &Desk) -> Value {
    let call = desk.bot.request(Method::POST, "/v1/tools/desk__comment/calls");
    Told::to(call.header("idempotency-key", "one-key").json(&json!({}))).await.ok()
}

/// Waits until the plane has pruned every table once more. A row that is old by any clock shows that.
async fn wait_for_pruning(desk: &Desk) {
    let database = desk.control.database();
    database
        .execute_batch(
            "INSERT INTO answers (account, key, request, seed, expires_at) VALUES ('default', 'old', '', '', 0);
             INSERT INTO writes (agent, id, instance, digest, sent_at, timeout_ms) VALUES ('acme', 'old', '', '', 0, 0);",
        )
        .unwrap();
    let left = "SELECT 1 FROM answers WHERE key = 'old' UNION SELECT 1 FROM writes WHERE id = 'old'";
    until("the old rows to go", async || {
        (!database.prepare(left).unwrap().exists([]).unwrap()).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_plane_whose_clock_is_a_year_off_forgets_nothing_even_across_a_restart() {
    let (mut desk, clock) = desk_on_a_fake_clock().await;
    desk.grant(&["comment"]).await.ok();
    desk.wait_for(&format!("/v1/monitors/{}", desk.monitor().await), "verdict", json!("pass")).await;
    let first = keyed_comment(&desk).await;
    let job = json!({ "id": "w", "connection": "api", "action": "comment", "input": {} });
    assert_eq!(desk.control.job(job).await["body"], "ok");
    let (history, events) =
        (desk.owner.each("/v1/history", "id").await, desk.owner.each("/v1/events", "id").await);

    for offset in [FakeClock::YEAR, -FakeClock::YEAR] {
        clock.set_ahead(offset);
        wait_for_pruning(&desk).await;
        desk.control.crash_and_return("").await;
        wait_for_pruning(&desk).await;
    }
    clock.set_ahead(0);
    desk.control.crash_and_return("").await;
    // A new process dials at once, where the old one would wait out its backoff.
    desk.agent.terminate();
    desk.agent.exit_status().await;
    desk.agent = desk.rig.site.run_agent();
    desk.control.wait_for_agent().await;

    let again = keyed_comment(&desk).await;
    assert_eq!((desk.rig.origin.count("/comments"), again), (2, first));
    assert_eq!(desk.owner.each("/v1/history", "id").await, history);
    assert!(desk.owner.each("/v1/events", "id").await.starts_with(&events));
    assert_eq!(desk.owner.get("/v1/agents/acme/jobs/w").await.ok()["sent"], "yes");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_monitor_that_ran_while_the_clock_was_ahead_runs_again_once_it_is_right() {
    let (desk, clock) = desk_on_a_fake_clock().await;
    let path = format!("/v1/monitors/{}", desk.monitor().await);
    desk.wait_for(&path, "verdict", json!("pass")).await;
    let runs = async || desk.owner.each(&format!("{path}/runs"), "at").await;
    clock.set_ahead(FakeClock::YEAR / 12);
    until("a run at the wrong time", async || (runs().await.len() == 2).then_some(())).await;

    clock.set_ahead(0);
    until("a run at the right time", async || (runs().await.len() == 3).then_some(())).await;
    let newest: Timestamp = runs().await[0].as_str().unwrap().parse().unwrap();
    assert!(newest <= Timestamp::now(), "the run with the wrong date is listed as the newest");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_step_of_the_planes_clock_fails_no_job() {
    let (desk, clock) = desk_on_a_fake_clock().await;
    for offset in [360, 0, -360, 24 * 3600, 0] {
        clock.set_ahead(offset);
        let result = desk.control.job(json!({ "connection": "api", "action": "comment", "input": {} })).await;
        assert_eq!(result["body"], "ok", "at {offset} s: {result}");
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_grant_is_not_deleted_because_a_wrong_clock_finds_it_expired() {
    let (desk, clock) = desk_on_a_fake_clock().await;
    let first = desk.grant(&["ticket"]).await.id();
    clock.set_ahead(2 * 3600);
    let mut later = desk.terms(&["purge"]);
    later["expires_at"] = json!(Timestamp::now() + 5.hours());
    desk.owner.post("/v1/grants", later).await.ok();
    clock.set_ahead(0);
    assert!(desk.owner.each("/v1/grants", "id").await.contains(&json!(first)));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_token_that_was_made_while_the_clock_was_ahead_lasts_no_longer_for_it() {
    let (desk, clock) = desk_on_a_fake_clock().await;
    clock.set_ahead(FakeClock::YEAR);
    let brief = desk.control.caller("brief", "read", &["--expires-in", "1s"]).await;
    clock.set_ahead(0);
    // It is given a minute's grace, which is as long as one wait may take.
    tokio::time::sleep(PATIENCE / 2).await;
    until("the token to expire", async || (brief.get("/v1/agents").await.status == 401).then_some(())).await;
    desk.owner.get("/v1/agents").await.ok();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_agent_whose_clock_is_a_year_ahead_forgets_no_write() {
    let (mut rig, clock) = (Rig::new().await, FakeClock::new().await);
    rig.site.env = clock.env();
    rig.approve_posts();
    let (kept, old) =
        (post("/a", "kept"), post("/a", "old").with("sent_at", Timestamp::now().as_millisecond() - 9000));
    let (mut agent, mut link) = rig.start().await;
    for write in [&old, &kept] {
        assert_eq!(link.call(write.clone()).await.outcome(), "200");
        link.control(json!({ "type": "ack", "id": write.id() })).await;
    }
    agent.terminate();
    agent.exit_status().await;
    // One write that is old by any clock shows when the journal has been pruned.
    let journal = rusqlite::Connection::open(rig.site.state_dir().join("journal.db")).unwrap();
    journal.execute("UPDATE writes SET recorded_at = 0 WHERE id = ?1", [old.id()]).unwrap();
    drop(journal);

    clock.set_ahead(FakeClock::YEAR);
    let (_agent, mut link) = rig.start().await;
    let is_pruned =
        async || (link.call(old.clone()).await.outcome() == "expired/forgotten maybe").then_some(());
    until("the old write to be forgotten", is_pruned).await;
    assert_eq!(link.call(kept).await.outcome(), "duplicate/result_gone yes");
}
