//! `legate doctor`.

use legate_tests::*;
use serde_json::{Value, json};

/// Runs `legate doctor` against a control plane whose clock is `skew_ms` ahead.
async fn doctor(rig: &Rig, skew_ms: i64, arguments: &[&str]) -> Output {
    let plane = async {
        loop {
            // The first socket only tests that the control plane is reachable.
            drop(rig.plane.listener.accept().await);
            let mut link = rig.plane.accept_hello().await;
            assert_eq!(link.hello["draining"], true);
            link.control(json!({ "type": "welcome", "agent": "acme", "time": jiff::Timestamp::now().as_millisecond() + skew_ms })).await;
            link.try_next().await;
        }
    };
    tokio::select! {
        output = rig.site.legate(arguments) => output,
        never = plane => never,
    }
}

async fn healthy_rig() -> Rig {
    let rig = Rig::new().await;
    rig.site.write("secrets/short", "1234");
    rig.store.on("/v1/auth/token/lookup-self", |_| Reply::ok(json!({ "data": { "ttl": 0 } }).to_string()));
    rig
}

async fn first_failure(rig: &Rig, skew_ms: i64) -> String {
    let output = doctor(rig, skew_ms, &["doctor", "--json"]).await;
    let failure = &output.json()["first_failure"];
    format!(
        "{} {}: {}",
        output.status,
        failure["step"].as_str().unwrap(),
        failure["detail"].as_str().unwrap()
    )
}

#[tokio::test]
async fn doctor_tries_every_step_in_order_and_sends_the_target_no_request() {
    let rig = healthy_rig().await;
    rig.connection(
        "pin",
        "kind = \"api_key\"\npaths = \"/a/*/c\"\nmethods = \"PUT\"\n[secrets]\napi_key = \"file:short\"",
    );
    rig.site.append("allowlist.toml", "paths = \"/*/b/**\"");
    let report = doctor(&rig, 0, &["doctor", "--json"]).await.json();
    let line =
        |check: &Value| format!("{} {}", check["step"].as_str().unwrap(), check["status"].as_str().unwrap());
    let steps: Vec<_> = report["checks"].as_array().unwrap().iter().map(line).collect();
    let expected = "config ok, dns ok, dns ok, proxy ok, proxy ok, tls ok, tls ok, link ok, clock ok, store ok, store ok, \
                    secret warn, secret ok, route ok, route ok";
    assert_eq!((steps.join(", ").as_str(), &report["ok"]), (expected, &json!(true)));

    let proxy = FakeProxy::start(None).await;
    rig.network(&format!(
        "proxy = \"{}\"\nno_proxy = \"{}\"",
        proxy.address,
        rig.plane.listener.local_addr().unwrap()
    ));
    let text = doctor(&rig, 0, &["doctor"]).await.ok();
    for words in [
        "control plane: reached directly",
        &format!("reached through the proxy http://{}", proxy.address),
        "by rule `loopback`",
        "Every step works.",
    ] {
        assert_contains(&text, words);
    }
    crate::canary::assert_free_of(SECRET, &[("the report", &format!("{report}{text}"))]);
    assert!(rig.origin.sockets() > 0 && rig.origin.requests().is_empty());
}

#[tokio::test]
async fn doctor_names_the_first_step_that_fails() {
    let rig = healthy_rig().await;
    rig.site.replace("allowlist.toml", "1-65535", "1");
    assert_contains(
        &first_failure(&rig, 0).await,
        "1 route: the allowlist admits no request of this connection",
    );

    rig.store.on("/v1/kv/", |_| Reply::new(404, &[], ""));
    assert_contains(&first_failure(&rig, 0).await, "1 secret: Vault has no secret there");

    rig.store.on("/v1/auth/token/lookup-self", |_| Reply::new(403, &[], ""));
    assert_contains(&first_failure(&rig, 0).await, "1 store: looking the token up: Vault refused");
    assert_contains(&first_failure(&rig, 3_600_000).await, "1 clock: ");

    let stranger = Origin::start(Some(Pki::new("Inspector").for_loopback().server())).await;
    let refusing = Origin::start(None).await;
    refusing.on("", |_| Reply::new(401, &[], ""));
    rig.site.replace("agent.toml", &rig.plane.url(), &format!("ws://{}", refusing.address));
    assert_contains(&first_failure(&rig, 0).await, "1 link: the control plane answered HTTP 401");

    rig.site.replace("agent.toml", &rig.store.url(), &stranger.url());
    assert_contains(
        &first_failure(&rig, 0).await,
        "1 tls: TLS with 127.0.0.1 failed: its certificate comes from \"CN=Inspector\"",
    );

    rig.network(&format!("proxy = \"{}\"", refusing.address));
    assert_contains(&first_failure(&rig, 0).await, "1 proxy: going through the proxy");

    rig.site.append("agent.toml", "nonsense = 1");
    assert_contains(&first_failure(&rig, 0).await, "2 config: ");
}
