//! A wrong clock may cause an outage, but must leave no damage once it is corrected (LEGATE-SEC-012).

use jiff::{Timestamp, ToSpan};
use legate_tests::lab::FakeClock;
use legate_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::service::ServiceRig;

/// Creates a `ServiceRig` whose control plane uses a clock that the test sets.
async fn service_on_a_fake_clock() -> (ServiceRig, FakeClock) {
    let (mut service, clock) = (ServiceRig::new().await, FakeClock::new().await);
    service.control.env = clock.env();
    service.control.kill_and_restart("").await;
    service.control.wait_for_agent().await;
    (service, clock)
}

async fn keyed_comment(service: &ServiceRig) -> Value {
    let call = service.bot.request(Method::POST, "/v1/tools/desk__comment/calls");
    ApiResponse::of(call.header("idempotency-key", "one-key").json(&json!({}))).await.ok()
}

/// Waits until the control plane has pruned its tables again. It inserts rows that are old by any clock, and
/// waits for them to disappear.
async fn wait_for_pruning(service: &ServiceRig) {
    let database = service.control.database();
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
async fn a_control_plane_whose_clock_is_a_year_off_forgets_nothing_even_across_a_restart() {
    let (mut service, clock) = service_on_a_fake_clock().await;
    service.grant(&["comment"]).await.ok();
    service.wait_for(&format!("/v1/monitors/{}", service.monitor().await), "verdict", json!("pass")).await;
    let first = keyed_comment(&service).await;
    let job = json!({ "id": "w", "connection": "api", "action": "comment", "input": {} });
    assert_eq!(service.control.job(job).await["body"], "ok");
    let (history, events) = (
        service.owner.list_field("/v1/history", "id").await,
        service.owner.list_field("/v1/events", "id").await,
    );

    for offset in [FakeClock::YEAR, -FakeClock::YEAR] {
        clock.set_ahead(offset);
        wait_for_pruning(&service).await;
        service.control.kill_and_restart("").await;
        wait_for_pruning(&service).await;
    }
    clock.set_ahead(0);
    service.control.kill_and_restart("").await;
    // Restart the agent. A new process connects at once, but the old process would wait for its backoff.
    service.agent.terminate();
    service.agent.exit_status().await;
    service.agent = service.rig.site.run_agent();
    service.control.wait_for_agent().await;

    let again = keyed_comment(&service).await;
    assert_eq!((service.rig.origin.count("/comments"), again), (2, first));
    assert_eq!(service.owner.list_field("/v1/history", "id").await, history);
    assert!(service.owner.list_field("/v1/events", "id").await.starts_with(&events));
    assert_eq!(service.owner.get("/v1/agents/acme/jobs/w").await.ok()["sent"], "yes");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_monitor_that_ran_while_the_clock_was_ahead_runs_again_once_it_is_right() {
    let (service, clock) = service_on_a_fake_clock().await;
    let path = format!("/v1/monitors/{}", service.monitor().await);
    service.wait_for(&path, "verdict", json!("pass")).await;
    let runs = async || service.owner.list_field(&format!("{path}/runs"), "at").await;
    clock.set_ahead(FakeClock::YEAR / 12);
    until("a run at the wrong time", async || (runs().await.len() == 2).then_some(())).await;

    clock.set_ahead(0);
    until("a run at the right time", async || (runs().await.len() == 3).then_some(())).await;
    let newest: Timestamp = runs().await[0].as_str().unwrap().parse().unwrap();
    assert!(newest <= Timestamp::now(), "the run with the wrong date is listed as the newest");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_step_of_the_control_planes_clock_fails_no_job() {
    let (service, clock) = service_on_a_fake_clock().await;
    for offset in [360, 0, -360, 24 * 3600, 0] {
        clock.set_ahead(offset);
        let result =
            service.control.job(json!({ "connection": "api", "action": "comment", "input": {} })).await;
        assert_eq!(result["body"], "ok", "at {offset} s: {result}");
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_grant_is_not_deleted_because_a_wrong_clock_finds_it_expired() {
    let (service, clock) = service_on_a_fake_clock().await;
    let first = service.grant(&["ticket"]).await.id();
    clock.set_ahead(2 * 3600);
    let mut later = service.grant_request(&["purge"]);
    later["expires_at"] = json!(Timestamp::now() + 5.hours());
    service.owner.post("/v1/grants", later).await.ok();
    clock.set_ahead(0);
    assert!(service.owner.list_field("/v1/grants", "id").await.contains(&json!(first)));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_token_that_was_made_while_the_clock_was_ahead_lasts_no_longer_for_it() {
    let (service, clock) = service_on_a_fake_clock().await;
    clock.set_ahead(FakeClock::YEAR);
    let brief = service.control.caller("brief", "read", &["--expires-in", "1s"]).await;
    clock.set_ahead(0);
    // The token has a grace period of a minute, which equals the timeout of `until`. So sleep for part of it
    // first.
    tokio::time::sleep(WAIT_TIMEOUT / 2).await;
    until("the token to expire", async || (brief.get("/v1/agents").await.status == 401).then_some(())).await;
    service.owner.get("/v1/agents").await.ok();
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
    // Make one write old by any clock. Its removal shows that the journal has been pruned.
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
