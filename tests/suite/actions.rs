//! Typed actions (LEGATE-SEC-004, LEGATE-SEC-005).

use legate_tests::*;
use serde_json::json;

const ACTIONS: &str = r#"
[actions.get_item]
description = "Get one item."
method = "GET"
path = "/items/{id}"
class = "read"
query = ["tag", "limit"]
input.required = ["id"]
input.properties = { id = { type = "string" }, tag = { type = "array" }, limit = { type = "integer", maximum = 9 } }

[actions.purge]
description = "Purge every item."
method = "GET"
path = "/items/purge"
class = "write_irreversible"

[actions.search]
description = "Search."
method = "POST"
path = "/search"
class = "read"
input.properties = { text = { type = "string", pattern = "^(a+)+$" } }

[actions.label]
description = "Label an item."
method = "PUT"
path = "/items/{id}"
class = "write_reversible"
input = { required = ["id"], properties = { id = { type = "integer" }, label = { type = "string" } } }

[actions.scrap]
description = "Scrap an item."
method = "PUT"
path = "/items/{id}"
class = "write_irreversible"
input = { required = ["id"], properties = { id = { type = "integer" }, scrapped = { const = true } } }

[[standing]]
methods = ["GET", "PUT"]
paths = ["/**"]
"#;

#[tokio::test]
async fn input_goes_to_the_path_the_query_and_the_body() {
    let rig = Rig::new().await;
    rig.api("", ACTIONS);
    let (_agent, mut link) = rig.start().await;
    let read = action("get_item", json!({ "id": "a b&é", "tag": ["x&y=z", 2], "limit": 7.0 }));
    assert_eq!(link.call(read.clone()).await.outcome(), "200");
    assert_eq!(rig.origin.last().target(), "/items/a%20b%26%C3%A9?tag=x%26y%3Dz&tag=2&limit=7");
    assert_eq!(rig.site.audit_of(read.id())[0]["action"], "get_item");

    assert_eq!(link.call(action("label", json!({ "id": 7, "label": "\"}" }))).await.outcome(), "200");
    let seen = rig.origin.last();
    assert_eq!(
        (seen.method(), seen.target(), &seen.body[..]),
        ("PUT", "/items/7", &br#"{"label":"\"}"}"#[..])
    );
    assert_eq!(seen.headers("content-type"), ["application/json"]);
    assert_eq!(
        rig.site.legate(&["call", "api", "--action", "search", "-d", r#"{"text":"aa"}"#]).await.ok(),
        "ok"
    );
}

#[tokio::test]
async fn a_parameter_never_leaves_its_segment_and_bad_input_touches_nothing() {
    let rig = Rig::new().await;
    rig.api("", ACTIONS);
    let (agent, mut link) = rig.start().await;
    for id in [
        "",
        " ",
        ".",
        "..",
        "../admin",
        "a/b",
        "a\\b",
        "a%2Fb",
        "a;x",
        "a?x",
        "a#x",
        "a\u{ff0f}b",
        "\u{ff0e}\u{ff0e}",
        "a\r\nX: y",
    ] {
        let outcome = link.call(action("get_item", json!({ "id": id }))).await.outcome();
        assert!(outcome.starts_with("invalid_request/"), "{id:?}: {outcome}");
    }
    let repeats = Job { body: br#"{"id":"a","id":"b"}"#.into(), ..action("get_item", json!({})) };
    let both = action("get_item", json!({ "id": "a" })).with("http", json!({ "method": "GET", "url": "/" }));
    for (job, outcome) in [
        (action("get_item", json!({})), "invalid_request/input no"),
        (action("get_item", json!(["a"])), "invalid_request/input no"),
        (action("get_item", json!({ "id": "a", "limit": 10 })), "invalid_request/input no"),
        (action("get_item", json!({ "id": "a", "tag": [{}] })), "invalid_request/input no"),
        (action("label", json!({ "id": 1, "scrapped": "private-input" })), "invalid_request/input no"),
        (action("search", json!({ "text": format!("{}!", "a".repeat(30_000)) })), "invalid_request/input no"),
        (action("search", json!({ "text": "a".repeat(40_000) })), "size_exceeded/request no"),
        (repeats, "invalid_request/input no"),
        (both, "invalid_request no"),
        (action("absent", json!({})), "outside_connection/action no"),
        (action("search", json!({})).without("connection"), "invalid_request/connection no"),
        (action("", json!({})).with("action", json!({ "name": "search", "url": "/" })), "unsupported no"),
        (get("/items/a"), "outside_connection/raw_http no"),
        (
            get(&format!("{}/items/a", rig.origin.url())).without("connection"),
            "outside_connection/raw_http no",
        ),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), outcome, "{}", job.header);
    }
    rig.assert_untouched();
    assert!(!agent.log().contains("private-input"));
}

#[tokio::test]
async fn the_highest_matching_class_applies_to_actions_and_to_raw_requests() {
    let rig = Rig::new().await;
    rig.api("raw_http = true", ACTIONS);
    let (_agent, mut link) = rig.start().await;
    for job in [
        action("purge", json!({})),
        action("get_item", json!({ "id": "PURGE" })),
        action("scrap", json!({ "id": 1 })),
        get("/items//%70urge"),
        get("/items/purge").method("HEAD"),
        post("/items/1", "{}").method("PUT"),
    ] {
        assert_eq!(
            link.call(job.clone()).await.outcome(),
            "confirm_denied/irreversible no",
            "{}",
            job.header
        );
    }
    assert_eq!(link.call(post("/search", "{}")).await.outcome(), "confirm_denied/unapproved no");
    rig.assert_untouched();
    assert_eq!(link.call(get("/elsewhere")).await.outcome(), "200");
}

#[tokio::test]
async fn an_action_stays_within_the_connections_scope_and_an_invalid_one_does_not_load() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/search\"]", ACTIONS);
    assert_contains(
        &rig.site.legate(&["call", "api", "--action", "purge"]).await.stderr,
        "outside_connection",
    );
    for (old, new, cause) in [
        ("/items/{id}", "/items/{id", "write each parameter in braces"),
        ("/items/{id}", "/items/{other}", "declare `other`"),
        ("/items/purge", "/items/purge?all=1", "has no query"),
        ("\"tag\", \"limit\"", "\"tag\"", "`limit` goes nowhere"),
        ("maximum", "maximun", "did you mean `maximum`"),
        ("{ const = true }", "{ \"$ref\" = \"https://a.test/\" }", "`$ref` cannot be used"),
        ("^(a+)+$", "(?=a)", "no flags or look-around"),
        ("methods = [\"GET\", \"PUT\"]", "actions = [\"scrap\"]", "always needs a person"),
        ("methods = [\"GET\", \"PUT\"]", "actions = [\"lable\"]", "did you mean `label`"),
    ] {
        rig.api("", &ACTIONS.replacen(old, new, 1));
        assert_contains(&rig.site.legate(&["check"]).await.stderr, cause);
    }
}
