//! Filters decide what leaves the agent (LEGATE-SEC-027).

mod hostile;
mod labels;
mod streams;

use legate_tests::*;
use serde_json::{Value, json};

const JSON: &[(&str, &str)] = &[("Content-Type", "application/json")];
const EMAIL: &str = "planted.name@example.com";
const CARD: &str = "4012888888881881";
const BIRTH_DATE: &str = "1961-planted-04";

fn customer() -> Value {
    json!({ "id": 7, "email": EMAIL, "card": CARD.parse::<u64>().unwrap(), "born": BIRTH_DATE })
}

async fn rig_with(keys: &str, filters: &str) -> Rig {
    let rig = Rig::new().await;
    rig.api(keys, filters);
    rig.origin.on("/", |_| Reply::new(200, JSON, json!({ "items": [customer()], "next": 2 }).to_string()));
    rig
}

#[track_caller]
fn assert_label(value: &Value, name: &str) {
    let hash = value.as_str().and_then(|label| label.strip_prefix(&format!("[{name}:"))?.strip_suffix(']'));
    assert!(hash.is_some_and(|hash| hash.len() == 6 && hex::decode(hash).is_ok()), "{value}");
}

#[tokio::test]
async fn every_matching_filter_applies_and_the_audit_line_counts_what_was_removed() {
    let filters = r#"[[filter]]
        mask = ["email", "card"]
        [[filter]]
        paths = ["/customers/**"]
        keep = ["$.items[*]['id', 'email', 'born']"]
        drop = ["$..born"]"#;
    let rig = rig_with("", filters).await;
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/customers").with("id", "listed")).await;
    let email = &result.json()["items"][0]["email"];
    assert_label(email, "EMAIL");
    assert_eq!(result.json(), json!({ "items": [{ "id": 7, "email": email }] }));
    assert_eq!(result.http_header("content-length"), Some(result.body.len().to_string().as_str()));
    let line = &rig.site.audit_of("listed")[0];
    assert_eq!([&line["filtered"], &line["response_bytes"]], [&json!(4), &json!(result.body.len())]);

    let other = link.call(get("/orders")).await.json()["items"][0].take();
    assert_label(&other["card"], "CARD");
    assert_eq!([&other["email"], &other["born"]], [email, &json!(BIRTH_DATE)]);

    let shown = rig.site.legate(&["call", "api", "/customers", "--show-removed"]).await;
    assert_eq!(shown.stdout, result.text());
    let listed = "removed: $.items[*].born (1)\nremoved: $.items[*].card (1)\nremoved: $.next (1)\nmasked: EMAIL (1)\n";
    assert_contains(&shown.stderr, listed);
}

#[tokio::test]
async fn a_filter_on_an_action_also_guards_the_actions_path() {
    let tables = r#"[actions]
        customers = { description = "C.", method = "GET", path = "/v1/customers", class = "read" }
        [actions.any]
        description = "Any."
        method = "GET"
        path = "/v1/{name}"
        class = "read"
        input = { required = ["name"], properties.name.type = "string" }
        [[filter]]
        actions = ["customers"]
        drop = ["$..born"]"#;
    let rig = rig_with("raw_http = true", tables).await;
    let (_agent, mut link) = rig.start().await;
    for job in
        [action("customers", json!({})), action("any", json!({ "name": "Customers" })), get("/v1/customers/")]
    {
        assert_eq!(link.call(job).await.json()["items"][0].as_object().unwrap().len(), 3);
    }
    assert_contains(&link.call(action("any", json!({ "name": "orders" }))).await.text(), BIRTH_DATE);
}

#[tokio::test]
async fn the_result_of_an_mcp_tool_is_filtered_in_both_of_its_copies() {
    let (rig, _) = crate::mcp::serving(json!([crate::mcp::tool("look", "Mail help@example.com.")]), |_, id| {
        let content = json!([{ "type": "text", "text": customer().to_string() }, { "type": "text", "text": BIRTH_DATE }]);
        Reply::ok(json!({ "id": id, "result": { "content": content, "structuredContent": customer() } }).to_string())
    })
    .await;
    rig.site.append("connections/api.toml", "[[filter]]\ndrop = [\"$.born\"]\nmask = [\"email\", \"card\"]");
    // The admin's own list of tools is not filtered, or no pin would match it.
    crate::mcp::pin(&rig, &["look=read"]).await.ok();
    let (agent, mut link) = rig.start().await;
    let result = link.call(action("look", json!({}))).await.json();
    assert_label(&result["structuredContent"]["card"], "CARD");
    assert_eq!(
        result["content"][0]["text"].as_str().unwrap().parse::<Value>().unwrap(),
        result["structuredContent"]
    );
    assert_contains(result["content"][1]["text"].as_str().unwrap(), "withheld");
    rig.assert_secrets_not_leaked(&agent, &link, &["planted", CARD]);
}

#[tokio::test]
async fn a_filter_that_would_not_do_what_it_says_does_not_load() {
    let rig = Rig::new().await;
    for (keys, filter, remedy) in [
        ("", "paths = [\"/a\"]", "this filter removes nothing"),
        ("", "drop = [\"born\"]", "write `$.born` for the top level, or `$..born` for any depth"),
        ("", "drop = [\"$.first-name\"]", "`$['first-name']`"),
        ("", "drop = [\"$.a, b\"]", "is not JSONPath"),
        ("", "keep = []", "take 1 to 128 paths"),
        ("", "mask = [\"ssn\"]", "`us_ssn`"),
        ("", "mask = [\"email\"]\nactions = [\"list\"]", "there is no action `list`"),
        ("", "patterns = { id = '(' }", "unclosed group"),
        ("", "[filter.patterns]\nid = 'a'\ndrop = '$.born'", "move this key above"),
        (
            "protocol = \"mcp\"\nmcp.path = \"/mcp\"",
            "drop = [\"$.structuredContent.born\"]",
            "take `.structuredContent` out",
        ),
        ("bytes_limit = \"1GiB\"", "mask = [\"email\"]", "\"1GiB/1d\""),
    ] {
        rig.api(keys, &format!("[[filter]]\n{filter}"));
        let checked = rig.site.legate(&["check"]).await;
        assert_eq!(checked.status, 2, "{filter}");
        assert_contains(&checked.stderr, remedy);
    }
}
