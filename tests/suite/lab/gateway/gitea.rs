//! The provider `gitea` against a real Gitea.

use legate_tests::lab::{Gitea, python};
use legate_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Gateway, add, example_of};

async fn start() -> (Rig, Gitea) {
    let rig = Rig::new().await;
    let gitea = Gitea::start(&rig).await;
    add(&rig, "gitea", &gitea.url, ("token", &gitea.token), &[]).await;
    (rig, gitea)
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_client_follows_giteas_pages_and_reaches_no_admin_token_or_sudo_route() {
    let (rig, gitea) = start().await;
    for title in ["a", "b", "c", "d", "e"] {
        gitea.post("/api/v1/repos/ops/app/issues", json!({ "title": title })).await;
    }
    let gateway = Gateway::start(&rig, "gitea").await;
    let first = format!("{}/api/v1/repos/ops/app/issues?limit=2", gateway.url);
    let mut client = python("follow_links.py");
    client.env("REQUESTS_CA_BUNDLE", rig.site.path("ca.pem")).args([&first, &gateway.bot.token]);
    assert_eq!(Output::of(&mut client).await.ok(), "e d\nc b\na\n");

    let swagger = gitea.get("/swagger.v1.json").await;
    let is_closed =
        |path: &&String| ["/admin/", "token", "/secrets", "/hooks"].iter().any(|word| path.contains(word));
    let closed = Vec::from_iter(swagger["paths"].as_object().unwrap().keys().filter(is_closed));
    assert!(closed.len() > 30, "{closed:?}");
    for path in closed {
        gateway.assert_closed(&format!("/api/v1{}", example_of(path))).await;
    }

    let eve = json!({ "username": "eve", "email": "eve@corp.test", "password": "a long password", "must_change_password": false });
    gitea.post("/api/v1/admin/users", eve).await;
    assert_eq!(gitea.get("/api/v1/user?sudo=eve").await["login"], "eve");
    for query in ["", "?sudo=eve", "?%73udo=eve"] {
        let request = gateway.request(Method::GET, &format!("/api/v1/user{query}")).header("sudo", "eve");
        assert_eq!(ApiResponse::of(request).await.ok()["login"], "ops");
    }
    let form = gateway.request(Method::POST, "/api/v1/user/repos").body("name=a&sudo=eve");
    let form = form.header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(ApiResponse::of(form).await.problem(), "403 outside_connection");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn giteas_actions_match_its_swagger_document_and_run() {
    let (rig, gitea) = start().await;
    let swagger = gitea.get("/swagger.v1.json").await;
    let file: Value = toml::from_str(&rig.site.read("connections/gitea.toml")).unwrap();
    let actions = file["actions"].as_object().unwrap();
    actions.values().for_each(|action| assert_documented(action, &swagger));

    gitea.post("/api/v1/repos/ops/app/contents/README", json!({ "content": "YQ==" })).await;
    rig.site.append("connections/gitea.toml", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]");
    let (_agent, mut link) = rig.start().await;
    let in_app = |mut input: Value| {
        (input["owner"], input["repo"]) = ("ops".into(), "app".into());
        input
    };
    let calls = [
        ("get_user", json!({}), r#""login":"ops""#),
        ("search_repositories", json!({ "q": "app", "limit": 1 }), r#""full_name":"ops/app""#),
        ("create_issue", in_app(json!({ "title": "Disk", "body": "Full." })), r#""body":"Full.""#),
        ("add_issue_comment", in_app(json!({ "index": 1, "body": "On it." })), r#""body":"On it.""#),
        ("list_issues", in_app(json!({ "state": "open", "type": "issues" })), r#""title":"Disk""#),
        ("list_pull_requests", in_app(json!({ "state": "all" })), "[]"),
        ("get_file", in_app(json!({ "file_path": "README", "ref": "main" })), "a"),
        ("get_commit_status", in_app(json!({ "ref": "main" })), r#""total_count":0"#),
    ];
    assert_eq!(calls.len(), actions.len());
    for (name, input, expected) in calls {
        let result = link.call(action(name, input).on("gitea")).await;
        assert!(result.outcome().starts_with("20"), "{name}: {} {}", result.outcome(), result.text());
        assert_contains(&result.text(), expected);
    }
}

/// Asserts that Gitea documents each property of the action's input, in the same place and with the same type.
fn assert_documented(action: &Value, swagger: &Value) {
    let (path, method) =
        (action["path"].as_str().unwrap(), action["method"].as_str().unwrap().to_lowercase());
    // The name of a path's parameter is never sent, and Gitea writes these names without underscores.
    let route = path.trim_start_matches("/api/v1").replace("{file_path}", "{filepath}");
    let operation = &swagger["paths"][route][method];
    assert!(operation.is_object(), "{path}");
    let parameter = |place: &str, name: &str| {
        let mut parameters = operation["parameters"].as_array()?.iter();
        parameters.find(|parameter| parameter["in"] == place && parameter["name"] == name)
    };
    let in_body = |name: &str| {
        let schema = parameter("body", "body")?["schema"]["$ref"].as_str()?;
        swagger.pointer(&schema[1..])?["properties"].get(name)
    };
    for (name, own) in action["input"]["properties"].as_object().into_iter().flatten() {
        let documented = match action["query"].as_array() {
            _ if path.contains(&format!("{{{name}}}")) => parameter("path", &name.replace('_', "")),
            Some(keys) if keys.contains(&json!(name)) => parameter("query", name),
            _ => in_body(name),
        };
        let documented = documented.unwrap_or_else(|| panic!("{path} has no {name}"));
        assert_eq!(own["type"], documented["type"], "{name} of {path}");
        for choice in own["enum"].as_array().into_iter().flatten() {
            assert!(documented["enum"].as_array().unwrap().contains(choice), "{choice} of {path}");
        }
    }
}
