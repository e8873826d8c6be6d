//! Tests writes that wait for the admin's approval (LEGATE-SEC-019).

use legate_tests::*;
use serde_json::json;

async fn start_with_confirmations(keys: &str) -> (Rig, Process, PlaneLink) {
    let rig = Rig::new().await;
    rig.api(&format!("unapproved_writes = \"ask\"\n{keys}"), "");
    let (agent, link) = rig.start().await;
    (rig, agent, link)
}

/// Sends a write that must wait for approval, and returns its confirmation code.
async fn send_waiting_write(link: &mut PlaneLink, job: &Job) -> String {
    let notice = link.call(job.clone()).await;
    assert_eq!((notice.header["type"].as_str(), notice.body.len()), (Some("waiting"), 0), "{notice:?}");
    notice.header["code"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_write_waits_untouched_past_its_own_timeout_and_runs_once_when_allowed() {
    let (rig, _agent, mut link) = start_with_confirmations("").await;
    let job =
        post("/deploy?env=prod", "line one\n  request     GET /harmless\u{1b}[2J").with("timeout_ms", 2000);
    let code = send_waiting_write(&mut link, &job).await;
    rig.assert_untouched();
    assert_eq!(link.call(get("/hold").with("timeout_ms", 2500)).await.outcome(), "timeout maybe");

    let list = rig.site.legate(&["confirms", "list"]).await.ok();
    for shown in [
        &format!("POST {}/deploy?env=prod", rig.origin.url()),
        "consumer \"oncall\"",
        "|   request     GET /harmless\\u{1b}",
    ] {
        assert_contains(&list, shown);
    }
    drop(link);
    let mut link = rig.plane.accept().await;
    assert_eq!(send_waiting_write(&mut link, &job).await, code, "a new link is told again");

    assert_eq!(rig.site.legate(&["confirms", "allow", &code]).await.status, 2, "no terminal, and no --yes");
    rig.site.legate(&["confirms", "allow", &code, "--yes"]).await.ok();
    assert_eq!((link.next().await.outcome(), rig.origin.count("/deploy")), ("200".into(), 1));
    assert_eq!(rig.site.legate(&["confirms", "allow", &code, "--yes"]).await.status, 2);
    assert!(rig.site.audit_events("intent")[0]["approval"].as_str().unwrap().starts_with("admin "));
    assert_eq!(rig.site.audit_events("confirm")[0]["allowed"], true);
}

#[tokio::test]
async fn a_denial_a_cancel_a_timeout_a_revocation_and_a_drain_each_end_the_wait() {
    let (rig, agent, mut link) = start_with_confirmations("").await;
    rig.connection("brief", "kind = \"none\"\nunapproved_writes = \"ask\"\nconfirm_timeout = \"200ms\"");
    rig.connection("doomed", "kind = \"none\"\nunapproved_writes = \"ask\"");
    rig.site.legate(&["reload"]).await.ok();

    let code = send_waiting_write(&mut link, &post("/a", "")).await;
    rig.site.legate(&["confirms", "deny", &code]).await.ok();
    assert_eq!(link.next().await.outcome(), "confirm_denied/denied no");

    let cancelled = post("/a", "");
    send_waiting_write(&mut link, &cancelled).await;
    link.control(json!({ "type": "cancel", "id": cancelled.id() })).await;
    assert_eq!(link.next().await.outcome(), "cancelled no");

    send_waiting_write(&mut link, &post("/a", "").on("brief")).await;
    assert_eq!(link.next().await.outcome(), "confirm_denied/timeout no");

    send_waiting_write(&mut link, &post("/a", "").on("doomed")).await;
    rig.site.legate(&["connections", "revoke", "doomed"]).await.ok();
    assert_eq!(link.next().await.outcome(), "not_approved/revoked no");
    assert_eq!(rig.site.legate(&["confirms", "list"]).await.ok(), "no write is waiting\n");

    send_waiting_write(&mut link, &post("/a", "")).await;
    agent.terminate();
    assert_eq!(link.next_records(2).await[1].outcome(), "draining no");
    rig.assert_untouched();
}

#[tokio::test]
async fn an_approval_holds_across_an_unrelated_edit_but_not_against_a_deny_rule_or_a_changed_connection() {
    let (rig, _agent, mut link) = start_with_confirmations("").await;
    let allow = async |code: String| rig.site.legate(&["confirms", "allow", &code, "-y"]).await.status;
    let changed = send_waiting_write(&mut link, &post("/changed", "")).await;
    rig.api("unapproved_writes = \"ask\"\nconcurrency = 3", "");
    let anew = link.next().await.header["code"].as_str().unwrap().to_owned();
    assert_eq!(allow(changed).await, 2);

    let denied = send_waiting_write(&mut link, &post("/denied", "")).await;
    rig.site.append(
        "allowlist.toml",
        "[[deny]]\nname = \"no\"\nnetworks = [\"127.0.0.1\"]\npaths = [\"/denied\"]",
    );
    rig.site.legate(&["reload"]).await.ok();
    allow(denied).await;
    assert_eq!(link.next().await.outcome(), "network_blocked no");
    rig.assert_untouched();
    allow(anew).await;
    assert_eq!(link.next().await.outcome(), "200");
}

#[tokio::test]
async fn the_queue_is_bounded_by_count_and_by_bytes_and_reads_go_on() {
    let (rig, _agent, mut link) = start_with_confirmations("max_request_bytes = \"8MiB\"").await;
    send_waiting_write(&mut link, &post("/large", vec![b'x'; 8 << 20])).await;
    assert_eq!(link.call(post("/large", vec![b'x'; 8 << 20])).await.outcome(), "busy/confirms no");
    for _ in 1..32 {
        send_waiting_write(&mut link, &post("/small", "")).await;
    }
    assert_eq!(link.call(post("/small", "")).await.outcome(), "busy/confirms no");
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_contains(&rig.site.legate(&["confirms", "list"]).await.ok(), "and 8387584 more bytes");
}

#[tokio::test]
async fn a_local_call_needs_the_approve_flag_and_a_connection_that_asks() {
    let rig = Rig::new().await;
    let call =
        async |more: &[&str]| rig.site.legate(&[&["call", "api", "/a", "-d", "x"], more].concat()).await;
    assert_eq!(call(&["--approve"]).await.status, 1);
    rig.api("unapproved_writes = \"ask\"", "");
    assert_contains(&call(&[]).await.stderr, "add --approve");
    rig.assert_untouched();
    call(&["--approve"]).await.ok();
}

#[tokio::test]
async fn what_an_approver_signs_is_the_whole_request() {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAOhB7/zzhC+HXDdGOdLwJln5NYwm6UNXx3chmQSVTG4 a";
    let (_rig, _agent, mut link) = start_with_confirmations(&format!("approvers = [\"{key}\"]")).await;
    let signed = link.call(post("/pay?to=a", "1").headers(&[("accept", "a/b")])).await.json();
    let parts = ["connection", "method", "url", "headers", "body_base64"].map(|key| &signed[key]);
    assert_eq!(json!(parts), json!(["api", "POST", "/pay?to=a", [["accept", "a/b"]], "MQ=="]));
}
