//! The OpenAPI documents of real servers become tools, and a real Gitea's push reaches a consumer (LEGATE-SEC-031).

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{Timestamp, ToSpan};
use legate_tests::lab::{Gitea, Kubernetes, tool};
use legate_tests::*;
use serde_json::{Value, json};

use crate::hooks::{HOOK_SECRET, add_hook, events_of, listen};

const REPOSITORY: &str = "/api/v1/repos/ops/app";

/// Imports `document` as the connection `name`, and checks that at least 95% of its operations become actions.
async fn import(rig: &Rig, name: &str, document: &str, (url, token): (&str, &str)) {
    rig.site.write("document.json", document);
    rig.site.write(&format!("secrets/{name}"), token);
    let port = url.rsplit(':').next().unwrap();
    rig.site.append(
        "allowlist.toml",
        &format!("[[allow]]\nname = '{name}'\nnetworks = ['127.0.0.1']\nports = [{port}]"),
    );
    let (file, secret) = (rig.site.path("document.json").display().to_string(), format!("token=file:{name}"));
    let imported = rig
        .site
        .legate(&[
            "connections",
            "add",
            name,
            "--openapi",
            &file,
            "--origin",
            url,
            "--secret",
            &secret,
            "--yes",
        ])
        .await;
    assert_eq!(imported.status, 0, "{imported:?}");
    println!("{}", imported.stderr);

    let document: Value = document.parse().unwrap();
    let keys =
        document["paths"].as_object().unwrap().values().flat_map(|item| item.as_object().unwrap().keys());
    let operations = keys.filter(|key| *key != "parameters").count();
    let actions = rig.site.read(&format!("connections/{name}.toml")).matches("\nmethod = \"").count();
    assert!(operations > 100 && 100 * actions >= 95 * operations, "{actions} of {operations}");
}

/// Starts the agent and a control plane, and grants every action of the connection `name` to the consumer `bot`.
async fn grant_all(rig: &Rig, name: &str) -> (Control, Process, Caller, usize) {
    let control = Control::start(rig).await;
    let (agent, owner) = (rig.site.run_agent(), control.caller("backend", "read,write,use", &[]).await);
    control.wait_for_agent().await;
    let id = owner.post("/v1/connections", json!({ "name": name, "agent": "acme" })).await.id();
    let actions = async || {
        let listed = owner.get(&format!("/v1/connections/{id}")).await.ok()["actions"].take();
        Some(Vec::from_iter(listed.as_array()?.iter().map(|action| action["name"].clone())))
            .filter(|names| !names.is_empty())
    };
    let actions = until("the inventory", actions).await;
    let grant = json!({ "connection": id, "consumer": "bot", "actions": actions, "expires_at": Timestamp::now() + 1.hour() });
    owner.post("/v1/grants", grant).await.ok();
    let bot = control.caller("bot", "use", &[]).await;
    (control, agent, bot, actions.len())
}

async fn over_mcp(rig: &Rig, control: &Control, bot: &Caller, calls: Value) -> Value {
    let (script, mut client) =
        (format!("{}/mcp-calls.ts", std::env::var("LEGATE_NODE").unwrap()), tool("node"));
    client.args([&script, &format!("{}/v1/mcp", control.url), &bot.file, &calls.to_string()]);
    Output::of(client.env("NODE_EXTRA_CA_CERTS", rig.site.path("ca.pem"))).await.json()
}

/// These are the strictest of the rules that Anthropic, OpenAI and Google publish for names, and OpenAI's rules that the
/// input is a plain object and that a list has `items`.
fn assert_fits_model_apis(tools: &Value, count: usize) {
    fn is_name(name: &str, symbols: &str) -> bool {
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
    }
    fn fits(schema: &Value) -> bool {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let inner = schema["anyOf"].as_array().into_iter().flatten().chain(schema.get("items"));
        (!schema["type"].to_string().contains("array") || schema["items"].is_object())
            && schema.get("$ref").is_none()
            && properties.clone().all(|(name, _)| is_name(name, "_"))
            && properties.map(|(_, inner)| inner).chain(inner).all(fits)
    }
    assert_eq!(tools.as_array().unwrap().len(), count);
    for tool in tools.as_array().unwrap() {
        let input = &tool["inputSchema"];
        let is_plain_object = input["type"] == "object"
            && ["anyOf", "oneOf", "allOf", "enum"].iter().all(|key| input.get(key).is_none());
        assert!(is_name(tool["name"].as_str().unwrap(), "_-") && is_plain_object && fits(input), "{tool}");
    }
}

async fn commit(gitea: &Gitea, path: &str, content: &[u8], branches: Value) {
    let mut file = branches;
    file["content"] = BASE64_STANDARD.encode(content).into();
    gitea.post(&format!("{REPOSITORY}/contents/{path}"), file).await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_model_reads_a_file_on_a_branch_of_gitea_and_opens_a_pull_request_with_approval() {
    let rig = Rig::new().await;
    let gitea = Gitea::start(&rig).await;
    commit(&gitea, "logo.bin", b"\xff\x00\xfe", json!({ "branch": "main" })).await;
    commit(
        &gitea,
        "src/auth/login.py",
        b"def login(): pass\n",
        json!({ "branch": "main", "new_branch": "feature/login" }),
    )
    .await;
    import(&rig, "gitea", &gitea.get("/swagger.v1.json").await.to_string(), (&gitea.url, &gitea.token)).await;
    rig.site.write(
        "connections/gitea.toml",
        format!("unapproved_writes = 'ask'\n{}", rig.site.read("connections/gitea.toml")),
    );
    let (control, _agent, bot, count) = grant_all(&rig, "gitea").await;

    let call = |name: &str, mut arguments: Value| {
        (arguments["owner"], arguments["repo"]) = ("ops".into(), "app".into());
        json!({ "name": format!("gitea__{name}"), "arguments": arguments })
    };
    let calls = json!([
        call("repo_get_raw_file", json!({ "filepath": "src/auth/login.py", "ref": "feature/login" })),
        call("repo_get_branch", json!({ "branch": "feature/login" })),
        call("repo_get_raw_file", json!({ "filepath": "logo.bin" })),
        call("repo_get_raw_file", json!({})),
        call(
            "repo_create_pull_request",
            json!({ "title": "Add login", "head": "feature/login", "base": "main" })
        ),
    ]);
    let seen = over_mcp(&rig, &control, &bot, calls).await;
    assert_fits_model_apis(&seen["tools"], count);
    let text = |index: usize| seen["results"][index]["content"][0]["text"].as_str().unwrap();
    assert_eq!(text(0), "def login(): pass\n");
    assert_eq!(seen["results"][1]["structuredContent"]["name"], "feature/login");
    assert_eq!(seen["results"][2]["content"][1]["resource"]["blob"], "/wD+");
    assert_contains(text(3), "lacks \"filepath\"");
    assert_contains(text(4), "waits for a person's approval");

    let pulls = async || gitea.get(&format!("{REPOSITORY}/pulls")).await;
    assert_eq!(pulls().await, json!([]));
    let operator = control.caller("operator", "write,use", &[]).await;
    let waiting =
        async || operator.get("/v1/agents/acme/waiting").await.ok()["waiting"][0].get("code").cloned();
    let code = until("the wait", waiting).await;
    rig.site.legate(&["confirms", "allow", code.as_str().unwrap(), "--yes"]).await.ok();
    until("the pull request", async || (pulls().await[0]["head"]["ref"] == "feature/login").then_some(()))
        .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn both_documents_of_a_kubernetes_api_server_become_tools() {
    let rig = Rig::new().await;
    let cluster = Kubernetes::start(&rig).await;
    for (name, path) in [("core", "/openapi/v3/api/v1"), ("cluster", "/openapi/v2")] {
        import(
            &rig,
            name,
            &cluster.kubectl(&format!("get --raw {path}")).await.ok(),
            (&cluster.url, Kubernetes::ADMIN_TOKEN),
        )
        .await;
    }
    let (control, _agent, bot, count) = grant_all(&rig, "cluster").await;
    let seen = over_mcp(
        &rig,
        &control,
        &bot,
        json!([{ "name": "cluster__list_core_v1_namespace", "arguments": { "limit": 1 } }]),
    )
    .await;
    assert_fits_model_apis(&seen["tools"], count);
    assert_eq!(seen["results"][0]["structuredContent"]["kind"], "NamespaceList");

    rig.site.write(
        "connections/core.toml",
        format!("unapproved_writes = 'ask'\n{}", rig.site.read("connections/core.toml")),
    );
    for (action, input) in [
        ("create_core_v1_namespace", json!({ "metadata": { "name": "team" } })),
        (
            "patch_core_v1_namespace",
            json!({ "name": "team", "body": { "metadata": { "labels": { "a": "b" } } } }),
        ),
    ] {
        rig.site
            .legate(&["call", "core", "--action", action, "-d", &input.to_string(), "--approve"])
            .await
            .ok();
    }
    assert_eq!(cluster.kubectl("get namespace team -o jsonpath={.metadata.labels.a}").await.ok(), "b");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_push_to_gitea_reaches_a_consumer_once_and_a_forged_one_does_not() {
    let rig = Rig::new().await;
    let (gitea, control, port) = (Gitea::start(&rig).await, Control::start(&rig).await, listen(&rig, ""));
    add_hook(&rig, "gitea", "gitea", "");
    let (_agent, owner) = (rig.site.run_agent(), control.caller("backend", "read,write,use", &[]).await);
    control.wait_for_agent().await;
    owner.post("/v1/webhooks", json!({ "name": "gitea", "agent": "acme", "consumers": ["bot"] })).await.ok();
    // With two webhooks that have the right secret, Gitea delivers the push twice.
    for secret in [HOOK_SECRET, HOOK_SECRET, "the-secret-of-a-forger"] {
        let config = json!({ "url": format!("http://127.0.0.1:{port}/hooks/gitea"), "content_type": "json", "secret": secret });
        gitea
            .post(
                &format!("{REPOSITORY}/hooks"),
                json!({ "type": "gitea", "active": true, "events": ["push"], "config": config }),
            )
            .await;
    }
    let home = tempfile::TempDir::new().unwrap();
    let remote = format!("{}/ops/app.git", gitea.url.replace("://", &format!("://ops:{}@", gitea.token)));
    for arguments in [
        "init -b main",
        "-c user.name=Ops -c user.email=ops@corp.test commit --allow-empty -m First",
        &format!("push {remote} main"),
    ] {
        let mut git = tool("git");
        git.current_dir(home.path())
            .env("GIT_SSL_CAINFO", rig.site.path("ca.pem"))
            .args(arguments.split(' '));
        Output::of(&mut git).await.ok();
    }

    let outcomes = async || {
        let mut outcomes =
            Vec::from_iter(rig.site.audit_events("hook").iter().map(|line| line["outcome"].to_string()));
        outcomes.sort();
        (outcomes.len() == 3).then_some(outcomes.join(" "))
    };
    assert_eq!(until("three deliveries", outcomes).await, r#""refused" "relayed" "relayed""#);
    let bot = control.caller("bot", "use", &[]).await;
    let events =
        until("the event", async || Some(events_of(&bot).await).filter(|events| !events.is_empty())).await;
    let body: Value = events[0]["body"].as_str().unwrap().parse().unwrap();
    assert_eq!(json!([events.len(), events[0]["kind"], body["ref"]]), json!([1, "push", "refs/heads/main"]));
}
