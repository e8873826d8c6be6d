//! Accounts, tokens and scopes, over every route in the OpenAPI document (LEGATE-SEC-023).

use legate_tests::*;
use reqwest::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::Desk;

/// Those that take an API token.
async fn operations(desk: &Desk) -> Vec<(Method, String, Value)> {
    let document = desk.control.command(&["openapi"]).await.json();
    assert_eq!(desk.bot.get("/v1/openapi.json").await.ok(), document);
    let paths = document["paths"].as_object().unwrap().iter();
    let all = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().iter().map(|(method, operation)| {
            (method.to_uppercase().parse().unwrap(), path.clone(), operation.clone())
        })
    });
    all.filter(|(.., operation)| operation["security"][0].is_object()).collect()
}

#[tokio::test]
async fn no_route_takes_another_accounts_ids() {
    let desk = Desk::new().await;
    let (grant, hook, monitor) =
        (desk.grant(&["ticket", "purge"]).await.id(), desk.hook().await, desk.monitor().await);
    let call = desk.call("purge", json!({})).await.id();
    desk.wait_for(&format!("/v1/monitors/{monitor}"), "verdict", json!("pass")).await;
    desk.control.command(&["accounts", "add", "rival"]).await.ok();
    // The same consumer's name, with every scope.
    let rival = desk.control.caller("bot", "read,write,use", &["--account", "rival"]).await;
    let ids = [
        ("{agent}", "acme"),
        ("{call}", &call),
        ("{connection}", &desk.id),
        ("{grant}", &grant),
        ("{job}", &call),
        ("{monitor}", &monitor),
        ("{name}", "fresh"),
        ("{secret}", hook["secrets"][0]["id"].as_str().unwrap()),
        ("{tool}", "desk__ticket"),
        ("{webhook}", hook["id"].as_str().unwrap()),
    ];
    let lists = ["/v1/connections", "/v1/grants", "/v1/webhooks", "/v1/monitors", "/v1/history"];
    let state = async || {
        futures_util::future::join_all(lists.map(async |list| desk.owner.get(list).await.ok())).await
    };
    let (before, operations) = (state().await, operations(&desk).await);
    assert!(operations.len() >= 38, "{}", operations.len());

    for (method, template, operation) in operations {
        let mut path = ids.iter().fold(template.clone(), |path, (blank, id)| path.replace(blank, id));
        assert!(!path.contains('{'), "{path} needs an id here");
        let name = operation["operationId"].as_str().unwrap();
        let body = match name {
            "create_connection" => json!({ "name": "mine", "agent": "acme", "name_on_agent": "api" }),
            "create_grant" => desk.terms(&["ticket"]),
            "create_monitor" => {
                json!({ "name": "up", "connection": desk.id, "action": "up", "every_seconds": 5 })
            }
            // It names nothing.
            "create_webhook" => continue,
            "run_job" => json!({ "connection": "api", "action": "ticket", "input": { "id": 1 } }),
            "mcp" => {
                json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "desk__ticket", "arguments": { "id": 1 } } })
            }
            _ if path.ends_with("/approval") || path.ends_with("/release") => {
                json!({ "expires_at": 1, "signature": "" })
            }
            _ => json!({}),
        };
        if ["list_grants", "list_history"].contains(&name) {
            path += &format!("?connection={}", desk.id);
        }
        let request = rival
            .request(method.clone(), &path)
            .header("accept", if name == "mcp" { "application/json, text/event-stream" } else { "*/*" });
        let told = Told::to(if method == Method::POST { request.json(&body) } else { request }).await;
        match name {
            "mcp" => assert_eq!(told.body["error"]["message"], "No grant gives you that tool.", "{told:?}"),
            "call_tool" => assert_eq!(told.problem(), "403 not_granted"),
            _ if method == Method::GET && !template.contains('{') => {
                assert_eq!(told.ok()["items"], json!([]), "{name}")
            }
            _ => assert!(told.status == 404 && told.problem() != "404 no_route", "{name}: {told:?}"),
        }
    }
    assert_eq!(state().await, before);
    assert_eq!(
        (
            desk.rig.origin.count("/"),
            desk.bot.get(&format!("/v1/calls/{call}")).await.ok()["status"].as_str()
        ),
        (1, Some("waiting"))
    );
    assert!(!desk.rig.site.legate(&["connections", "list"]).await.ok().contains("fresh"));
}

#[tokio::test]
async fn each_route_needs_a_live_token_with_its_scopes() {
    let desk = Desk::new().await;
    let (reader, writer) =
        (desk.control.caller("r", "read", &[]).await, desk.control.caller("w", "write", &[]).await);
    let (revoked, brief) = (
        desk.control.caller("x", "read,write,use", &[]).await,
        desk.control.caller("y", "read", &["--expires-in", "1s"]).await,
    );
    desk.control.command(&["tokens", "revoke", &revoked.number]).await.ok();
    until("the token to expire", async || (brief.get("/v1/grants").await.status == 401).then_some(())).await;

    for (method, template, _) in operations(&desk).await {
        let path = template.replace(['{', '}'], "");
        let is_under = |starts: &[&str]| starts.iter().any(|start| path.starts_with(start));
        let enough: &[&str] = match () {
            () if is_under(&["/v1/agents/agent/jobs", "/v1/agents/agent/waiting"]) => &[],
            () if is_under(&["/v1/tools", "/v1/calls", "/v1/mcp"]) => &["use"],
            () if is_under(&["/v1/events"]) => &["read", "use"],
            () if method == Method::GET => &["read"],
            () => &["write"],
        };
        assert_eq!(Told::to(revoked.request(method.clone(), &path)).await.problem(), "401 unauthorized");
        for (scope, caller) in [("read", &reader), ("write", &writer), ("use", &desk.bot)] {
            let told = Told::to(caller.request(method.clone(), &path)).await;
            assert_eq!(
                told.body["code"] != "insufficient_scope",
                enough.contains(&scope),
                "{method} {path} with {scope}"
            );
        }
    }
    assert!(!desk.control.holds(&desk.owner.token));

    desk.grant(&["ticket"]).await.ok();
    let as_bot =
        |caller: &Caller| Told::to(caller.request(Method::GET, "/v1/tools").header("legate-consumer", "bot"));
    assert_eq!(as_bot(&desk.owner).await.ok()["items"][0]["name"], "desk__ticket");
    assert_eq!(
        as_bot(&desk.control.caller("other", "use", &[]).await).await.problem(),
        "403 insufficient_scope"
    );
}

#[tokio::test]
async fn size_and_rate_are_limited_and_counted() {
    let mut desk = Desk::new().await;
    assert_eq!(
        desk.owner.post("/v1/webhooks", json!({ "name": "x".repeat(140_000) })).await.problem(),
        "413 too_large"
    );
    let port = lab::free_port();
    desk.control
        .crash_and_return(&format!(
            "[limits]\nrequests_per_second = 1\n[observe]\nlisten = \"127.0.0.1:{port}\""
        ))
        .await;
    let limited =
        until("the limit", async || Some(desk.bot.get("/v1/tools").await).filter(|told| told.status != 200))
            .await;
    assert_eq!(
        (limited.problem().as_str(), limited.headers.contains_key("retry-after")),
        ("429 rate_limited", true)
    );
    desk.owner.get("/v1/tools").await.ok();

    let page = async |path| {
        http_client(&desk.rig.pki)
            .get(format!("http://127.0.0.1:{port}{path}"))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    assert_eq!(page("/healthz").await, "ok\n");
    assert_contains(&page("/metrics").await, "status=\"429\"} 1");
}

#[tokio::test]
async fn event_streams_cannot_shut_a_revocation_out() {
    // The other tests need their share of the usual 1,024 descriptors too.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let desk = Desk::new().await;
    let (grant, mut streams) = (desk.grant(&["ticket"]).await.id(), Vec::new());
    let stream = || desk.bot.request(Method::GET, "/v1/events").header("accept", "text/event-stream");
    for _ in 0..512 {
        streams.push(stream().send().await.unwrap().error_for_status().unwrap());
    }
    assert_eq!(Told::to(stream()).await.problem(), "429 rate_limited");
    desk.owner.delete(&format!("/v1/grants/{grant}")).await.ok();
}

#[tokio::test]
async fn a_foreign_id_reads_as_unknown_and_a_used_token_can_be_revoked() {
    let desk = Desk::new().await;
    desk.control.command(&["accounts", "add", "rival"]).await.ok();
    let rival = desk.control.caller("r", "read", &["--account", "rival"]).await;
    for (path, id) in [("/v1/connections/ID", desk.id.as_str()), ("/v1/agents/ID/inventory", "acme")] {
        let body = async |id: &str| rival.get(&path.replace("ID", id)).await.body;
        assert_eq!(body(id).await, body("absent").await);
    }
    desk.control.command(&["tokens", "revoke", &rival.number]).await.ok();
    assert_eq!(rival.get("/v1/grants").await.problem(), "401 unauthorized");
}
