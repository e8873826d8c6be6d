//! Tests JSON that would take a hundred times its size in memory once parsed, whether it comes from the
//! control plane or from a target (LEGATE-SEC-009).

use legate_tests::*;
use serde_json::{Value, json};

use crate::evm::{always_respond, call, with_nodes};
use crate::limits::{assert_growth_within, start_cold_on_a_budget, tally};
use crate::mcp::{echo, pin, serving};

/// The memory that is available for jobs under the smallest budget.
const JOB_BUDGET_MIB: u64 = 32;

/// When an object starts with this key, serde_json parses the key's string value as JSON.
const HIDES_JSON: &str = "$serde_json::private::RawValue";

/// Builds a list that holds `objects` nested objects. Each object takes five bytes of text.
fn costly(objects: usize) -> Value {
    vec![(0..10).fold(json!(0), |inner, _| json!({ "": inner })); objects / 10].into()
}

#[tokio::test]
async fn an_input_is_refused_before_it_is_parsed_or_expanded() {
    let rig = Rig::new().await;
    rig.api(
        "max_request_bytes = \"1MiB\"",
        r#"[actions.search]
description = "Search."
method = "POST"
path = "/search"
class = "read"
query = ["ids"]
input.properties = { ids = { type = "array" }, items = { type = "array" } }"#,
    );
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    for (input, outcome) in [
        (json!({ "items": costly(190_000) }), "size_exceeded/structure no"),
        (json!({ "ids": vec![1e300; 140_000] }), "invalid_request/input no"),
        (json!({ "items": [{ HIDES_JSON: "7" }] }), "invalid_request/input no"),
        (json!({ "items": costly(20_000) }), "200"),
        (json!({ "items": vec![7; 150_000] }), "200"),
        (json!({ "items": ["{[,:".repeat(250_000)] }), "200"),
    ] {
        assert_eq!(link.call(action("search", input)).await.outcome(), outcome);
    }
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn a_write_that_is_too_costly_to_parse_names_no_target() {
    let rig = Rig::new().await;
    rig.api(
        "max_request_bytes = \"1MiB\"",
        r#"[[standing]]
methods = ["POST"]
paths = ["/**"]
target = { is = ["t1"], path_segment = 1, body_field = "id" }"#,
    );
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    for (objects, outcome) in [(190_000, "confirm_denied/target no"), (20_000, "200")] {
        let body = json!({ "id": "t1", "items": costly(objects) }).to_string();
        let write = post("/t1", body).headers(&[("content-type", "application/json")]);
        assert_eq!(link.call(write).await.outcome(), outcome);
    }
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn a_check_finds_its_field_in_a_body_of_any_shape() {
    let rig = Rig::new().await;
    let body = json!({ "items": costly(190_000), "state": "up" }).to_string();
    rig.origin.on("/state", move |_| Reply::ok(body.clone()));
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    for (mut keys, verdict) in [
        (json!({ "json_pointer": "/state", "json_equals": "up" }), "pass"),
        (json!({ "json_pointer": "/items/18999", "json_equals": costly(10)[0] }), "pass"),
        (json!({ "json_pointer": "/items" }), "pass"),
        (json!({ "json_pointer": "/items", "json_equals": [] }), "fail"),
    ] {
        (keys["type"], keys["url"]) = ("http".into(), "/state".into());
        assert_eq!(link.call(check(keys.clone())).await.json()["verdict"], verdict, "{keys}");
    }
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn what_a_waiting_check_expects_counts_against_the_budget() {
    let rig = Rig::new().await;
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    let keys = json!({ "type": "http", "url": "/hold", "json_pointer": "", "json_equals": costly(11_000) });
    link.send(&Vec::from_iter((0..20).map(|_| check(keys.clone())))).await;
    rig.origin.wait_for_requests(1).await;
    rig.origin.release();
    let outcomes = tally(&link.next_records(20).await);
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
    assert_eq!(outcomes["200"] + outcomes["busy/memory no"], 20, "{outcomes:?}");
}

#[tokio::test]
async fn the_parameters_of_waiting_calls_count_against_the_budget() {
    let (rig, nodes) = with_nodes(&[9], "trust = \"single\"").await;
    always_respond(&nodes[0], "1", true);
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    let mut jobs = Vec::from_iter((0..40).map(|_| call("eth_call", json!([costly(2000)]))));
    // Large inputs are checked in order, so this job is refused only after the others have been read.
    jobs.push(call("unlisted", json!(["a".repeat(5000)])));
    link.send(&jobs).await;
    let mut results = Vec::new();
    while results.last().is_none_or(|last: &ReceivedRecord| last.id() != jobs[40].id()) {
        results.push(link.next().await);
    }
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
    nodes[0].release();
    results.extend(link.next_records(jobs.len() - results.len()).await);
    results.retain(|result| result.id() != jobs[40].id());
    let outcomes = tally(&results);
    assert_eq!(outcomes["200"] + outcomes["busy/memory no"], 40, "{outcomes:?}");
}

fn store() -> Value {
    json!([{ "name": "store", "inputSchema": { "type": "object", "properties": { "items": {} } } }])
}

#[tokio::test]
async fn the_arguments_of_tool_calls_wait_unparsed() {
    let (rig, _) = serving(store(), |seen, id| echo(seen, id).held()).await;
    pin(&rig, &["store=read"]).await.ok();
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    link.send(&Vec::from_iter((0..8).map(|_| action("store", json!({ "items": costly(12_000) }))))).await;
    let calls =
        || rig.origin.requests().into_iter().filter(|seen| seen.headers("mcp-method") == ["tools/call"]);
    until("eight calls", async || (calls().count() == 8).then_some(())).await;
    rig.origin.release();
    assert_eq!(tally(&link.next_records(8).await), [("200".into(), 8)].into());
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
    let sent: Value = serde_json::from_slice(&calls().next().unwrap().body).unwrap();
    assert_eq!(sent["params"]["arguments"], json!({ "items": costly(12_000) }));
}

#[tokio::test]
async fn a_servers_error_is_quoted_without_being_parsed() {
    let (rig, _) = serving(store(), echo).await;
    pin(&rig, &["store=read"]).await.ok();
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    for objects in [45_000, 500_000] {
        let error = json!({ "code": 1, "message": costly(objects).to_string() });
        rig.origin.on("/mcp", move |seen| {
            let id = serde_json::from_slice::<Value>(&seen.body).unwrap()["id"].take();
            Reply::ok(json!({ "id": id, "error": error }).to_string())
        });
        assert_eq!(link.call(action("store", json!({}))).await.outcome(), "fetch_failed/protocol no");
    }
    assert_growth_within(JOB_BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn a_tool_whose_schema_has_grown_costly_is_off_unparsed() {
    let (rig, tools) = serving(store(), echo).await;
    pin(&rig, &["store=read"]).await.ok();
    let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
    tools.lock()[0]["inputSchema"]["examples"] = costly(48_000);
    assert_eq!(link.call(action("store", json!({}))).await.outcome(), "not_approved/tool_changed no");
    assert_growth_within(JOB_BUDGET_MIB / 2, &agent, idle);
}

#[tokio::test]
async fn the_parameters_of_a_query_count_against_the_budget() {
    let rig = Rig::new().await;
    let query = "[postgres.queries.one]\ndescription = 'One.'\nsql = 'select $1::json'\n\
        parameters = ['items']\ninput.properties.items.type = 'array'";
    rig.site.write(
        "connections/api.toml",
        format!(
            "protocol = 'postgres'\nkind = 'basic_auth'\norigins = 'tcp://{}'\n\
            secrets = {{ username = 'file:u', password = 'file:p' }}\n[postgres]\ndatabase = 'd'\n{query}",
            rig.origin.address
        ),
    );
    let (_agent, mut link, _) = start_cold_on_a_budget(&rig).await;
    // Validating this input fits in the budget. Holding two copies of it, plus the job itself, does not.
    assert_eq!(
        link.call(action("one", json!({ "items": costly(21_400) }))).await.outcome(),
        "busy/memory no"
    );
    rig.assert_untouched();
}

#[tokio::test]
async fn a_costly_response_to_a_token_call_is_not_parsed() {
    for more in [costly(48_000), json!({ HIDES_JSON: costly(35_000).to_string() })] {
        let rig = Rig::new().await;
        rig.write_manual_example("billing", &rig.origin.url(), &json!({ "client_secret": "client-canary" }));
        let response = json!({ "access_token": "access-canary", "more": more }).to_string();
        rig.origin.on("/token", move |_| Reply::ok(response.clone()));
        let (agent, mut link, idle) = start_cold_on_a_budget(&rig).await;
        assert_eq!(link.call(get("/a")).await.outcome(), "auth_failed/refused no");
        assert_growth_within(JOB_BUDGET_MIB / 2, &agent, idle);
    }
}

#[tokio::test]
async fn json_cannot_hide_in_a_jobs_header() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let keys = json!({ "type": "http", "json_pointer": "", "json_equals": { HIDES_JSON: "7" } });
    assert_eq!(link.call(check(keys)).await.outcome(), "invalid_request no");
    rig.assert_untouched();
}
