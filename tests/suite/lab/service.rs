//! The control plane's API under the official MCP client, schemathesis and ssh-keygen (LEGATE-SEC-023).

use legate_tests::lab::tool;
use legate_tests::*;
use serde_json::json;

use super::approvers::{new_key, sign};
use crate::service::Desk;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn the_official_mcp_client_lists_exactly_its_tools_and_calls_one() {
    let desk = Desk::new().await;
    desk.grant(&["ticket", "purge"]).await.ok();
    desk.rig.origin.on("/tickets/7", |_| {
        Reply::ok(json!({ "host": "10.1.2.3", "token": SECRET, "state": "open" }).to_string())
    });
    let script = format!("{}/mcp-client.ts", std::env::var("LEGATE_NODE").unwrap());
    for (era, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let mut client = tool("node");
        client.args([&script, &format!("{}/v1/mcp", desk.control.url), &desk.bot.file, era]);
        let seen = Output::of(client.env("NODE_EXTRA_CA_CERTS", desk.rig.site.path("ca.pem"))).await.ok();
        assert!(!seen.contains("10.1.2.3") && !seen.contains(SECRET_CORE), "{seen}");
        let seen: serde_json::Value = serde_json::from_str(&seen).unwrap();
        assert_eq!(seen["version"], version);
        assert_eq!(
            Vec::from_iter(seen["tools"].as_array().unwrap().iter().map(|tool| &tool["name"])),
            ["desk__purge", "desk__ticket"]
        );
        assert_eq!(seen["read"]["structuredContent"]["state"], "open");
        assert_contains(seen["ungranted"].as_str().unwrap(), "No grant");
        assert_contains(seen["polled"]["text"].as_str().unwrap(), r#""status":"waiting""#);
    }
    assert_eq!((desk.rig.origin.count("/tickets/7"), desk.rig.origin.count("/")), (2, 2));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_waiting_call_takes_the_approvers_signature() {
    let rig = Rig::new().await;
    let keys = format!("approvers = [{}]", json!(new_key(&rig, "approver", "ed25519").await));
    new_key(&rig, "stranger", "ed25519").await;
    let desk = Desk::with(rig, &keys, json!({})).await;
    desk.grant(&["purge"]).await.ok();
    let call = desk.call("purge", json!({})).await.ok();
    let path = format!("/v1/calls/{}", call["id"].as_str().unwrap());
    for (key, accepted) in [("stranger", false), ("approver", true)] {
        desk.rig.assert_untouched();
        let signed = sign(&desk.rig, key, &call["approval"], &[]).await;
        assert_eq!(desk.bot.post(&format!("{path}/approval"), signed).await.ok()["accepted"], accepted);
    }
    until("its result", async || (desk.bot.get(&path).await.ok()["result"]["body"] == "ok").then_some(()))
        .await;
    assert_eq!(desk.rig.origin.count("/purge"), 1);
}

/// Real ids are among the parameters, so that its requests get past the look-ups.
#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn schemathesis_finds_no_server_error_and_no_answer_that_differs_from_the_document() {
    let desk = Desk::new().await;
    let mut terms = desk.terms(&["ticket"]);
    terms["consumer"] = "backend".into();
    desk.owner.post("/v1/grants", terms).await.ok();
    // Whatever URL it makes up is refused as a verdict.
    desk.rig.site.write("allowlist.toml", "");
    desk.rig.site.legate(&["reload"]).await.ok();
    let settings = format!(
        "headers = {{ Authorization = \"Bearer {}\" }}\n[parameters]\n\"path.agent\" = \"acme\"\n\"path.tool\" = \"desk__ticket\"\n\"path.monitor\" = \"{}\"\n",
        desk.owner.token,
        desk.monitor().await
    );
    desk.rig.site.write("../fuzz/schemathesis.toml", settings);
    let mut run = tool("schemathesis");
    run.current_dir(desk.rig.site.path("../fuzz"))
        .args(["run", &format!("{}/v1/openapi.json", desk.control.url)]);
    // These judge its own generator's speed and waste, which vary from run to run even with a seed.
    run.args(["--suppress-health-check", "too_slow,filter_too_much"]);
    run.args(["--seed", "1", "--max-examples", "25", "--no-color", "--checks"]);
    run.arg(
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    );
    let ended = tokio::time::timeout(
        10 * PATIENCE,
        run.arg("--tls-verify").arg(desk.rig.site.path("ca.pem")).output(),
    )
    .await
    .unwrap()
    .unwrap();
    let report = String::from_utf8_lossy(&ended.stdout);
    println!("{report}");
    assert!(
        ended.status.success() && report.contains("passed"),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
}
