//! Notifications reach a person, hold nothing that they should not, and delay no job (LEGATE-SEC-030).

use std::collections::BTreeMap;

use legate_protocol::webhook;
use legate_tests::*;
use serde_json::{Value, json};

const SIGNING_SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const HOOK: &str = "/hooks/url-canary?sig=url-canary";

async fn rig_with(table: &str) -> (Rig, Origin) {
    let rig = Rig::new().await;
    let receiver = Origin::start(Some(rig.pki.for_loopback().server())).await;
    receiver.on("/hooks", |_| Reply::ok("ok"));
    rig.site.write("secrets/hook", format!("{}{HOOK}\n", receiver.url()));
    rig.site.write("secrets/signing", SIGNING_SECRET);
    rig.site.append("agent.toml", &format!("[notify]\nurl = \"file:hook\"\n{table}"));
    rig.api("unapproved_writes = \"ask\"", "");
    (rig, receiver)
}

fn body(request: &ReceivedRequest) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

#[tokio::test]
async fn each_event_arrives_at_a_webhook_with_a_valid_signature() {
    let (rig, receiver) = rig_with("type = \"webhook\"\nsigning_secret = \"file:signing\"").await;
    let (device, _) = crate::devices::device().await;
    rig.site.append("allowlist.toml", &crate::devices::entry("bmc-1", &device, &Identity::of_device().pin()));
    rig.site.write("connections/bmc.toml", "kind = \"none\"\ndevices = [\"bmc-1\"]");
    rig.connection("small", "kind = \"none\"\nbytes_limit = \"1/1d\"");
    let (agent, mut link) = rig.start().await;

    let code = link.call(post("/deploy?query-canary", "body-canary")).await.header["code"].take();
    link.propose("wiki", &json!({ "kind": "none", "origins": ["https://wiki.test"] })).await;
    link.call(get("/a").on("bmc")).await;
    link.call(get("/echo")).await;
    link.call(get("/echo").on("small")).await;
    rig.site.write("connections/broken.toml", "kind = \"none\"\nfile-canary = 1");
    receiver.wait_for_requests(6).await;

    let mut events = BTreeMap::new();
    for request in receiver.requests() {
        let [id, timestamp, signatures] =
            ["id", "timestamp", "signature"].map(|name| request.headers(&format!("webhook-{name}"))[0]);
        let message = webhook::Message { id, timestamp, signatures, body: &request.body };
        assert_eq!(
            message.verify(&[webhook::key_of(SIGNING_SECRET).unwrap()], jiff::Timestamp::now().as_second()),
            Ok(())
        );
        assert_eq!(request.target(), HOOK);
        let (text, mut message) = (String::from_utf8_lossy(&request.body), body(&request));
        assert!(!text.contains("canary") && !text.contains(SECRET_CORE), "{text}");
        let data = message["data"].as_object_mut().unwrap();
        assert_eq!(
            [data.remove("agent"), data.remove("instance")],
            [Some(json!("acme")), Some(link.hello["instance"].clone())]
        );
        events.insert(message["type"].as_str().unwrap().to_owned(), message["data"].take());
    }
    let waiting = json!({
        "connection": "api", "code": code, "class": "write_reversible", "method": "POST", "path": "/deploy", "consumer": "oncall", "count": 1,
    });
    let expected = json!({
        "write_waiting": waiting,
        "proposal": { "connection": "wiki", "count": 1 },
        "pin_mismatch": { "connection": "bmc", "device": "bmc-1", "count": 1 },
        "secret_echoed": { "connection": "api", "found_in": "response", "count": 1 },
        "limit_reached": { "connection": "small", "limit": "bytes_limit", "count": 1 },
        "broken_file": { "file": "broken.toml", "line": "2", "count": 1 },
    });
    assert_eq!(json!(events), expected);
    rig.assert_secrets_not_leaked(&agent, &link, &["url-canary"]);
}

#[tokio::test]
async fn the_platforms_text_is_inert_in_chat_and_a_flood_sends_one_message() {
    for (format, pointer) in
        [("slack", "/blocks/0/text/text"), ("teams", "/attachments/0/content/body/8/inlines/0/text")]
    {
        let (rig, receiver) =
            rig_with(&format!("type = \"{format}\"\nevents = [\"write_waiting\", \"proposal\"]")).await;
        let (_agent, mut link) = rig.start().await;
        let write = || post("/a", "").with("consumer", "<!channel> [ok](https://evil.test) *@here*");
        link.call(get("/echo")).await;
        link.call(write()).await;
        receiver.wait_for_requests(1).await;
        let message = body(&receiver.last());
        let inert = "consumer: %3C%21channel%3E%20%5Bok%5D%28https%3A//evil%2Etest%29%20%2A%40here%2A";
        assert_contains(
            message.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("{message}")),
            inert,
        );

        for _ in 0..20 {
            link.call(write()).await;
        }
        link.propose("wiki", &json!({ "kind": "none", "origins": ["https://wiki.test"] })).await;
        receiver.wait_for_requests(2).await;
        assert_contains(&body(&receiver.last()).to_string(), "has proposed a connection");
    }
}

#[tokio::test]
async fn a_receiver_that_hangs_or_fails_delays_no_job_and_is_tried_again() {
    let (rig, receiver) = rig_with("type = \"slack\"").await;
    receiver.on("/hooks", |_| Reply::new(500, &[], "url-canary").held());
    let (agent, mut link) = rig.start().await;
    link.call(get("/echo")).await;
    receiver.wait_for_requests(1).await;
    assert_eq!(link.call(get("/echo")).await.outcome(), "200");
    receiver.release();
    agent.wait_for_log("a notification was not delivered: the receiver responded with HTTP 500").await;
    receiver.wait_for_requests(2).await;
    assert_eq!(body(&receiver.last()), body(&receiver.requests()[0]));
    rig.assert_secrets_not_leaked(&agent, &link, &["url-canary"]);
}

#[tokio::test]
async fn the_url_is_a_secret_that_no_connection_may_use() {
    let (rig, _receiver) = rig_with("type = \"slack\"").await;
    rig.bearer("thief", "file:hook");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "[notify] in agent.toml uses this secret");
    rig.site.replace("agent.toml", "file:hook", "https://chat.test/url-canary");
    let checked = rig.site.legate(&["check"]).await;
    assert!(checked.status == 2 && !checked.stderr.contains("canary"), "{checked:?}");
}

#[tokio::test]
async fn no_redirect_is_followed_and_no_failure_shows_the_url() {
    let elsewhere = Origin::start(None).await;
    for reply in
        [Reply::new(307, &[("Location", &format!("{}{HOOK}", elsewhere.url()))], ""), Reply::hang_up()]
    {
        let (rig, receiver) = rig_with("type = \"slack\"").await;
        receiver.on("/hooks", move |_| reply.clone());
        let (agent, mut link) = rig.start().await;
        link.call(get("/echo")).await;
        agent.wait_for_log("a notification was not delivered").await;
        rig.assert_secrets_not_leaked(&agent, &link, &["url-canary"]);
    }
    assert_eq!(elsewhere.sockets(), 0);
}
