//! Tests `legate enroll`, and the lifecycle of the identity that it creates (LEGATE-SEC-016).

use std::fs;
use std::os::unix::fs::PermissionsExt;

use legate_protocol::EnrolmentToken;
use legate_tests::*;
use serde_json::{Value, json};

async fn enroll(rig: &Rig, site: &Site, url: &str, token_file: &str, more: &[&str]) -> Output {
    let ca = rig.site.path("ca.pem").display().to_string();
    site.legate(&[&["enroll", "--url", url, "--token-file", token_file, "--ca-file", &ca], more].concat())
        .await
}

fn identity(site: &Site) -> Value {
    serde_json::from_slice(&fs::read(site.state_dir().join("identity.json")).unwrap()).unwrap()
}

#[tokio::test]
async fn an_empty_machine_enrols_links_is_revoked_and_enrols_again() {
    let (rig, mut site) = (Rig::new().await, Site::default());
    site.set_env("RUST_LOG", "trace");
    let control = Control::start(&rig).await;
    let token = control.invite("acme").await;
    let printed = enroll(&rig, &site, &control.url, &token, &[]).await.ok();
    assert_contains(&printed, control.command(&["key"]).await.ok().trim());
    let mode = fs::metadata(site.state_dir().join("identity.json")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    site.legate(&["doctor"]).await.ok();

    let (first, agent) = (identity(&site), site.run_agent());
    control.wait_for_agent().await;
    assert_eq!(control.job(json!({ "url": rig.origin.url() })).await["error"]["code"], "not_approved");
    let old_key = control.command(&["key"]).await.ok();
    site.replace("agent.toml", old_key.trim(), control.command(&["keys", "add"]).await.ok().trim());
    let rotated = site.read("agent.toml");
    enroll(&rig, &site, &format!("{}/v1/enroll", control.url), &token, &[]).await.ok();
    assert_eq!(
        (identity(&site), site.read("agent.toml")),
        (first.clone(), rotated),
        "again, it changes nothing"
    );
    let elsewhere = enroll(&rig, &Site::default(), &control.url, &token, &[]).await;
    assert!(elsewhere.status == 1 && elsewhere.stderr.contains("used already"), "{elsewhere:?}");

    control.command(&["agents", "revoke", "acme"]).await.ok();
    let line = agent.wait_for_log("HAS REVOKED THIS AGENT").await;
    assert!(line.contains("ERROR") && line.contains("dialling again in 30"), "{line}");
    assert_eq!(site.status().await["link"]["revoked"], true);
    assert_contains(&site.legate(&["doctor"]).await.stdout, "HAS REVOKED THIS AGENT");
    let seed = first["seed"].as_str().unwrap();
    assert!(![agent.log(), site.audit_text(), printed, control.process.log()].concat().contains(seed));
    drop(agent);

    let token = control.invite("acme").await;
    assert_contains(&enroll(&rig, &site, &control.url, &token, &[]).await.stderr, "add --replace");
    enroll(&rig, &site, &control.url, &token, &["--replace"]).await.ok();
    assert_ne!(identity(&site)["seed"], seed);
    assert_eq!(site.audit_events("enrolment").len(), 2);
    let _agent = site.run_agent();
    control.wait_for_agent().await;
}

#[tokio::test]
async fn enrolling_keeps_the_rest_of_agent_toml_and_no_reference_reaches_the_identity() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    rig.site.append("agent.toml", "# ours\n[stores.state]\ntype = \"file\"\ndirectory = \"../state\"");
    rig.bearer("identity", "state:identity.json#seed");
    let (before, token) = (rig.site.read("agent.toml"), control.invite("acme").await);
    let arguments = ["enroll", "--url", &control.holder().url, "--token-file", "-", "--replace"];
    assert_contains(
        &rig.site.legate(&[&arguments[..4], &[&token]].concat()).await.stderr,
        "logs in with a `token_file`",
    );

    let utf16: Vec<u8> = format!("\u{feff}{}\r\n", fs::read_to_string(token).unwrap())
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    rig.site.legate_with_input(&arguments, utf16).await.ok();
    assert_eq!(rig.site.read("agent.toml"), before.replace("token_file = \"link-token\"\n", ""));

    let _agent = rig.site.run_agent();
    control.wait_for_agent().await;
    assert_eq!(control.job(json!({ "connection": "api", "url": "/" })).await["body"], "ok");
    let error = &control.job(json!({ "connection": "identity", "url": "/" })).await["error"];
    assert_eq!([&error["code"], &error["reason"]], ["secret_unavailable", "denied"]);
    assert_contains(&rig.site.legate(&["call", "identity", "/"]).await.stderr, "logs in with this file");
    assert_eq!(rig.origin.requests().len(), 1);
}

#[tokio::test]
async fn the_server_of_an_enrolment_learns_no_secret_and_chooses_no_key() {
    let (rig, site) = (Rig::new().await, Site::default());
    let token = EnrolmentToken::new("acme", vec![rig.plane.key.public()]).unwrap();
    rig.site.write("token", token.expose());
    let (url, file) =
        (format!("{}/gateway/link", rig.origin.url()), rig.site.path("token").display().to_string());
    let registered = || {
        let jwt = rig.origin.last().headers("authorization")[0].replace("Bearer ", "");
        legate_protocol::LoginProof::open(&jwt).unwrap().purpose
    };

    rig.origin.on("/gateway/enroll", |_| Reply::hang_up());
    assert_contains(&enroll(&rig, &site, &url, &file, &[]).await.stderr, "safe to run this again");
    let first = registered();
    rig.origin.on("/gateway/enroll", |_| {
        Reply::ok(r#"{"keys":["ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="]}"#)
    });
    assert_eq!(enroll(&rig, &site, &url, &file, &[]).await.status, 1);
    assert!(!site.path("agent.toml").exists());

    rig.origin.on("/gateway/enroll", |_| Reply::raw("HTTP/1.1 204 No Content\r\n\r\n"));
    enroll(&rig, &site, &url, &file, &[]).await.ok();
    assert_eq!(registered(), first, "the plane may have the first key");
    assert_contains(&site.read("agent.toml"), &format!("keys = [\"{}\"]", rig.plane.key.public()));
    assert!(
        rig.origin
            .requests()
            .iter()
            .all(|seen| seen.body.is_empty() && !seen.head.contains(&token.expose()[16..48]))
    );
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_sent_and_is_not_shown() {
    let (rig, site) = (Rig::new().await, Site::default());
    let token = EnrolmentToken::new("acme", vec![rig.plane.key.public()]).unwrap().expose();
    let origin = rig.origin.url();
    for (url, content, more, cause) in [
        (origin.as_str(), &token[..70], &[][..], "cut short"),
        (&origin, "acme.canary", &[], "not an enrolment token"),
        ("http://control.example.test", &token, &[], "in the clear"),
        ("https://user:canary@control.example.test", &token, &[], "take the user name"),
        (&origin, &token, &["--proxy", "http://user:canary@127.0.0.1:9"], "--proxy-password-file"),
        (&origin, &token, &["--proxy", "http://CORP\\legate@127.0.0.1:9"], "--proxy: write the proxy as"),
    ] {
        rig.site.write("token", content);
        let refused = enroll(&rig, &site, url, rig.site.path("token").to_str().unwrap(), more).await;
        assert!(refused.status == 2 && refused.stderr.contains(cause), "{refused:?}");
        assert!(
            !refused.stderr.contains("canary") && !refused.stderr.contains(&token[16..48]),
            "{refused:?}"
        );
    }
    assert!(!enroll(&rig, &site, &origin, &token, &[]).await.stderr.contains(&token[16..48]));
    rig.assert_untouched();
}

#[tokio::test]
async fn an_empty_machine_enrols_and_links_through_a_proxy_that_wants_a_password() {
    let (rig, site, proxy) = (Rig::new().await, Site::default(), FakeProxy::start(None).await);
    let control = Control::start(&rig).await;
    rig.site.write("proxy-password", "pw\r\n");
    proxy.require("Basic bGVnYXRlOnB3");
    let (url, file) = (format!("http://legate@{}", proxy.address), rig.site.path("proxy-password"));
    let through = ["--proxy", &url, "--proxy-password-file", file.to_str().unwrap()];
    enroll(&rig, &site, &control.url, &control.invite("acme").await, &through).await.ok();
    let _agent = site.run_agent();
    control.wait_for_agent().await;
    let logins =
        Vec::from_iter(proxy.requests().iter().map(|seen| seen.headers("proxy-authorization").concat()));
    assert_eq!(logins, ["", "Basic bGVnYXRlOnB3"].repeat(2));
}

#[tokio::test]
async fn the_control_planes_ca_cannot_vouch_for_a_target_or_a_store() {
    // One CA has issued the certificates of the control plane, the target and the store.
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    rig.site.replace("agent.toml", "ca_files = [\"ca.pem\"]", "");
    let store = Origin::start(Some(rig.pki.for_loopback().server())).await;
    rig.site.replace("agent.toml", &rig.store.url(), &store.url());
    rig.connection("open", "kind = 'none'");
    let advice = "add that CA to `ca_files` under [control_plane]";
    assert_contains(&rig.site.legate(&["doctor"]).await.stdout, advice);

    let (token, url) = (control.invite("acme").await, &control.holder().url);
    let without_ca = ["enroll", "--url", url, "--token-file", &token, "--replace"];
    assert_contains(&rig.site.legate(&without_ca).await.stderr, "pass that file as --ca-file");
    let missing = enroll(&rig, &rig.site, url, &token, &["--ca-file", "gone.pem"]).await.stderr;
    assert!(missing.contains("gone.pem: no such file") && !missing.contains("agent.toml"), "{missing}");
    enroll(&rig, &rig.site, url, &token, &["--replace"]).await.ok();
    let agent = rig.site.run_agent();
    control.wait_for_agent().await;
    let job = async |connection| control.job(json!({ "connection": connection, "url": "/" })).await;
    assert_eq!(job("open").await["error"]["code"], "tls_failed");
    assert_eq!(job("api").await["error"]["code"], "secret_unavailable");
    agent.wait_for_log("add that CA to `ca_files` under the connection's [tls]").await;
    agent.wait_for_log("add that CA to `ca_files` in the store's table").await;
    assert!(!rig.site.legate(&["check"]).await.stderr.contains("also under [network]"));
    assert!(rig.origin.requests().is_empty() && store.requests().is_empty());
    drop(agent);

    let ca = rig.site.path("ca.pem").display().to_string();
    let enrolled = enroll(&rig, &rig.site, url, &token, &["--network-ca-file", &ca]).await;
    for output in [enrolled, rig.site.legate(&["check"]).await] {
        assert_contains(&output.stderr, "a CA under [control_plane] is also under [network]");
    }
    assert_eq!(rig.site.legate(&["call", "open", "/"]).await.ok(), "ok");
    rig.site.legate(&["call", "api", "/"]).await;
    assert!(!store.requests().is_empty(), "the store is trusted too");
}

#[tokio::test]
async fn enrolling_with_another_control_plane_drops_the_old_ones_ca() {
    let (old, new, site) = (Rig::new().await, Rig::new().await, Site::default());
    for rig in [&old, &new] {
        let control = Control::start(rig).await;
        enroll(rig, &site, &control.url, &control.invite("acme").await, &["--replace"]).await.ok();
    }
    let is_trusted = |rig: &Rig| site.read("agent.toml").contains(rig.site.path("ca.pem").to_str().unwrap());
    assert_eq!([is_trusted(&old), is_trusted(&new)], [false, true]);
}

#[tokio::test]
async fn an_https_proxy_with_a_private_ca_needs_the_network_ca_file() {
    let (rig, site, company) = (Rig::new().await, Site::default(), Pki::new("Company CA"));
    let (control, proxy) =
        (Control::start(&rig).await, FakeProxy::start(Some(company.for_loopback().server())).await);
    rig.site.write("company.pem", company.pem());
    let (url, ca) =
        (format!("https://{}", proxy.address), rig.site.path("company.pem").display().to_string());
    let token = control.invite("acme").await;

    let refused = enroll(&rig, &site, &control.url, &token, &["--proxy", &url, "--ca-file", &ca]).await;
    assert_contains(&refused.stderr, "add that CA to `ca_files` under [network]");
    enroll(&rig, &site, &control.url, &token, &["--proxy", &url, "--network-ca-file", &ca]).await.ok();
    let _agent = site.run_agent();
    control.wait_for_agent().await;
}
