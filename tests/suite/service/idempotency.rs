//! `Idempotency-Key` (LEGATE-SEC-024).

use futures_util::future::join_all;
use legate_tests::*;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::Desk;

fn keyed(caller: &Caller, path: &str, body: Value) -> RequestBuilder {
    caller.request(Method::POST, path).header("idempotency-key", "the-callers-key").json(&body)
}

fn comment(desk: &Desk, text: &str) -> RequestBuilder {
    keyed(&desk.bot, "/v1/tools/desk__comment/calls", json!({ "input": { "text": text } }))
}

#[tokio::test]
async fn a_write_runs_once_for_concurrent_retries_and_across_a_restart() {
    let mut desk = Desk::new().await;
    desk.grant(&["comment"]).await.ok();
    desk.rig.origin.on("/comments", |_| Reply::ok("the-targets-answer"));
    let tries = join_all((0..8).map(|_| Told::to(comment(&desk, "one")))).await;
    assert_eq!(tries[0].body["result"]["body"], "the-targets-answer");
    assert!(tries.iter().all(|told| told.body == tries[0].body));
    assert_eq!(tries.iter().filter(|told| told.headers.contains_key("idempotent-replayed")).count(), 7);

    desk.control.crash_and_return("").await;
    assert_eq!(Told::to(comment(&desk, "one")).await.ok(), tries[0].body);
    assert_eq!(Told::to(comment(&desk, "two")).await.problem(), "409 idempotency_conflict");
    assert_eq!(desk.rig.origin.count("/comments"), 1);
    assert!(!desk.control.holds("the-targets-answer") && !desk.control.holds("the-callers-key"));
}

#[tokio::test]
async fn a_write_that_a_crash_cut_off_is_not_run_again() {
    let mut desk = Desk::new().await;
    desk.grant(&["comment"]).await.ok();
    desk.rig.origin.on("/comments", |_| Reply::ok("late").held());
    let first = tokio::spawn(comment(&desk, "one").send());
    desk.rig.origin.wait_for_requests(1).await;
    desk.control.crash_and_return("").await;
    assert!(first.await.unwrap().is_err());
    desk.rig.origin.release();
    desk.control.wait_for_agent().await;
    let again = Told::to(comment(&desk, "one")).await.ok();
    // The answer and the restarted server's cancel race each other.
    let result = &again["result"];
    assert!(
        result["body"] == "late" || result["error"]["sent"].as_str().is_some_and(|sent| sent != "no"),
        "{again}"
    );
    assert_eq!(desk.rig.origin.count("/comments"), 1);
}

#[tokio::test]
async fn what_is_made_is_made_once_and_each_consumer_has_its_own_keys() {
    let desk = Desk::new().await;
    let (terms, other) = (desk.terms(&["ticket"]), desk.control.caller("second", "write", &[]).await);
    let grant = async |caller| Told::to(keyed(caller, "/v1/grants", terms.clone())).await.id();
    let first = grant(&desk.owner).await;
    assert_eq!(grant(&desk.owner).await, first);
    assert_ne!(grant(&other).await, first);
    assert_eq!(desk.owner.each("/v1/grants", "id").await.len(), 2);
    let elsewhere = Told::to(keyed(&desk.owner, "/v1/webhooks", json!({ "name": "ci" }))).await;
    assert_eq!(elsewhere.problem(), "409 idempotency_conflict");
}

#[tokio::test]
async fn a_crash_ends_a_wait_and_the_same_key_takes_it_up_again() {
    let mut desk = Desk::new().await;
    desk.grant(&["purge"]).await.ok();
    let purge = |desk: &Desk| Told::to(keyed(&desk.bot, "/v1/tools/desk__purge/calls", json!({})));
    let id = purge(&desk).await.id();
    desk.control.crash_and_return("").await;
    assert_eq!(desk.bot.get(&format!("/v1/calls/{id}")).await.ok()["status"], "interrupted");
    until("the wait to end", async || {
        desk.rig.site.audit_of(&id).iter().any(|line| line["outcome"] == "cancelled").then_some(())
    })
    .await;

    let again = purge(&desk).await.ok();
    assert_eq!((&again["id"], &again["status"]), (&json!(id), &json!("waiting")));
    desk.rig
        .site
        .legate(&["confirms", "allow", again["approval"]["code"].as_str().unwrap(), "--yes"])
        .await
        .ok();
    until("its result", async || (purge(&desk).await.ok()["result"]["body"] == "ok").then_some(())).await;
    assert_eq!(desk.rig.origin.count("/purge"), 1);
}

#[tokio::test]
async fn a_refusal_over_mcp_is_not_stored() {
    let desk = Desk::new().await;
    desk.grant(&["comment"]).await.ok();
    let message =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "desk__comment" } });
    for (change, is_error) in [("pause", true), ("resume", false), ("resume", false)] {
        desk.owner.post(&format!("/v1/connections/{}/{change}", desk.id), json!({})).await.ok();
        let request = keyed(&desk.bot, "/v1/mcp", message.clone())
            .header("accept", "application/json, text/event-stream");
        assert_eq!(Told::to(request).await.ok()["result"]["isError"], is_error);
    }
    assert_eq!(desk.rig.origin.count("/comments"), 1);
}

#[tokio::test]
async fn a_lost_sealing_key_is_not_replaced_while_keys_depend_on_it() {
    let mut desk = Desk::new().await;
    desk.grant(&["comment"]).await.ok();
    Told::to(comment(&desk, "one")).await.ok();
    desk.control.process.terminate();
    desk.control.process.exit_status().await;
    let file = desk.rig.site.path("../control/sealing-key");
    std::fs::remove_file(&file).unwrap();

    // With a new key, the same Idempotency-Key would look unused, and its write would run again.
    let refused = patiently("the server to refuse to start", desk.control.command(&["serve"])).await;
    assert_contains(&refused.stderr, "sealing-key: it is missing");
    assert_eq!((refused.status, file.exists()), (2, false));
}
