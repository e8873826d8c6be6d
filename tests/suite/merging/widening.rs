//! A change that widens a connection needs its own confirmation (LEGATE-SEC-018).

use legate_tests::*;
use serde_json::{Value, json};

use super::{ADMINS_KEYS, FILE, ProposalSource, proposed, reader, reworded};

#[tokio::test]
async fn a_secret_that_the_proposal_renames_is_asked_for_again() {
    let keyed = |field: &str| {
        let header = format!("{{{{{field}}}}}");
        json!({ "kind": "api_key", "origins": ["https://tickets.example.test"], "secrets": { field: "" }, "headers": { "X-Api-Key": header } })
    };
    let mut source = ProposalSource::approved(&keyed("token"), false).await;
    let mut renamed = keyed("key");
    renamed["origins"] = json!([source.rig.origin.url()]);
    source.propose(&renamed).await;
    source.approve("--secret key=vault:kv/api#token --confirm secret:key").await.ok();
    assert_eq!(source.call(get("/a")).await, "200");
}

#[tokio::test]
async fn each_widening_needs_its_own_confirmation_and_a_narrowing_needs_none() {
    let mut list = reader("/api/tickets");
    (list["query"], list["input"]) =
        (json!(["page"]), json!({ "properties": { "page": { "type": "integer" } } }));
    let granted = json!({
        "kind": "none", "origins": ["https://a.test"], "consumers": ["oncall", "sales"], "methods": ["GET", "HEAD"],
        "paths": ["/api/**"], "query_keys": ["page"], "limit": "60/1h", "expires": "2099-01-31", "concurrency": 2,
        "max_request_bytes": 1000, "max_response_bytes": 1000, "headers": { "Accept": "a/b" },
        "query": { "tenant": "ours" }, "actions": { "list": list },
    });
    let mut source = ProposalSource::new(false).await;
    source.propose(&granted).await;
    source.approve_with_all_confirmations().await;

    for (place, value, widened) in [
        ("origins", json!(["https://b.test"]), "origins"),
        ("consumers", Value::Null, "consumers"),
        ("consumers", json!(["oncall", "all"]), "consumers"),
        ("consumers", json!(["oncall"]), ""),
        ("methods", Value::Null, "methods"),
        ("methods", json!(["GET"]), ""),
        ("paths", json!(["/**"]), "paths"),
        ("paths", json!(["/api/*"]), ""),
        ("query_keys", json!(["page", "all"]), "query_keys"),
        ("limit", Value::Null, "limit"),
        ("limit", json!("2/1m"), "limit"),
        ("limit", json!("100/1d"), "limit"),
        ("limit", json!("1/1m"), ""),
        ("expires", json!("2099-02-01"), "expires"),
        ("expires", json!("2098-01-31"), ""),
        ("concurrency", json!(3), "concurrency"),
        ("max_request_bytes", Value::Null, "max_request_bytes"),
        ("max_response_bytes", json!(1001), "max_response_bytes"),
        ("response_headers", json!(["x-debug"]), "response_headers"),
        ("headers", Value::Null, "headers"),
        ("query.tenant", json!("theirs"), "query"),
        ("actions.keys", reader("/api/keys"), "actions.keys"),
        ("actions.list.path", json!("/api/keys"), "actions.list"),
        ("actions.list.input.properties.page.type", json!("string"), "actions.list"),
        ("actions.list.input.properties.page.description", json!("From 1."), ""),
    ] {
        let mut changed = granted.clone();
        *place.split('.').fold(&mut changed, |json, key| &mut json[key]) = value.clone();
        changed.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        source.propose(&changed).await;
        let expected = Vec::from_iter((!widened.is_empty()).then(|| format!("widen:{widened}")));
        assert_eq!(source.required_confirmations().await, expected, "{place} = {value}");
    }
}

#[tokio::test]
async fn the_page_keeps_edits_and_asks_for_each_widening() {
    let mut source = ProposalSource::approved(&proposed(), false).await;
    source.add_keys(ADMINS_KEYS);
    let mut proposal = reworded();
    proposal["actions"]["keys"] = reader("/keys");
    source.propose(&proposal).await;

    let page = AdminPage::signed_in(&source.rig.site).await;
    let shown = page.get("connection?name=tickets").await;
    shown.assert_shows("limit: stays \"100/1h\" (proposed: left out)").assert_shows("keys is a new action");
    let taken = page.submit(&shown, "approve", &[("action", "review"), ("take", "limit")]).await;
    let approve = [
        ("action", "approve"),
        ("take", "limit"),
        ("confirm", "widen:actions.keys"),
        ("confirm", "widen:limit"),
    ];
    page.submit(taken.assert_shows("limit is dropped"), "approve", &approve[..3])
        .await
        .assert_shows("its own confirmation");
    page.submit(&taken, "approve", &approve).await.assert_shows("Approved tickets.");
    assert!(source.file().starts_with(&ADMINS_KEYS.replace("limit = \"100/1h\"\n", "")), "{}", source.file());
}

fn entry(methods: &[&str], path: &str, class: &str) -> Value {
    json!({ "methods": methods, "paths": [path], "class": class })
}

#[tokio::test]
async fn a_write_keeps_its_class_on_every_path_unless_the_admin_agrees() {
    let strict = |methods: &[&str], path| entry(methods, path, "write_irreversible");
    let (reset, both) = (strict(&["GET"], "/reset/*"), ["GET", "POST"]);
    let reversible = entry(&["POST"], "/a/*", "write_reversible");
    let mut source = ProposalSource::new(false).await;
    for (granted, proposed, is_asked) in [
        (json!([reset]), json!([strict(&["GET"], "/reset/x")]), true),
        (json!([reset]), json!([strict(&["HEAD"], "/reset/*")]), true),
        (json!([reset]), json!([entry(&["GET"], "/reset/*", "write_reversible")]), true),
        (json!([reset]), json!([strict(&both, "/reset/**")]), false),
        (json!([strict(&both, "/reset/*")]), json!([reset]), true),
        (json!([strict(&both, "/reset/*")]), json!([reset, strict(&["POST"], "/**")]), false),
        (json!([strict(&["GET"], "/reset/**")]), json!([strict(&["GET"], "/reset")]), true),
        (json!([strict(&["GET"], "/a%2Fb")]), json!([strict(&["GET"], "/*")]), true),
        (json!([reset, reversible]), json!([reset]), false),
        (
            json!([entry(&["POST"], "/a/b", "read"), reversible]),
            json!([entry(&["POST"], "/a/b", "read")]),
            true,
        ),
    ] {
        let proposal =
            |classify| json!({ "kind": "none", "origins": ["https://a.test"], "classify": classify });
        std::fs::remove_file(source.rig.site.path(FILE)).ok();
        source.propose(&proposal(&granted)).await;
        source.approve_with_all_confirmations().await;
        source.propose(&proposal(&proposed)).await;
        assert_eq!(
            source.required_confirmations().await,
            Vec::from_iter(is_asked.then_some("widen:classify")),
            "{granted} to {proposed}"
        );
    }
}

#[tokio::test]
async fn a_write_action_that_shrinks_or_goes_does_not_leave_its_route_to_a_read() {
    let route = |path: &str, class: &str| {
        let mut action = json!({ "description": "A.", "method": "GET", "path": path, "class": class });
        if path.contains("{id}") {
            action["input"] = json!({ "required": ["id"], "properties": { "id": { "type": "string" } } });
        }
        action
    };
    let (list, reset) = (reader("/list"), route("/{id}/reset", "write_irreversible"));
    let proposal = |actions| json!({ "kind": "none", "origins": ["https://a.test"], "actions": actions });
    let shrunk = route("/x/reset", "write_irreversible");
    let mut source = ProposalSource::new(false).await;
    for (keys, other, changed, asked) in [
        ("raw_http = true\n", &list, Some(&shrunk), "widen:classify"),
        ("raw_http = true\n", &list, None, "widen:classify"),
        ("", &list, None, ""),
        ("", &route("/{id}/RESET", "read"), Some(&shrunk), "milder:other widen:actions.reset"),
        ("", &route("/db/reset.json", "read"), None, "milder:other"),
    ] {
        std::fs::remove_file(source.rig.site.path(FILE)).ok();
        source.propose(&proposal(json!({ "other": other, "reset": reset }))).await;
        source.approve_with_all_confirmations().await;
        source.add_keys(keys);
        let mut actions = json!({ "other": other });
        changed.into_iter().for_each(|changed| actions["reset"] = changed.clone());
        source.propose(&proposal(actions)).await;
        assert_eq!(source.required_confirmations().await.join(" "), asked, "{keys} {other} {changed:?}");
    }
}

#[tokio::test]
async fn removing_a_write_with_encoded_slashes_asks_about_each_action_that_it_raised() {
    let route = |path: &str, class: &str| {
        let input = json!({ "required": ["id"], "properties": { "id": { "type": "string" } } });
        json!({ "description": "A.", "method": "GET", "path": path, "class": class, "input": input })
    };
    let (other, mut reset) = (route("/db/{id}/reset", "read"), route("/{id}/reset", "write_irreversible"));
    reset["encoded_slashes"] = json!(["id"]);
    let proposal = |actions| json!({ "kind": "none", "origins": ["https://a.test"], "actions": actions });
    let mut source = ProposalSource::new(false).await;
    source.propose(&proposal(json!({ "other": other, "reset": reset }))).await;
    source.approve_with_all_confirmations().await;
    source.propose(&proposal(json!({ "other": other }))).await;
    assert_eq!(source.required_confirmations().await, ["milder:other"]);
}
