//! Connections, grants and tools (LEGATE-SEC-023).

use jiff::{Timestamp, ToSpan};
use legate_tests::*;
use serde_json::json;

use super::ServiceRig;

#[tokio::test]
async fn a_consumer_has_only_what_is_granted_and_only_until_it_is_revoked() {
    let service = ServiceRig::new().await;
    service.rig.origin.on("/tickets/", |_| Reply::ok("the-tickets-words"));
    assert!(service.bot.list_field("/v1/tools", "name").await.is_empty());
    assert_eq!(service.call("ticket", json!({ "id": 7 })).await.problem(), "403 not_granted");
    assert_eq!(service.grant(&["nothing"]).await.problem(), "422 unknown_action");
    service.rig.assert_untouched();

    let grant = service.grant(&["ticket"]).await.id();
    assert_eq!(service.bot.list_field("/v1/tools", "name").await, ["desk__ticket"]);
    assert_eq!(service.bot.list_field("/v1/tools", "input_schema").await[0]["required"], json!(["id"]));
    assert_eq!(service.call("ticket", json!({ "id": 7 })).await.ok()["result"]["body"], "the-tickets-words");
    assert_eq!(
        service.call("ticket", json!({ "id": "x" })).await.ok()["result"]["error"]["code"],
        "invalid_request"
    );
    assert_eq!(service.call("comment", json!({})).await.problem(), "403 not_granted");
    let stranger = service.control.caller("other-bot", "use", &[]).await;
    assert_eq!(stranger.post("/v1/tools/desk__ticket/calls", json!({})).await.problem(), "403 not_granted");

    service.owner.delete(&format!("/v1/grants/{grant}")).await.ok();
    assert_eq!(service.call("ticket", json!({ "id": 7 })).await.problem(), "403 not_granted");
    assert_eq!(service.rig.origin.count("/"), 1);
    assert_eq!(service.rig.site.audit_events("job")[0]["consumer"], "bot");

    assert_eq!(
        service.owner.list_field("/v1/history", "action").await,
        ["revoke", "ticket", "ticket", "grant", "create"]
    );
    assert_eq!(
        service.owner.list_field("/v1/history?consumer=bot", "outcome").await,
        ["invalid_request", "ok"]
    );
    assert!(
        !service.control.has_stored_or_logged("the-tickets-words")
            && !service.control.has_stored_or_logged(SECRET)
    );
}

#[tokio::test]
async fn a_grant_ends_by_itself_and_a_pause_stops_it_meanwhile() {
    let service = ServiceRig::new().await;
    let (grant, path) = (service.grant(&["ticket"]).await.id(), format!("/v1/connections/{}", service.id));
    service.owner.post(&format!("{path}/pause"), json!({})).await.ok();
    assert_eq!(service.call("ticket", json!({ "id": 1 })).await.problem(), "409 paused");
    assert!(service.bot.list_field("/v1/tools", "name").await.is_empty());
    service.owner.post(&format!("{path}/resume"), json!({})).await.ok();
    service.call("ticket", json!({ "id": 1 })).await.ok();
    service.owner.delete(&format!("/v1/grants/{grant}")).await.ok();

    let mut brief = service.grant_request(&["ticket"]);
    brief["expires_at"] = json!(Timestamp::now() + 3.seconds());
    service.owner.post("/v1/grants", brief.clone()).await.ok();
    until("the grant to end", async || {
        service.bot.list_field("/v1/tools", "name").await.is_empty().then_some(())
    })
    .await;
    assert_eq!(service.call("ticket", json!({ "id": 1 })).await.problem(), "403 not_granted");
    assert_eq!(service.owner.post("/v1/grants", brief).await.problem(), "400 invalid_request");
}

#[tokio::test]
async fn untrusted_input_private_data_and_an_unattended_way_out_never_meet() {
    let service = ServiceRig::with(Rig::new().await, "", json!({})).await;
    service.grant(&["ticket", "purge"]).await.ok();
    let refused = service.grant(&["comment"]).await;
    assert_eq!(refused.problem(), "409 unsafe_combination");
    assert_contains(refused.body["detail"].as_str().unwrap(), "no approval in desk__comment");
    assert_eq!(service.bot.list_field("/v1/tools", "name").await, ["desk__purge", "desk__ticket"]);

    let lower_class =
        service.rig.site.read("connections/api.toml").replace("write_irreversible", "write_reversible");
    service.rig.site.write("connections/api.toml", lower_class.replace(r#"["comment"]"#, r#"["purge"]"#));
    until("the tool to go", async || {
        (service.bot.list_field("/v1/tools", "name").await == ["desk__ticket"]).then_some(())
    })
    .await;
    assert_eq!(service.call("purge", json!({})).await.problem(), "403 unsafe_combination");
    service.rig.assert_untouched();
}

#[tokio::test]
async fn a_webhook_counts_as_untrusted_input() {
    let service = ServiceRig::new().await;
    service.grant(&["ticket", "comment"]).await.ok();
    let new = json!({ "name": "mail", "consumers": ["bot"] });
    assert_eq!(service.owner.post("/v1/webhooks", new).await.problem(), "409 unsafe_combination");
    assert!(service.owner.list_field("/v1/webhooks", "id").await.is_empty());
}

#[tokio::test]
async fn a_waiting_write_is_polled_and_ends_with_its_grant() {
    let service = ServiceRig::new().await;
    let grant = service.grant(&["purge"]).await.id();
    let poll = async |id: &str| {
        until("the call to end", async || {
            Some(service.bot.get(&format!("/v1/calls/{id}")).await.ok())
                .filter(|call| call["status"] == "done")
        })
        .await
    };
    let waiting = service.call("purge", json!({})).await;
    assert_eq!((waiting.status, &waiting.body["status"]), (202, &json!("waiting")));
    let code = waiting.body["approval"]["code"].as_str().unwrap().to_owned();
    let id = waiting.id();
    assert_eq!(service.owner.get(&format!("/v1/calls/{id}")).await.problem(), "404 not_found");
    service.rig.site.legate(&["confirms", "allow", &code, "--yes"]).await.ok();
    assert_eq!(poll(&id).await["result"]["body"], "ok");

    let id = service.call("purge", json!({})).await.id();
    service.owner.delete(&format!("/v1/grants/{grant}")).await.ok();
    assert_eq!(poll(&id).await["result"]["error"]["code"], "cancelled");
    until("the agent to drop it", async || {
        service.rig.site.audit_of(&id).iter().any(|line| line["outcome"] == "cancelled").then_some(())
    })
    .await;
    assert_eq!(service.rig.origin.count("/purge"), 1);
}

#[tokio::test]
async fn a_connection_is_proposed_approved_tested_exported_and_deleted() {
    let service = ServiceRig::new().await;
    let proposal = json!({ "kind": "bearer_token", "origins": [service.rig.origin.url()], "secrets": { "token": "vault:kv/api#token" }, "test": "/me" });
    let new = json!({ "name": "wiki", "agent": "acme", "terms": proposal });
    let made = service.owner.post("/v1/connections", new.clone()).await.ok();
    let path = format!("/v1/connections/{}", made["id"].as_str().unwrap());
    let test = async || service.owner.post(&format!("{path}/test"), json!({})).await;
    assert_eq!(
        (made["status"].as_str(), test().await.problem().as_str()),
        (Some("pending"), "409 not_approved")
    );
    assert_eq!(service.owner.post("/v1/connections", new).await.problem(), "409 name_taken");
    let literal = json!({ "name": "bad", "agent": "acme", "terms": { "kind": "bearer_token", "origins": ["https://a.corp.test"], "secrets": { "token": "a-literal-token" } } });
    assert_eq!(service.owner.post("/v1/connections", literal).await.problem(), "422 proposal_refused");
    assert!(!service.control.has_stored_or_logged("a-literal-token"));

    let digest = made["pending"].as_str().unwrap();
    service
        .rig
        .site
        .legate(&["connections", "approve", "wiki", "--digest", digest, "--confirm", "secret:token"])
        .await
        .ok();
    assert_eq!(service.wait_for(&path, "status", json!("approved")).await["health"], "unknown");
    assert_eq!(test().await.ok()["ok"], true);
    service.rig.origin.on("/me", |_| Reply::new(503, &[], ""));
    assert_eq!(test().await.ok(), json!({ "ok": false, "status": 503, "error": null }));
    assert_eq!(service.owner.get(&path).await.ok()["health"], "failing");
    assert_eq!(service.owner.get(&format!("{path}/export")).await.ok()["connections"]["wiki"], proposal);

    let first = service.owner.get("/v1/connections?limit=1").await.ok();
    let rest = format!("/v1/connections?limit=1&after={}", first["next"].as_str().unwrap());
    assert_eq!(
        (&first["items"][0]["name"], service.owner.list_field(&rest, "name").await),
        (&json!("desk"), vec![json!("wiki")])
    );
    service.agent.terminate();
    service.wait_for(&path, "health", json!("offline")).await;
    service.owner.delete(&path).await.ok();
    assert_eq!(service.owner.get(&path).await.problem(), "404 not_found");
}

#[tokio::test]
async fn neither_end_rounds_a_number() {
    let service = ServiceRig::new().await;
    service.grant(&["ticket"]).await.ok();
    let (exact, too_long) = (r#"{"id":9007199254740993}"#, r#"{"id":9007199254740993.0}"#);
    let call = |input| {
        ApiResponse::of(
            service
                .bot
                .request(reqwest::Method::POST, "/v1/tools/desk__ticket/calls")
                .body(format!(r#"{{"input":{input}}}"#)),
        )
    };
    assert_eq!(call(too_long).await.problem(), "400 invalid_request");
    let local = service.rig.site.legate(&["call", "api", "--action", "ticket", "--data", too_long]).await;
    assert_contains(&local.stderr, "more digits than can be kept");
    service.rig.assert_untouched();
    call(exact).await.ok();
    assert_eq!(service.rig.origin.last().target(), "/tickets/9007199254740993");
}
