//! Webhooks from internal systems reach the platform only if they are verified, and only once (LEGATE-SEC-031).

use aws_lc_rs::hmac;
use legate_protocol::webhook;
use legate_tests::lab::free_port;
use legate_tests::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::service::ServiceRig;

pub(crate) const HOOK_SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

/// Opens the listener with the keys in `more`, and returns its port.
pub(crate) fn listen(rig: &Rig, more: &str) -> u16 {
    let port = free_port();
    rig.site.append("agent.toml", &format!("[hooks]\nlisten = \"127.0.0.1:{port}\"\n{more}"));
    rig.site.write("secrets/hook", format!("{HOOK_SECRET}\n"));
    port
}

pub(crate) fn add_hook(rig: &Rig, name: &str, scheme: &str, more: &str) {
    let text = format!("networks = [\"127.0.0.1\"]\nscheme = \"{scheme}\"\nsecret = \"file:hook\"\n{more}");
    rig.site.write(&format!("hooks/{name}.toml"), text);
}

struct Sender {
    client: reqwest::Client,
    url: String,
}

impl Sender {
    fn new(rig: &Rig, port: u16) -> Self {
        Self { client: http_client(&rig.pki), url: format!("http://127.0.0.1:{port}") }
    }

    async fn send(&self, hook: &str, headers: &[(&str, &str)], body: &str) -> u16 {
        let request =
            self.client.post(format!("{}/hooks/{hook}", self.url)).header("content-type", "application/json");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        request.body(body.to_owned()).send().await.unwrap().status().as_u16()
    }

    async fn push(&self, hook: &str, body: &str) -> u16 {
        self.send(hook, &[("x-hub-signature-256", &signature(body)), ("x-github-event", "push")], body).await
    }
}

fn signature(body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, HOOK_SECRET.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
}

pub(crate) async fn events_of(caller: &Caller) -> Vec<Value> {
    caller.list_field("/v1/events?types=hook.received", "data").await
}

/// Starts the real control plane, with a webhook that gives the events of each of `hooks` to the consumer `bot`.
async fn service_with(hooks: &[(&str, &str, &str)]) -> (ServiceRig, Sender) {
    let mut service = ServiceRig::new().await;
    service.agent.terminate();
    service.agent.exit_status().await;
    let sender = Sender::new(&service.rig, listen(&service.rig, ""));
    hooks.iter().for_each(|(name, scheme, more)| add_hook(&service.rig, name, scheme, more));
    service.agent = service.rig.site.run_agent();
    service.agent.wait_for_log("link is up").await;
    for (name, ..) in hooks {
        service
            .owner
            .post("/v1/webhooks", json!({ "name": name, "agent": "acme", "consumers": ["bot", "other"] }))
            .await
            .ok();
    }
    (service, sender)
}

#[tokio::test]
async fn each_scheme_takes_its_sender_once_and_refuses_a_forger() {
    let schemes = ["github", "gitlab", "bearer", "standard_webhooks"];
    let names = schemes.map(|scheme| scheme.replace('_', "-"));
    let (service, sender) = service_with(&Vec::from_iter(
        names.iter().zip(schemes).map(|(name, scheme)| (name.as_str(), scheme, "")),
    ))
    .await;
    let (body, now) = (r#"{"ref":"main"}"#, jiff::Timestamp::now().as_second().to_string());
    let proofs = [
        ("x-hub-signature-256", signature(body)),
        ("x-gitlab-token", HOOK_SECRET.into()),
        ("authorization", format!("Bearer {HOOK_SECRET}")),
        (
            "webhook-signature",
            webhook::sign(&webhook::key_of(HOOK_SECRET).unwrap(), "m1", &now, body.as_bytes()),
        ),
    ];
    let others = [("webhook-id", "m1"), ("webhook-timestamp", &now), ("idempotency-key", "m1")];
    for (name, (header, proof)) in names.iter().zip(&proofs) {
        let mut statuses = vec![sender.send(name, &others, body).await];
        for proof in ["", &proof[..proof.len() - 2], proof, proof] {
            statuses.push(sender.send(name, &[&others[..], &[(*header, proof)]].concat(), body).await);
        }
        assert_eq!(statuses, [401, 401, 401, 200, 200], "{name}");
    }
    assert_eq!(sender.send("github", &[(proofs[0].0, &proofs[0].1)], r#"{"ref":"evil"}"#).await, 401);
    let events = events_of(&service.bot).await;
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| json!([event["hook"], event["body"]]))),
        names.map(|name| json!([name, body]))
    );
    assert!(
        !service.control.has_stored_or_logged("\"ref\"") && !service.rig.site.audit_text().contains("main")
    );
}

#[tokio::test]
async fn only_the_named_consumers_get_the_body_and_only_after_the_filters() {
    let keys =
        "consumers = [\"bot\"]\nevents = [\"push\"]\n[[filter]]\ndrop = [\"$..born\"]\nmask = [\"email\"]";
    let (service, sender) = service_with(&[("git", "gitea", keys)]).await;
    let body = json!({ "born": "1984", "by": "ann@example.com", "secret": HOOK_SECRET }).to_string();
    assert_eq!(sender.push("git", &body).await, 200);
    assert_eq!(sender.push("git", "born=1984").await, 415);
    assert_eq!(
        sender
            .send("git", &[("x-hub-signature-256", &signature("{}")), ("x-gitea-event", "issues")], "{}")
            .await,
        200
    );

    let [event] = &events_of(&service.bot).await[..] else { panic!("one event") };
    let body: Value = event["body"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        [&event["kind"], &body["born"], &body["secret"]],
        [&json!("push"), &Value::Null, &json!("[REDACTED]")]
    );
    assert_contains(body["by"].as_str().unwrap(), "[EMAIL:");
    assert_eq!(events_of(&service.control.caller("other", "use", &[]).await).await.len(), 0);
    let seen = events_of(&service.control.caller("auditor", "read", &[]).await).await;
    assert_eq!([&seen[0]["hook"], &seen[0]["body"]], [&json!("git"), &Value::Null]);
    let outcomes = service
        .rig
        .site
        .audit_events("hook")
        .into_iter()
        .map(|line| json!([line["outcome"], line["reason"]]));
    assert_eq!(
        Value::from_iter(outcomes),
        json!([["relayed", null], ["refused", "filter"], ["dropped", null]])
    );
}

#[tokio::test]
async fn a_hook_is_untrusted_input_and_its_body_expires() {
    let (service, sender) = service_with(&[("git", "gitea", "")]).await;
    service.grant(&["ticket"]).await.ok();
    assert_contains(
        &service.grant(&["comment"]).await.body.to_string(),
        "untrusted input from the webhook git",
    );
    let large = |number| json!({ "n": number, "text": "word ".repeat(150_000) }).to_string();
    for number in 0..3 {
        assert_eq!(sender.push("git", &large(number)).await, 200);
    }
    let first = service.bot.get("/v1/events").await.ok();
    let second = service.bot.get(&format!("/v1/events?after={}", first["next"].as_str().unwrap())).await.ok();
    let bodies = [first, second].into_iter().flat_map(|page| page["items"].as_array().unwrap().clone());
    assert!(bodies.map(|event| event["data"]["body"].clone()).eq((0..3).map(|number| json!(large(number)))));

    service.control.sql("UPDATE answers SET expires_at = 0").await;
    let is_gone =
        async || events_of(&service.bot).await.iter().all(|event| event["body"].is_null()).then_some(());
    until("the bodies to be deleted", is_gone).await;
}

#[tokio::test]
async fn the_sender_hears_success_only_when_the_control_plane_has_the_event() {
    let rig = Rig::new().await;
    let sender = Sender::new(&rig, listen(&rig, ""));
    add_hook(&rig, "git", "gitea", "");
    let (agent, mut link) = rig.start().await;
    let mut ids = Vec::new();
    for (status, expected) in
        [("busy", 503), ("unwanted", 503), ("unheard_of", 503), ("stored", 200), ("duplicate", 200)]
    {
        let respond = async {
            let event = link.expect("event").await;
            assert_eq!(rig.site.audit_events("hook").last().unwrap()["id"], event.header["message_id"]);
            link.control(json!({ "type": "receipt", "id": event.id(), "status": status })).await;
            ids.push(event.header["message_id"].clone());
        };
        assert_eq!(tokio::join!(sender.push("git", "{}"), respond).0, expected, "{status}");
    }
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(sender.push("git", "[]").await, 503);
    agent.wait_for_log("sent no receipt in time").await;

    let sent = || rig.site.audit_events("hook").iter().filter(|line| line["outcome"] == "relayed").count();
    rig.site.legate(&["pause", "--all"]).await.ok();
    assert_eq!((sender.push("git", "[1]").await, sent()), (503, 6));
}

#[tokio::test]
async fn a_message_has_the_same_id_on_each_agent_with_the_same_secret() {
    let mut ids = Vec::new();
    for secret in [HOOK_SECRET, HOOK_SECRET, "another-secret-0123456789abcdef"] {
        let rig = Rig::new().await;
        let sender = Sender::new(&rig, listen(&rig, ""));
        rig.site.write("secrets/hook", secret);
        add_hook(&rig, "git", "gitlab", "");
        let (_agent, mut link) = rig.start().await;
        let respond = async {
            let event = link.expect("event").await;
            link.control(json!({ "type": "receipt", "id": event.id(), "status": "stored" })).await;
            ids.push(event.header["message_id"].clone());
        };
        let headers = [("x-gitlab-token", secret)];
        assert_eq!(tokio::join!(sender.send("git", &headers, "{}"), respond).0, 200);
    }
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0], ids[2]);
}

#[tokio::test]
async fn a_sender_without_the_secret_takes_no_memory_from_jobs() {
    let rig = Rig::new().await;
    let port = listen(&rig, "");
    add_hook(&rig, "git", "gitea", "");
    rig.api("", "");
    let (_agent, mut link) = rig.start().await;
    let head =
        "POST /hooks/git HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 1048576\r\n\r\n";
    let mut sockets = Vec::new();
    for _ in 0..60 {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        sockets.push(socket);
    }
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
}

#[tokio::test]
async fn a_hooks_secret_is_strong_and_is_never_a_value() {
    let rig = Rig::new().await;
    listen(&rig, "");
    add_hook(&rig, "git", "gitea", "");
    rig.site.write("secrets/hook", "only-12-long");
    assert_contains(&rig.site.legate(&["doctor"]).await.stdout, "is not at least 16 characters long");
    rig.api("", "[values]\ntenant = { from = 'file:hook' }\n[headers]\nx-tenant = '{{tenant}}'");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "reads the secret of the hook `git`");
}

#[tokio::test]
async fn a_hook_keeps_to_its_networks_its_size_and_its_rate_and_ends_with_its_file() {
    let (service, sender) =
        service_with(&[("git", "gitea", "max_bytes = 8\nlimit = \"2/1h\""), ("far", "gitea", "")]).await;
    let site = &service.rig.site;
    site.replace("hooks/far.toml", "127.0.0.1", "127.0.0.2");
    site.legate(&["reload"]).await.ok();
    for _ in 0..3 {
        assert_eq!(sender.send("git", &[], "{}").await, 401);
    }
    let mut statuses = Vec::new();
    for (hook, body) in
        [("far", "{}"), ("none", "{}"), ("git", "[1,2,3,4]"), ("git", "[1]"), ("git", "[2]"), ("git", "[3]")]
    {
        statuses.push(sender.push(hook, body).await);
    }
    assert_eq!(statuses, [404, 404, 413, 200, 200, 429]);

    site.append("hooks/git.toml", "typo = 1");
    agent_sees_no_hook(&service, &sender).await;
    assert_eq!(
        site.audit_events("policy").pop().unwrap()["changes"],
        json!({ "hooks": { "removed": ["git"] } })
    );
}

async fn agent_sees_no_hook(service: &ServiceRig, sender: &Sender) {
    service.rig.site.legate(&["reload"]).await;
    assert!(sender.client.post(format!("{}/hooks/git", sender.url)).send().await.is_err());
    service.agent.wait_for_log("has that address").await;
}

#[tokio::test]
async fn the_listener_speaks_tls_and_is_plain_on_a_network_only_if_told_so() {
    let rig = Rig::new().await;
    add_hook(&rig, "git", "gitea", "");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "a hook needs a listener");
    let identity = rig.pki.for_loopback();
    rig.site.write("hooks.crt", identity.certificate);
    rig.site.write("hooks.key", identity.key);
    let keys = "cert_file = \"hooks.crt\"\nkey_file = \"hooks.key\"";
    let port = listen(&rig, keys);
    let (_agent, _link) = rig.start().await;
    let sender = Sender { url: format!("https://127.0.0.1:{port}"), ..Sender::new(&rig, port) };
    assert_eq!(sender.send("git", &[], "{}").await, 401);

    rig.site.replace("agent.toml", &format!("127.0.0.1:{port}\"\n{keys}"), "10.0.0.1:9466\"");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "`plain_http = true`");
}

#[tokio::test]
async fn the_policy_diff_counts_a_new_or_looser_hook() {
    let site = Site::default();
    let hook = "networks = ['10.0.0.1']\nscheme = 'gitea'\nsecret = 'file:a'\n";
    let folders = [
        ("none", None),
        ("masked", Some(format!("{hook}[[filter]]\nmask = 'email'"))),
        ("plain", Some(hook.into())),
    ];
    for (folder, text) in folders {
        site.write(&format!("{folder}/allowlist.toml"), "");
        text.iter().for_each(|text| site.write(&format!("{folder}/hooks/git.toml"), text));
    }
    for (old, new, status, text) in [
        ("none", "plain", 1, "get events: every kind from 10.0.0.1"),
        ("masked", "plain", 1, "email values"),
        ("plain", "masked", 0, "only narrows"),
    ] {
        let diff = Output::of(site.command(&["policy", "diff", old, new]).current_dir(site.path(""))).await;
        assert!(diff.status == status && diff.stdout.contains(text), "{diff:?}");
    }
}

#[tokio::test]
async fn the_control_plane_takes_no_event_on_a_link_without_macs() {
    let (mut service, sender) = service_with(&[("git", "gitea", "")]).await;
    service.agent.terminate();
    service.agent.exit_status().await;
    service.control.switch_to_bearer_token(&service.rig).await;
    service.agent = service.rig.site.run_agent();
    assert_contains(&service.agent.wait_for_log("link is up").await, "authenticated=false");
    assert_eq!(sender.push("git", "{}").await, 503);
}
