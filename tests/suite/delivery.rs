//! Tests what happens to a job on a cancel, a timeout, a reconnect or a repeat (LEGATE-SEC-012).

use legate_tests::*;
use serde_json::json;

#[tokio::test]
async fn jobs_run_concurrently_and_return_results_as_they_finish() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..20).map(|_| get("/hold")))).await;
    rig.origin.wait_for_requests(20).await;
    assert_eq!(link.call(get("/quick")).await.text(), "ok");
    rig.origin.release();
    assert!(link.next_records(20).await.iter().all(|result| result.text() == "released"));
}

#[tokio::test]
async fn cancel_closes_the_socket_and_says_how_far_the_job_got() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/hold").with("id", "sent")]).await;
    rig.origin.wait_for_requests(1).await;
    link.control(json!({ "type": "cancel", "id": "sent" })).await;
    assert_eq!(link.next().await.outcome(), "cancelled maybe");
    rig.origin.wait_for_closed_sockets(1).await;

    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET).held());
    link.send(&[get("/a").with("id", "unsent")]).await;
    link.control(json!({ "type": "cancel", "id": "unsent" })).await;
    assert_eq!(link.next().await.outcome(), "cancelled no");
    assert_eq!(rig.origin.requests().len(), 1);
}

#[tokio::test]
async fn a_timeout_is_the_jobs_own_or_the_local_cap() {
    let rig = Rig::new().await;
    for (cap, timeout_ms) in [("1h", 500), ("500ms", u64::MAX)] {
        rig.write_agent_toml(&rig.plane.url(), &rig.plane.key.public().to_string());
        rig.site.append("agent.toml", &format!("[limits]\njob_timeout = \"{cap}\""));
        let (_agent, mut link) = rig.start().await;
        assert_eq!(
            link.call(get("/hold").with("timeout_ms", timeout_ms)).await.header["error"]["code"],
            "timeout"
        );
    }
}

#[tokio::test]
async fn age_is_judged_on_the_control_planes_clock() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let time = 1_000_000_000;
    link.control(json!({ "type": "clock", "time": time })).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "expired/clock maybe");
    assert_eq!(link.call(get("/a").with("sent_at", time - 301_000)).await.outcome(), "expired/clock maybe");
    assert_eq!(
        link.call(get("/a").with("sent_at", time).with("instance", "another")).await.outcome(),
        "expired/instance maybe"
    );
    let unreadable = post("/a", "").with("sent_at", time).with("instance", "another").with("novel", 1);
    assert_eq!(link.call(unreadable).await.outcome(), "unsupported maybe");
    rig.assert_untouched();
    let ours = get("/a").with("sent_at", time - 200_000).with("instance", link.hello["instance"].clone());
    assert_eq!(link.call(ours).await.outcome(), "200");
}

#[tokio::test]
async fn a_write_outlives_its_link_and_runs_once() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (_agent, mut first) = rig.start().await;
    let write = post("/hold", "once");
    first.send(std::slice::from_ref(&write)).await;
    rig.origin.wait_for_requests(1).await;
    drop(first);

    let mut link = rig.plane.accept().await;
    link.send(std::slice::from_ref(&write)).await;
    let other_content = Job { body: b"twice".into(), ..write.clone() };
    assert_eq!(link.call(other_content.clone()).await.outcome(), "duplicate/content maybe");
    rig.origin.release();
    assert_eq!(link.next().await.text(), "released");

    assert_eq!(link.call(write.clone()).await.text(), "released");
    assert_eq!(link.call(other_content).await.outcome(), "duplicate/content yes");
    assert_eq!(link.call(write.clone().with("novel", 1)).await.outcome(), "duplicate/content yes");
    link.control(json!({ "type": "ack", "id": write.id() })).await;
    assert_eq!(link.call(write).await.outcome(), "duplicate/result_gone yes");
    assert_eq!(rig.origin.requests().len(), 1);
}

#[tokio::test]
async fn a_finished_read_and_an_unsent_write_may_run_again() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (_agent, mut link) = rig.start().await;
    let (read, write) = (get("/a"), post("/a", "x"));
    assert_eq!([link.call(read.clone()).await.outcome(), link.call(read).await.outcome()], ["200", "200"]);

    rig.store.on("/v1/kv/data/api", |_| Reply::new(404, &[], ""));
    assert_eq!(link.call(write.clone()).await.outcome(), "secret_unavailable/not_found no");
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET));
    assert_eq!(link.call(write).await.outcome(), "200");
    assert_eq!(rig.origin.requests().len(), 3);
}

#[tokio::test]
async fn not_sent_is_never_said_on_a_link_that_may_still_bring_a_copy() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.connection("open", "kind = \"none\"");
    rig.store.on("/v1/kv/data/api", |_| Reply::new(404, &[], "").held());
    let (agent, mut first) = rig.start().await;
    first.send(&[post("/a", "x")]).await;
    until("the read", async || (rig.store.count("/v1/kv/") == 1).then_some(())).await;
    drop(first);

    let mut link = rig.plane.accept().await;
    link.call(get("/a").on("open")).await;
    rig.store.release();
    agent.wait_for_log("secret_unavailable").await;
    assert_eq!(link.call(get("/a").on("open")).await.outcome(), "200");
}

#[tokio::test]
async fn a_stopping_agent_finishes_its_write_and_waits_for_the_ack() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (mut agent, mut link) = rig.start().await;
    let write = post("/hold", "x");
    link.send(std::slice::from_ref(&write)).await;
    rig.origin.wait_for_requests(1).await;

    agent.terminate();
    assert_eq!(link.next().await.header, json!({ "type": "drain" }));
    assert_eq!(link.call(get("/a")).await.outcome(), "draining no");
    rig.origin.release();
    assert_eq!(link.next().await.outcome(), "200");
    drop(link);

    let mut link = rig.plane.accept().await;
    assert_eq!(link.hello["draining"], true);
    assert_eq!(link.next().await.header["type"], "drain");
    assert_eq!(link.next().await.id(), write.id());
    assert_eq!(link.call(write.clone()).await.outcome(), "200");
    link.control(json!({ "type": "ack", "id": write.id() })).await;
    assert!(link.try_next().await.is_none());
    assert_eq!(agent.exit_status().await, Some(0));
}

#[tokio::test]
async fn at_the_drain_limit_running_jobs_are_cancelled_and_get_results() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[limits]\ndrain_timeout = \"100ms\"");
    let (mut agent, mut link) = rig.start().await;
    link.send(&[get("/hold")]).await;
    rig.origin.wait_for_requests(1).await;
    agent.terminate();
    assert_eq!(link.next_records(2).await[1].outcome(), "cancelled maybe");
    assert_eq!(agent.exit_status().await, Some(0));
}

#[tokio::test]
async fn a_write_is_not_sent_again_by_an_agent_that_was_killed_under_it() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (agent, mut first) = rig.start().await;
    let write = post("/hold", "private body");
    first.send(std::slice::from_ref(&write)).await;
    rig.origin.wait_for_requests(1).await;
    drop(agent);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.hello["instance"], first.hello["instance"]);
    assert_eq!(
        (link.call(write).await.outcome().as_str(), rig.origin.requests().len()),
        ("duplicate/result_gone maybe", 1)
    );
    for file in std::fs::read_dir(rig.site.state_dir())
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok())
    {
        let text = String::from_utf8_lossy(&file);
        assert!(!text.contains("private body") && !text.contains(SECRET));
    }
}

#[tokio::test]
async fn a_damaged_journal_stops_the_agent_and_a_new_one_is_a_new_instance() {
    let rig = Rig::new().await;
    let (mut agent, first) = rig.start().await;
    agent.terminate();
    agent.exit_status().await;
    let file = rig.site.state_dir().join("journal.db");
    let mut damaged = std::fs::read(&file).unwrap();
    damaged[4096..].fill(0xff);
    std::fs::write(&file, &damaged).unwrap();

    let refused = rig.site.legate(&["run"]).await;
    assert_contains(&refused.stderr, "journal.db (it is damaged");
    assert!(refused.status == 2 && std::fs::read(&file).unwrap() == damaged);
    std::fs::remove_file(file).unwrap();
    assert_ne!(rig.start().await.1.hello["instance"], first.hello["instance"]);
}

#[tokio::test]
async fn a_job_that_has_failed_over_runs_only_if_it_is_a_read() {
    let rig = Rig::new().await;
    let reboot = "methods = [\"GET\"]\npaths = [\"/reboot\"]";
    rig.api("", &format!("[[classify]]\n{reboot}\nclass = \"write_reversible\"\n[[standing]]\n{reboot}"));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/reboot").with("failover", true)).await.outcome(), "duplicate/failover maybe");
    rig.assert_untouched();
    assert_eq!(link.call(get("/status").with("failover", true)).await.outcome(), "200");
    assert_eq!(link.call(get("/reboot")).await.outcome(), "200");
}

#[tokio::test]
async fn a_drain_resends_the_results_whose_acks_were_lost_with_a_link() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.site.append("agent.toml", "[limits]\ndrain_timeout = \"1h\"");
    let (mut agent, mut old) = rig.start().await;
    let (finished, running) = (post("/a", ""), post("/hold", ""));
    old.call(finished.clone()).await;
    old.send(std::slice::from_ref(&running)).await;
    rig.origin.wait_for_requests(2).await;
    drop(old);

    let mut link = rig.plane.accept().await;
    agent.terminate();
    assert_eq!(link.next().await.header["type"], "drain");
    for job in [finished, running] {
        assert_eq!(link.next().await.id(), job.id());
        link.control(json!({ "type": "ack", "id": job.id() })).await;
        rig.origin.release();
    }
    assert_eq!(agent.exit_status().await, Some(0));
}

#[tokio::test]
async fn a_write_that_the_journal_has_forgotten_or_cannot_hold_is_not_sent() {
    let refuse =
        |table| format!("CREATE TRIGGER t BEFORE INSERT ON {table} BEGIN SELECT raise(FAIL, 'full'); END");
    for (sql, is_same, outcome) in [
        ("UPDATE writes SET recorded_at = 0".to_owned(), true, "expired/forgotten maybe"),
        (refuse("writes"), false, "internal/journal no"),
        (refuse("uses"), false, "internal/journal no"),
    ] {
        let (rig, first) = (Rig::new().await, post("/a", "x"));
        rig.api("", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/a\"]\nlimit = \"9/1h\"");
        let (agent, mut link) = rig.start().await;
        link.call(first.clone()).await;
        drop(agent);
        rusqlite::Connection::open(rig.site.state_dir().join("journal.db"))
            .unwrap()
            .execute_batch(&sql)
            .unwrap();
        let (_agent, mut link) = rig.start().await;
        let job = if is_same { first } else { post("/a", "y") };
        until(outcome, async || (link.call(job.clone()).await.outcome() == outcome).then_some(())).await;
        assert_eq!(rig.origin.requests().len(), 1);
    }
}
