//! Sessions with a target, and Digest challenges (LEGATE-SEC-020).

use std::sync::Arc;

use legate_tests::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

const PASSWORD: &str = r#"pass"word\canary"#;
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

/// Creates a rig whose target is a mock Redfish controller. Also returns the tokens of its open sessions.
pub(crate) async fn controller() -> (Rig, Arc<Mutex<Vec<String>>>) {
    let (rig, open) = (Rig::new().await, Arc::new(Mutex::new(Vec::new())));
    rig.write_manual_example("bmc", &rig.origin.url(), &json!({ "password": PASSWORD }));
    let sessions = open.clone();
    rig.origin.on("/redfish", move |seen| {
        let (mut open, token) = (sessions.lock(), seen.headers("x-auth-token").concat());
        match seen.method() {
            "POST"
                if serde_json::from_slice::<Value>(&seen.body).unwrap()
                    == json!({ "UserName": "legate", "Password": PASSWORD }) =>
            {
                open.push(format!("session-canary-{}", fastrand::u64(..)));
                Reply::new(
                    201,
                    &[("X-Auth-Token", open.last().unwrap()), ("Location", &format!("{SESSIONS}/7"))],
                    "{}",
                )
            }
            _ if !open.contains(&token) => Reply::new(
                401,
                &[],
                json!({ "error": { "message": String::from_utf8_lossy(&seen.body) } }).to_string(),
            ),
            "DELETE" if seen.target() == format!("{SESSIONS}/7") => {
                open.retain(|other| *other != token);
                Reply::ok("")
            }
            _ => Reply::ok(&seen.head),
        }
    });
    (rig, open)
}

fn logins(rig: &Rig) -> usize {
    rig.origin.requests().iter().filter(|seen| seen.method() == "POST").count()
}

#[tokio::test]
async fn one_session_serves_all_jobs_is_renewed_once_and_is_closed_at_shutdown() {
    let (rig, open) = controller().await;
    rig.site.append("connections/api.toml", "[[standing]]\nmethods = [\"DELETE\"]\npaths = [\"/**\"]\n");
    let (mut agent, mut link) = rig.start().await;
    for round in 1..=2 {
        open.lock().clear();
        link.send(&Vec::from_iter((0..12).map(|_| get("/redfish/v1/Systems")))).await;
        link.next_records(12)
            .await
            .iter()
            .for_each(|result| assert_contains(&result.text(), "X-Auth-Token: [REDACTED]"));
        assert_eq!(logins(&rig), round);
    }
    for job in [post(SESSIONS, "{}"), get(&format!("{SESSIONS}/7")).method("DELETE")] {
        assert_eq!(link.call(job).await.outcome(), "outside_connection/path no");
    }
    rig.assert_secrets_not_leaked(&agent, &link, &["canary"]);
    agent.terminate();
    drop(link);
    assert_eq!((agent.exit_status().await, open.lock().len()), (Some(0), 0));
    assert_eq!(rig.site.audit_events("credential").pop().unwrap()["step"], "logout");
}

#[tokio::test]
async fn a_command_and_a_revocation_each_close_their_session() {
    let (rig, open) = controller().await;
    rig.site.legate(&["call", "api", "/redfish/v1"]).await.ok();
    assert_eq!((logins(&rig), open.lock().len()), (1, 0));
    let (_agent, mut link) = rig.start().await;
    assert_eq!((link.call(get("/redfish/v1")).await.outcome(), open.lock().len()), ("200".into(), 1));
    rig.site.legate(&["connections", "revoke", "api"]).await.ok();
    until("the logout", async || open.lock().is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_refused_password_is_not_tried_again_until_it_changes() {
    let (rig, _) = controller().await;
    rig.site.write("../kept/bmc", json!({ "password": "wrong\"canary" }).to_string());
    let (agent, mut link) = rig.start().await;
    for _ in 0..5 {
        assert_eq!(link.call(get("/redfish/v1")).await.outcome(), "auth_failed/refused no");
    }
    rig.site.write("../kept/bmc", json!({ "password": PASSWORD }).to_string());
    assert_eq!((link.call(get("/redfish/v1")).await.outcome(), logins(&rig)), ("200".into(), 2));
    assert_contains(&agent.log(), "gave status 401 and");
    rig.assert_secrets_not_leaked(&agent, &link, &["canary"]);
}

#[tokio::test]
async fn a_refused_password_leaves_the_stores_cache() {
    let (rig, _) = controller().await;
    rig.site.replace("agent.toml", "type = \"vault\"", "type = \"vault\"\ncache = \"1h\"");
    rig.site.replace("connections/api.toml", "kept:bmc#password", "vault:kv/api#token");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/redfish/v1")).await.outcome(), "auth_failed/refused no");
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(PASSWORD));
    assert_eq!(link.call(get("/redfish/v1")).await.outcome(), "200");
}

#[tokio::test]
async fn a_cookie_and_a_header_go_back_as_they_came_and_never_to_the_platform() {
    let rig = Rig::new().await;
    rig.write_manual_example("unifi", &rig.origin.url(), &json!({ "password": PASSWORD }));
    let given = [
        ("Set-Cookie", "other=1"),
        ("Set-Cookie", "TOKEN=cookie-canary; path=/; httponly"),
        ("X-CSRF-Token", "csrf-canary"),
    ];
    rig.origin.on("/api/auth/login", move |_| Reply::new(200, &given, ""));
    assert!(
        !rig.site.legate(&["call", "api", "/echo", "-H", "Cookie: TOKEN=mine"]).await.ok().contains("canary")
    );
    let [login, call, logout] = &rig.origin.requests()[..] else { panic!() };
    assert_eq!(serde_json::from_slice::<Value>(&login.body).unwrap()["rememberMe"], false);
    for seen in [call, logout] {
        assert_eq!(
            [seen.headers("cookie"), seen.headers("x-csrf-token")],
            [["TOKEN=cookie-canary"], ["csrf-canary"]]
        );
    }
    assert_eq!((logout.method(), logout.target()), ("POST", "/api/auth/logout"));

    rig.origin.on("/renew", |_| Reply::new(200, &[("Set-Cookie", "TOKEN=renewed; path=/")], "renewed"));
    assert_eq!(rig.site.legate(&["call", "api", "/renew"]).await.ok(), "[REDACTED]");
}

#[tokio::test]
async fn a_pinned_device_is_logged_in_to_by_a_form_and_no_logout_goes_elsewhere() {
    let rig = Rig::new().await;
    let (device, elsewhere) =
        (Origin::start(Some(Pki::new("Its Own").for_loopback().server())).await, rig.origin.url());
    device.on("/login", move |_| {
        Reply::new(200, &[("Location", &elsewhere)], r#"{"data":{"ticket":"ticket-canary"}}"#)
    });
    rig.site.legate(&["devices", "pair", &device.address.to_string(), "--name", "pve", "--yes"]).await.ok();
    rig.site.write("secrets/password", "a&b c");
    let file = r#"
        kind = "login"
        devices = ["pve"]
        secrets = { password = "file:password" }
        login = { path = "/login", form = { pw = "{{password}}" }, capture = { ticket = "json:data.ticket" }, logout = { method = "DELETE" } }
    "#;
    rig.site.write("connections/api.toml", file);
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    assert_eq!(
        (&device.requests()[0].body[..], device.last().headers("authorization")),
        (&b"pw=a%26b%20c"[..], vec!["Bearer ticket-canary"])
    );
    rig.assert_untouched();
}

#[tokio::test]
async fn digest_prefers_a_sha_reuses_its_nonce_and_never_responds_to_basic() {
    let rig = Rig::new().await;
    rig.write_manual_example("pdu", &rig.origin.url(), &json!({ "password": PASSWORD }));
    rig.origin.on("/basic", |_| Reply::new(401, &[("WWW-Authenticate", "Basic realm=\"r\"")], ""));
    rig.origin.on("/digest", |seen| {
        let offers = ["MD5", "SHA-256"]
            .map(|hash| format!("Digest realm=\"r\", qop=\"auth\", nonce=\"n\", algorithm={hash}"));
        match seen.headers("authorization").is_empty() {
            true => Reply::new(401, &offers.each_ref().map(|offer| ("WWW-Authenticate", offer.as_str())), ""),
            false => Reply::ok(&seen.head),
        }
    });
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/basic")).await.outcome(), "401");
    assert_eq!((rig.origin.count("/"), rig.origin.last().headers("authorization").len()), (1, 0));
    for count in 1..=2 {
        let echoed = link.call(get("/digest")).await.text();
        assert_contains(&echoed, &format!("nc=0000000{count}"));
        assert_contains(&echoed, "algorithm=SHA-256");
        assert_contains(&echoed, "response=\"[REDACTED]\"");
    }
    assert_eq!(rig.origin.count("/digest"), 3);
}

#[tokio::test]
async fn a_login_does_not_leave_once_its_connection_is_revoked_or_its_rule_is_removed() {
    for file in ["connections/api.toml", "allowlist.toml"] {
        let (rig, _open) = controller().await;
        let (_agent, mut link) = rig.start().await;
        assert_eq!(link.call(get("/redfish/v1/Systems")).await.outcome(), "200");

        // A new password ends the session, and the next login waits for that logout.
        rig.origin.on(&format!("{SESSIONS}/7"), |_| Reply::ok("").held());
        rig.write_manual_example("bmc", &rig.origin.url(), &json!({ "password": "another-password" }));
        link.send(&[get("/redfish/v1/Systems")]).await;
        rig.origin.wait_for_requests(3).await;
        rig.site.write(file, if file == "allowlist.toml" { "" } else { "revoked_at = 2026-01-01T00:00:00Z" });
        rig.site.legate(&["reload"]).await.ok();
        rig.origin.release();
        assert_eq!(link.next().await.header["error"]["sent"], "no");
        assert_eq!(logins(&rig), 1, "after a change to {file}");
    }
}

#[tokio::test]
async fn a_job_cannot_log_out_and_a_login_cannot_sign_only_what_the_caller_chooses() {
    let rig = Rig::new().await;
    rig.write_manual_example("unifi", &rig.origin.url(), &json!({ "password": PASSWORD }));
    assert_contains(
        &rig.site.legate(&["call", "api", "/api/auth/logout"]).await.stderr,
        "only the agent may call",
    );
    rig.site.replace("connections/api.toml", "{{password}}", "{{hmac_sha256(password, request.body)}}");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "only what the caller chooses");
}

#[tokio::test]
async fn a_job_may_read_the_login_path_but_not_post_to_it() {
    let (rig, open) = controller().await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get(SESSIONS)).await.outcome(), "200");
    assert!(link.call(post(SESSIONS, "{}")).await.outcome().starts_with("outside_connection"));
    assert_eq!(open.lock().len(), 1);
}
