//! The real agent and the real control plane, with a relay between them that terminates TLS
//! (LEGATE-SEC-001, LEGATE-SEC-012, LEGATE-SEC-016).

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use legate_protocol::EnrolmentToken;
use legate_tests::*;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::service::Desk;

/// The desk, with its own agent replaced by replicas that dial through relays.
struct Relayed {
    desk: Desk,
    replicas: Vec<(Process, Site, Relay)>,
}

impl Relayed {
    async fn start(mut desk: Desk, count: usize) -> Self {
        desk.grant(&["comment"]).await.ok();
        desk.agent.terminate();
        desk.agent.exit_status().await;
        let mut replicas = Vec::new();
        for _ in 0..count {
            let (site, relay) = desk.control.replica_behind_relay(&desk.rig).await;
            replicas.push((site.run_agent(), site, relay));
        }
        desk.control.wait_for_instances(count).await;
        Self { desk, replicas }
    }

    async fn unauthenticated(count: usize) -> Self {
        let desk = Desk::new().await;
        desk.control.switch_to_bearer_token(&desk.rig);
        Self::start(desk, count).await
    }

    /// Has each relay replace the first message for which `forge` has a forgery.
    fn forge_once(&self, forge: impl Fn(&Bytes) -> Option<Bytes> + Clone + Send + 'static) {
        for (_, _, relay) in &self.replicas {
            let mut forge = Some(forge.clone());
            relay.tamper(move |message| {
                let forged = forge.as_ref().and_then(|forge| forge(&message));
                forge.take_if(|_| forged.is_some());
                vec![forged.unwrap_or(message)]
            });
        }
    }

    async fn comment(&self) -> Value {
        let call = self.desk.bot.request(Method::POST, "/v1/tools/desk__comment/calls");
        Told::to(call.header("idempotency-key", "one-key").json(&json!({}))).await.ok()["result"].take()
    }

    fn comments(&self) -> usize {
        self.desk.rig.origin.count("/comments")
    }

    async fn agent(&self) -> Value {
        self.desk.owner.get("/v1/agents").await.ok()["items"][0].take()
    }
}

#[tokio::test]
async fn a_forged_not_sent_ends_the_link_and_the_write_runs_once_with_its_true_result() {
    let relayed = Relayed::start(Desk::new().await, 3).await;
    relayed.forge_once(|message| with_writes_denied(message, "draining", "forged"));
    let result = relayed.comment().await;
    assert_eq!((relayed.comments(), &result["body"]), (1, &json!("ok")));
    assert_contains(&relayed.desk.control.process.log(), "MAC is wrong");

    let (agent, site) = (relayed.agent().await, &relayed.replicas[0].1);
    assert_eq!([&agent["authenticated"], &agent["instances"][0]["authenticated"]], [true; 2]);
    assert_eq!(site.status().await["link"]["authenticated"], true);
    assert_contains(&site.legate(&["doctor"]).await.stdout, "the link is authenticated");
}

#[tokio::test]
async fn on_a_link_that_is_not_authenticated_no_result_moves_a_write_or_frees_its_id() {
    for (code, reason) in [("draining", "forged"), ("confirm_denied", "limit"), ("busy", "queue")] {
        let relayed = Relayed::unauthenticated(2).await;
        relayed.forge_once(move |message| with_writes_denied(message, code, reason));
        let write = json!({ "id": "w", "connection": "api", "action": "comment", "input": {} });
        let first = relayed.desk.control.job(write.clone()).await;
        assert_eq!((relayed.comments(), &first["error"]["sent"]), (1, &json!("maybe")), "{code}");
        assert_eq!(relayed.desk.owner.get("/v1/agents/acme/jobs/w").await.ok()["sent"], "maybe");
        assert_eq!(relayed.desk.control.job(write).await["body"], "ok");
        assert_eq!(relayed.comments(), 1, "{code}");

        let (agent, site) = (relayed.agent().await, &relayed.replicas[0].1);
        assert_eq!([&agent["authenticated"], &agent["instances"][0]["authenticated"]], [false; 2]);
        assert_contains(&site.legate(&["status"]).await.stdout, "not authenticated");
    }
}

#[tokio::test]
async fn a_get_that_writes_is_not_repeated_by_a_forged_refusal() {
    let desk = Desk::new().await;
    let reboot = "methods = [\"GET\"]\npaths = [\"/reboot\"]";
    let tables = format!("[[classify]]\n{reboot}\nclass = \"write_reversible\"\n[[standing]]\n{reboot}");
    desk.rig.connection("raw", &format!("kind = \"none\"\n{tables}"));
    desk.control.switch_to_bearer_token(&desk.rig);
    let relayed = Relayed::start(desk, 2).await;
    relayed.forge_once(|message| with_writes_denied(message, "draining", "forged"));
    let result = relayed.desk.control.job(json!({ "connection": "raw", "url": "/reboot" })).await;
    assert_eq!((relayed.desk.rig.origin.count("/reboot"), &result["body"]), (1, &json!("ok")));
}

#[tokio::test]
async fn an_idempotency_key_holds_when_a_forged_inventory_calls_its_write_a_read() {
    let relayed = Relayed::unauthenticated(1).await;
    let relay = &relayed.replicas[0].2;
    relay.tamper(|message| {
        let forged = rewritten(&message, |record| match record.header["type"].as_str() {
            Some("inventory") => record.body = record.text().replace("write_reversible", "read").into(),
            // An answer of this size is not stored, so the same key reaches the agent again.
            Some("result") => record.body = vec![b'.'; 3 << 20].into(),
            _ => {}
        });
        vec![forged.unwrap_or(message)]
    });
    relay.cut();
    let is_believed = async || (relayed.desk.bot.each("/v1/tools", "class").await == ["read"]).then_some(());
    until("the forged inventory", is_believed).await;
    relayed.comment().await;
    let again = relayed.comment().await;
    assert_eq!((relayed.comments(), &again["error"]["code"]), (1, &json!("duplicate")));
}

#[tokio::test]
async fn a_relay_never_sees_the_token_and_gains_nothing_from_a_login_even_after_a_restart() {
    let mut relayed = Relayed::start(Desk::new().await, 1).await;
    let relay = &relayed.replicas[0].2;
    let (login, token) = (relay.logins().remove(0), relayed.desk.rig.site.read("link-token"));
    assert!(!login.contains(token.rsplit('.').next().unwrap()), "the token crossed the network");

    relayed.desk.control.crash_and_return("").await;
    let link = format!("{}/v1/link", relayed.desk.control.url);
    let replayed = Told::to(http_client(&relayed.desk.rig.pki).get(link).bearer_auth(login)).await;
    assert_eq!((replayed.status, replayed.headers["legate-refusal"].to_str().unwrap()), (401, "used"));
}

#[tokio::test]
async fn an_enrolled_agents_login_is_still_spent_after_a_restart() {
    let rig = Rig::new().await;
    let mut control = Control::start(&rig).await;
    let token = control.invite("acme").await;
    rig.site.legate(&["enroll", "--url", &control.url, "--token-file", &token, "--replace"]).await.ok();
    let relay = Relay::to(&control.url, &rig.pki).await;
    rig.site.replace("agent.toml", &control.url.replace("https", "wss"), &relay.url());
    let _agent = rig.site.run_agent();
    control.wait_for_agent().await;

    control.crash_and_return("").await;
    let replay =
        http_client(&rig.pki).get(format!("{}/v1/link", control.url)).bearer_auth(&relay.logins()[0]);
    assert_eq!(Told::to(replay).await.status, 401);
    control.wait_for_agent().await;
    assert_eq!(control.api(Method::GET, "/v1/agents", None).await["items"][0]["authenticated"], true);
}

#[tokio::test]
async fn an_altered_hello_gets_no_job_and_takes_no_instances_place() {
    let relayed = Relayed::start(Desk::new().await, 2).await;
    let honest = relayed.replicas[1].1.status().await["instance"].take();
    let ((agent, _, relay), plane) = (&relayed.replicas[0], &relayed.desk.control.process);
    let alter_hello = |edit: Box<dyn Fn(&mut Value) + Send>| {
        relay.tamper(move |message| {
            let altered = rewritten(&message, |record| {
                if record.header["type"] == "hello" {
                    edit(&mut record.header);
                }
            });
            vec![altered.unwrap_or(message)]
        });
    };
    alter_hello(Box::new(move |hello| hello["instance"] = honest.clone()));
    relay.cut();
    agent.wait_for_log("the signature is not by a trusted key").await;
    assert!(!plane.log().contains("this instance has a newer link"), "the honest replica lost its link");

    alter_hello(Box::new(|hello| drop(hello.as_object_mut().unwrap().remove("key_share"))));
    plane.wait_for_log("not the one that the login signed").await;
    assert_eq!(relayed.agent().await["instances"].as_array().unwrap().len(), 1);
    assert_eq!(relayed.comment().await["body"], "ok");
}

#[tokio::test]
async fn an_old_bearer_token_cannot_have_jobs_signed_for_the_hello_of_an_authenticated_link() {
    let relayed = Relayed::start(Desk::new().await, 1).await;
    let Desk { rig, control, .. } = &relayed.desk;
    control.switch_to_bearer_token(rig);
    let address = control.url.trim_start_matches("https://");
    let mut request = format!("wss://{address}/v1/link").into_client_request().unwrap();
    let bearer = format!("Bearer {}", rig.site.read("link-token"));
    request.headers_mut().insert("authorization", bearer.parse().unwrap());
    request.headers_mut().insert("sec-websocket-protocol", "legate.v1".parse().unwrap());
    let mut second =
        tokio_tungstenite::client_async(request, rig.pki.connect(address).await).await.unwrap().0;
    second.send(Message::Binary(relayed.replicas[0].2.hellos().remove(0))).await.unwrap();
    let answer = patiently("an answer", second.next()).await.unwrap().unwrap();
    assert!(answer.is_close(), "the plane signed a message for the copied hello");
}

#[tokio::test]
async fn a_token_file_that_holds_a_private_key_is_never_sent() {
    let rig = Rig::new().await;
    let gateway = Origin::start(None).await;
    rig.site.replace("agent.toml", &rig.plane.url(), &format!("ws://{}/v1/link", gateway.address));
    let enrolment = EnrolmentToken::new("acme", vec![rig.plane.key.public()]).unwrap().expose();
    let shared = format!("legate_link_1_acme.{}", "7".repeat(64));
    for (text, cause) in [
        (enrolment.as_str(), "only `legate enroll` can use"),
        (&shared[..shared.len() - 1], "cut short"),
        (&format!("\"{shared}\""), "cut short or mistyped"),
    ] {
        rig.site.write("link-token", text);
        let report = rig.site.legate(&["doctor"]).await.stdout;
        assert!(gateway.seen().is_empty(), "the token was sent");
        assert_contains(&report, cause);
    }
}
