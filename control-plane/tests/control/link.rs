//! Opening and ending links.

use legate_protocol::{AgentRecord, PlaneRecord, SigningKey};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::support::{Control, FakeAgent, hello, success, with_timeout};

fn record(header: &str) -> Vec<u8> {
    [&u32::try_from(header.len()).unwrap().to_be_bytes(), &[0; 4], header.as_bytes()].concat()
}

#[tokio::test]
async fn a_link_needs_its_agents_token_and_the_subprotocol() {
    let control = Control::start().await;
    let token = control.directory.token("dc1").await;
    control.directory.token("dc2").await;
    let relabelled = token.replace("dc1.", "dc2.");
    for wrong in [
        "",
        &token[..token.len() - 1],
        &relabelled,
        "../api-token.x",
        &control.directory.read("../api-token"),
    ] {
        assert_eq!(FakeAgent::connect(control.address(), wrong, "legate.v1").await.err(), Some(401));
    }
    assert_eq!(FakeAgent::connect(control.address(), &token, "legate.v2").await.err(), Some(400));

    let mut agent = FakeAgent::connect(control.address(), &token, "legate.v2, legate.v1").await.unwrap();
    let welcome = agent.greet(hello("dc1", "i-1", 1, control.directory.key)).await;
    assert_eq!(welcome.agent, "dc1");
    assert!(welcome.time.abs_diff(jiff::Timestamp::now().as_millisecond().unsigned_abs()) < 60_000);
}

#[tokio::test]
async fn a_hello_that_does_not_fit_ends_the_link_with_the_reason() {
    let control = Control::start().await;
    let key = control.directory.key;
    let other_key = SigningKey::from_seed(&[1; 32]).unwrap().public();
    let untrusted =
        "the agent's `keys` lack this control plane's key; get that key from the platform's operator"
            .to_owned();
    let invalid = "the first message must be one valid hello";
    for (first, code, reason) in [
        (AgentRecord::Hello(hello("dc2", "i-1", 1, key)), 1008, "the hello names another agent"),
        (AgentRecord::Hello(hello("dc1", "i-1", 1, other_key)), 1008, &untrusted),
        (AgentRecord::Hello(hello("dc1", &"i".repeat(129), 1, key)), 1002, invalid),
        (AgentRecord::Drain, 1002, invalid),
    ] {
        let mut agent = control.connect("dc1").await;
        agent.send(first, b"").await;
        let close = agent.closed().await;
        assert!(close.0 == code && close.1.starts_with(reason) && close.1.len() <= 123, "{close:?}");
        assert!(control.log().contains(reason));
    }
    assert_eq!(
        control.agents().await,
        json!([{ "id": "dc1", "connected": false, "revoked": false, "instances": [] }])
    );
}

#[tokio::test]
async fn unknown_records_are_skipped_but_broken_framing_rejects_the_whole_message() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 1).await;
    let odd = [record(r#"{"type":"weather"}"#), record(r#"{"type":"result"}"#)].concat();
    agent.send_raw(Message::binary(odd)).await;
    agent.assert_idle().await;

    let call = control.get("dc1", "/");
    let (job, _) = agent.job().await;
    let result = success(&job.id, false).encode(b"spoilt").unwrap();
    agent.send_raw(Message::binary([result.as_bytes(), &record("[]")[..]].concat())).await;
    assert_eq!(agent.closed().await, (1002, "a record's header is not a JSON object".into()));

    let mut agent = control.link("dc1", "i-1", 1).await;
    agent.send(success(&job.id, false), b"sound").await;
    assert_eq!(call.ok().await["body"], "sound");
}

#[tokio::test]
async fn one_agent_cannot_hold_unlimited_links() {
    let control = Control::start().await;
    let mut links = Vec::new();
    for instance in 0..64 {
        links.push(control.link("dc1", &instance.to_string(), 1).await);
    }
    let token = control.directory.token("dc1").await;
    assert_eq!(FakeAgent::connect(control.address(), &token, "legate.v1").await.err(), Some(503));
    control.link("dc2", "i-1", 1).await.assert_idle().await;
}

#[tokio::test]
async fn the_log_holds_no_secret_and_no_line_that_an_agent_wrote() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i\nFORGED\x1b[2J", 1).await;
    let call =
        control.submit("dc1", json!({ "url": "/?canary", "headers": { "a": "canary" }, "body": "canary" }));
    let (job, _) = agent.job().await;
    agent.send(success(&job.id, false), b"canary").await;
    call.ok().await;

    let log = control.log();
    assert!(log.contains(r#"instance="i\nFORGED\u{1b}[2J""#) && log.contains(job.id.as_str()), "{log}");
    let secrets = [
        control.directory.token("dc1").await,
        control.directory.read("../api-token"),
        control.directory.read("signing-key"),
    ];
    for hidden in secrets.iter().map(String::as_str).chain(["canary", "\nFORGED", "\x1b"]) {
        assert!(!log.contains(hidden), "{log}");
    }
    assert!(log.lines().all(|line| line.contains(" legate_control::")), "{log}");
}

#[tokio::test]
async fn sigterm_answers_every_caller_sends_reconnect_and_exits_cleanly() {
    let mut control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 2).await;
    let quick = control.get("dc1", "/quick");
    let (quick_job, _) = agent.job().await;
    let stuck = control.get("dc1", "/stuck");
    let (stuck_job, _) = agent.job().await;

    control.terminate();
    with_timeout(async {
        while !control.log().contains("shutting down") {
            tokio::task::yield_now().await;
        }
    })
    .await;
    agent.send(success(&quick_job.id, false), b"in time").await;
    assert_eq!(quick.ok().await["body"], "in time");

    let error = json!({
        "code": "cancelled",
        "reason": "shutdown",
        "message": "The job was cancelled.",
        "sent": "maybe",
    });
    assert_eq!(stuck.ok().await["error"], error);
    assert_eq!(agent.record().await, PlaneRecord::Cancel { id: stuck_job.id });
    assert_eq!(agent.record().await, PlaneRecord::Reconnect);
    assert_eq!(agent.closed().await.0, 1001);
    assert_eq!(control.exit().await, (Some(0), String::new()));
}
