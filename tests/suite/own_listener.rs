//! No rule opens the agent's own listener, whichever part of the agent makes the request (LEGATE-SEC-003).

use legate_tests::*;
use serde_json::json;

const REFUSAL: &str = "no rule can open the agent's own listener";

/// A rig whose agent listens on the returned port, which its allowlist also allows.
async fn rig_with_listener() -> (Rig, Process, PlaneLink, u16) {
    let rig = Rig::new().await;
    rig.observe();
    rig.site.append("allowlist.toml", "plain_http = true");
    let (agent, link) = rig.start().await;
    let line = agent.wait_for_log("health and metrics are at").await;
    let port = line.rsplit(':').next().unwrap().parse().unwrap();
    (rig, agent, link, port)
}

/// A command learns the port from `agent.toml`, so the file must name the one that the system chose.
fn name_the_port(rig: &Rig, port: u16) {
    rig.site.replace("agent.toml", "127.0.0.1:0", &format!("127.0.0.1:{port}"));
}

#[tokio::test]
async fn a_token_request_does_not_reach_it() {
    let (rig, agent, mut link, port) = rig_with_listener().await;
    rig.site.write("secrets/client", json!({ "secret": "client-canary" }).to_string());
    let oauth = format!("[oauth]\ntoken_url = \"http://127.0.0.1:{port}/metrics\"\n");
    let fields = "[values]\nclient_id = \"legate\"\n[secrets]\nclient_secret = \"file:client#secret\"\n";
    rig.connection("billing", &format!("kind = \"oauth2_client_creds\"\n{oauth}{fields}"));
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/a").on("billing")).await.outcome(), "network_blocked no");
    agent.wait_for_log(REFUSAL).await;
}

#[tokio::test]
async fn explain_says_that_a_job_would_not_reach_it() {
    let (rig, _agent, _link, port) = rig_with_listener().await;
    name_the_port(&rig, port);
    rig.site.write("connections/own.toml", format!("kind = \"none\"\norigins = \"http://127.0.0.1:{port}\""));
    let output = rig.site.legate(&["allowlist", "explain", "/metrics", "--connection", "own"]).await;
    assert_eq!(output.status, 1);
    assert_contains(&output.stdout, REFUSAL);
}

#[tokio::test]
async fn the_first_contact_with_a_device_does_not_reach_it() {
    let (rig, agent, _link, port) = rig_with_listener().await;
    let device =
        format!("[[device]]\nname = \"own\"\naddress = \"127.0.0.1\"\nport = {port}\npin = \"first-use\"");
    rig.site.append("allowlist.toml", &device);
    agent.wait_for_log(REFUSAL).await;

    name_the_port(&rig, port);
    let output = rig.site.legate(&["devices", "repin", "own", "--yes"]).await;
    assert_ne!(output.status, 0);
    assert_contains(&(output.stdout + &output.stderr), REFUSAL);
}
