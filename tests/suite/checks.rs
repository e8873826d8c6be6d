//! Tests checks, which return verdicts and timings but never a body (LEGATE-SEC-022).

use jiff::ToSpan;
use legate_tests::*;
use serde_json::{Value, json};

use crate::devices::{device, entry, replace_certificate, rig_for_devices};

async fn failed(link: &mut PlaneLink, job: Job) -> Value {
    let result = link.call(job).await.json();
    assert_eq!(result["verdict"], if result["failed"] == json!([]) { "pass" } else { "fail" });
    result["failed"].clone()
}

#[tokio::test]
async fn an_http_check_names_each_expectation_that_fails_and_returns_no_body() {
    let rig = Rig::new().await;
    rig.origin.on("/state", |_| Reply::ok(r#"{"db":{"state":"body-canary","load":2.0,"owner":null}}"#));
    rig.origin.on("/moved", |_| Reply::new(302, &[("Location", "/state")], ""));
    rig.origin.on("/large", |_| Reply::ok(vec![b'a'; 2 << 20]));
    rig.origin.on("/cut", |_| Reply::hang_up());
    let (agent, mut link) = rig.start().await;
    for (keys, expected) in [
        (
            json!({ "url": "/state", "contains": "db", "json_pointer": "/db/load", "json_equals": 2, "max_ms": 60_000 }),
            json!([]),
        ),
        (json!({ "url": "/state", "json_pointer": "/db/owner", "json_equals": null }), json!([])),
        (json!({ "url": "/state", "json_pointer": "/db/state", "json_equals": null }), json!(["json"])),
        (
            json!({ "url": "/state", "status": [204], "contains": "up", "json_pointer": "/x", "max_ms": 0 }),
            json!(["status", "contains", "json", "time"]),
        ),
        (json!({ "url": "/moved" }), json!(["status"])),
        (json!({ "url": "/moved", "status": [302] }), json!([])),
        (json!({ "url": "/large" }), json!([])),
        (json!({ "url": "/large", "contains": "a" }), json!(["size"])),
        (json!({ "url": "/cut" }), json!(["response"])),
        // `contains` sees the redacted body. Otherwise the platform could guess an echoed secret one
        // character at a time.
        (json!({ "url": "/echo", "contains": "Bearer can" }), json!(["contains"])),
        (json!({ "url": "/echo", "contains": "Bearer [REDACTED]" }), json!([])),
    ] {
        let mut job = check(keys.clone());
        job.header["check"]["type"] = "http".into();
        assert_eq!(failed(&mut link, job).await, expected, "{keys}");
    }
    assert_eq!(
        failed(&mut link, check(json!({ "type": "http", "url": "/hold" })).with("timeout_ms", 1500)).await,
        json!(["timeout"])
    );
    let times = link.call(check(json!({ "type": "http" }))).await.json()["ms"].take();
    assert!(
        ["dns", "connect", "tls", "response", "total"].iter().all(|phase| times[phase].is_number()),
        "{times}"
    );
    assert_eq!(rig.origin.sockets(), rig.origin.requests().len(), "each on a socket of its own");
    assert_eq!(rig.site.audit_events("job")[2]["verdict"], "fail");
    rig.assert_secrets_not_leaked(&agent, &link, &["body-canary", SECRET_CORE]);
}

#[tokio::test]
async fn tcp_and_tls_checks_send_no_request_and_read_no_secret() {
    let rig = Rig::new().await;
    let (today, closed) =
        (jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date(), Origin::start(None).await.address);
    rig.origin.set_tls(rig.pki.expiring_on(today + 21.days()).server());
    rig.site.replace("connections/api.toml", "origins = [", &format!("origins = [\"tcp://{closed}\", "));
    let (_agent, mut link) = rig.start().await;
    let at = |kind: &str, url: &str| check(json!({ "type": kind, "url": url }));
    let tls = |days: u32| check(json!({ "type": "tls", "url": rig.origin.url(), "min_days": days }));

    assert_eq!(failed(&mut link, at("tcp", &rig.origin.url())).await, json!([]));
    assert_eq!(failed(&mut link, at("tcp", &format!("tcp://{closed}"))).await, json!(["connect"]));
    let days = link.call(tls(14)).await.json()["days_left"].as_u64().unwrap();
    assert!((19..=20).contains(&days), "19 only if midnight has passed: {days}");
    assert_eq!(
        (failed(&mut link, tls(14)).await, failed(&mut link, tls(30)).await),
        (json!([]), json!(["days_left"]))
    );
    for untrusted in [rig.pki.expiring_on(today - 1.day()), Pki::new("Other").for_loopback()] {
        rig.origin.set_tls(untrusted.server());
        assert_eq!(failed(&mut link, tls(0)).await, json!(["tls"]));
    }
    assert_eq!((rig.origin.requests().len(), rig.store.sockets()), (0, 0));
    let line = &rig.site.audit_events("job")[0];
    assert_eq!(
        [&line["method"], &line["path"], &line["rule"]],
        [&Value::Null, &Value::Null, &json!("loopback")]
    );
}

#[tokio::test]
async fn a_check_meets_every_gate() {
    let rig = Rig::new().await;
    rig.api("paths = [\"/a\"]\nconsumers = [\"oncall\"]", "");
    rig.site.replace("connections/api.toml", "origins = [", "origins = [\"tcp://127.0.0.1:1\", ");
    rig.site.append("allowlist.toml", "methods = [\"GET\"]");
    let (_agent, mut link) = rig.start().await;
    let own = rig.origin.url();
    for (job, expected) in [
        (check(json!({ "type": "http", "url": format!("{own}/b") })), "outside_connection/path no"),
        (check(json!({ "type": "tcp", "url": "tcp://127.0.0.1:2" })), "outside_connection/origin no"),
        (check(json!({ "type": "tcp", "url": own })).with("consumer", "other"), "not_approved/consumer no"),
        // A rule that lists methods does not allow a TCP check, which has no method.
        (check(json!({ "type": "tcp", "url": own })), "network_blocked no"),
        (check(json!({ "type": "tcp", "url": own, "contains": "a" })), "invalid_request/check no"),
        (check(json!({ "type": "http", "url": own, "method": "DELETE" })), "unsupported no"),
        (check(json!({ "type": "http", "url": "tcp://127.0.0.1:1/a" })), "outside_connection/protocol no"),
        (get("tcp://127.0.0.1:1/a"), "outside_connection/protocol no"),
    ] {
        assert_eq!(link.call(job.clone()).await.outcome(), expected, "{}", job.header);
    }
    rig.assert_untouched();

    let page = AdminPage::signed_in(&rig.site).await;
    let offered = page.get(&page.get("allowlist").await.link("Draft a rule")).await;
    page.submit(&offered, "rule", &[("action", "save")]).await.assert_shows("Saved");
    assert_eq!(failed(&mut link, check(json!({ "type": "tcp", "url": own }))).await, json!([]));
}

#[tokio::test]
async fn named_checks_are_actions_and_then_nothing_else_is_taken() {
    let (rig, (bmc, identity)) = (rig_for_devices().await, device().await);
    rig.site.write("allowlist.toml", entry("bmc-1", &bmc, &identity.pin()));
    rig.site.append("connections/api.toml", "[checks.up]\ntype = \"http\"\nurl = \"/a\"\ncontains = \"ok\"\n[checks.certificate]\ntype = \"tls\"\nmin_days = 1");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(failed(&mut link, action("up", json!({}))).await, json!([]));
    assert_eq!(failed(&mut link, action("certificate", json!({}))).await, json!(["days_left"]));
    assert_eq!(link.call(action("up", json!({ "url": "/b" }))).await.outcome(), "invalid_request/input no");
    for job in [get("/a"), check(json!({ "type": "http", "url": "/a", "contains": "o" }))] {
        assert_eq!(link.call(job).await.outcome(), "outside_connection/raw_http no");
    }
    replace_certificate(&bmc, &Identity::of_device());
    assert_eq!(failed(&mut link, action("certificate", json!({}))).await, json!(["tls"]));
    let listed = &link.inventory_where(|_| true).await["connections"][0]["actions"][1];
    assert_eq!(
        [&listed["name"], &listed["class"], &listed["is_check"]],
        [&json!("up"), &json!("read"), &json!(true)]
    );
}
