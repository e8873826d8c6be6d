//! Tests what counts against a limit (LEGATE-SEC-005). A job counts once, and only if it sent something. The
//! limit holds across replicas.

use legate_tests::*;

const SPENT: &str = "confirm_denied/limit no";

fn standing(limit: &str) -> String {
    format!("[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\nlimit = \"{limit}\"")
}

/// Starts the agent, and counts how many of five writes it lets through.
async fn writes_allowed(rig: &Rig) -> usize {
    let (_killed_on_drop, mut link) = rig.start().await;
    let mut allowed = 0;
    for _ in 0..5 {
        let outcome = link.call(post("/a", "")).await.outcome();
        assert!(outcome == "200" || outcome == SPENT, "{outcome}");
        allowed += usize::from(outcome == "200");
    }
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    allowed
}

fn lose_state(rig: &Rig) {
    std::fs::remove_dir_all(rig.site.state_dir()).unwrap();
}

#[tokio::test]
async fn the_shares_of_the_replicas_add_up_to_the_limit() {
    let mut allowed = Vec::new();
    for replica in ["legate-0", "1", "legate-2", ""] {
        let mut rig = Rig::new().await;
        rig.api("", &standing("3/1d"));
        rig.site.append("agent.toml", "[replicas]\ncount = 2");
        rig.site.set_env("LEGATE_REPLICA", replica);
        allowed.push([writes_allowed(&rig).await, writes_allowed(&rig).await]);
    }
    assert_eq!(allowed, [[2, 0], [1, 0], [0, 0], [1, 0]]);
}

#[tokio::test]
async fn a_replica_that_cannot_know_what_was_spent_waits_for_one_window() {
    let rig = Rig::new().await;
    rig.api("", &standing("3/1d"));
    let settings = rig.site.read("agent.toml");
    let with = |replicas: &str| rig.site.write("agent.toml", format!("{settings}[replicas]\n{replicas}"));
    for replicas in ["state_lasts = false", "assume_spent = true", "assume_spent_after = 2020-01-01"] {
        with(replicas);
        assert_eq!([writes_allowed(&rig).await, writes_allowed(&rig).await], [0, 0], "{replicas}");
        lose_state(&rig);
    }

    with("assume_spent_after = 2999-01-01");
    assert_eq!(writes_allowed(&rig).await, 3);
    lose_state(&rig);

    // `assume_spent` does not affect a replica that has kept its count. An increase in the replica's share
    // does.
    for (later, expected) in [("count = 3\nassume_spent = true", 1), ("count = 1", 0)] {
        with("count = 3");
        drop(rig.start().await);
        with(later);
        assert_eq!(writes_allowed(&rig).await, expected, "{later}");
        lose_state(&rig);
    }

    rig.api("", &standing("1/2s"));
    with("state_lasts = false");
    let (_agent, mut link) = rig.start().await;
    until("the window to pass", async || (link.call(post("/a", "")).await.outcome() == "200").then_some(()))
        .await;
}

#[tokio::test]
async fn a_replica_that_returns_after_a_whole_window_may_have_had_its_share_spent_by_the_others() {
    for (hours_away, expected) in [(23, 2), (25, 0)] {
        let mut rig = Rig::new().await;
        rig.api("", &standing("4/1d"));
        rig.site.set_env("LEGATE_REPLICA", 1);
        rig.site.append("agent.toml", "[replicas]\ncount = 2");
        drop(rig.start().await);
        rig.site.append("agent.toml", "assume_spent = true");
        let left_at = std::time::SystemTime::now() - std::time::Duration::from_hours(hours_away);
        for file in ["journal.db", "journal.db-wal"] {
            std::fs::File::open(rig.site.state_dir().join(file)).unwrap().set_modified(left_at).unwrap();
        }
        assert_eq!([writes_allowed(&rig).await, writes_allowed(&rig).await], [expected, 0]);
    }
}

#[tokio::test]
async fn a_journal_that_was_moved_away_does_not_start_the_count_afresh() {
    let rig = Rig::new().await;
    rig.api("", &standing("3/1d"));
    assert_eq!(writes_allowed(&rig).await, 3);
    for file in ["journal.db", "journal.db-wal"] {
        std::fs::remove_file(rig.site.state_dir().join(file)).ok();
    }
    assert_eq!(writes_allowed(&rig).await, 0);
}

async fn unrelated_reload(rig: &Rig) {
    rig.site.append("allowlist.toml", "# A comment.");
    rig.site.legate(&["reload"]).await.ok();
}

#[tokio::test]
async fn a_write_that_a_person_approved_is_not_charged_again_after_a_reload() {
    let rig = Rig::new().await;
    rig.api("limit = \"1/1h\"\nunapproved_writes = \"ask\"", "");
    let (_agent, mut link) = rig.start().await;
    let waiting = link.call(post("/a", "")).await;
    unrelated_reload(&rig).await;
    rig.site.legate(&["confirms", "allow", waiting.header["code"].as_str().unwrap(), "--yes"]).await.ok();
    assert_eq!(link.next().await.outcome(), "200");
    assert_eq!(link.call(get("/a")).await.outcome(), "busy/limit no");
}

#[tokio::test]
async fn a_standing_approval_is_charged_once_for_a_write_that_is_judged_twice() {
    let rig = Rig::new().await;
    rig.api("", &standing("2/1h"));
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET).held());
    let (agent, mut link) = rig.start().await;
    link.send(&[post("/a", "")]).await;
    rig.store.wait_for_requests(2).await;
    rig.api("max_request_bytes = 100", &standing("2/1h"));
    rig.site.legate(&["reload"]).await.ok();
    rig.store.release();
    assert_eq!(link.next().await.outcome(), "200");
    drop(agent);
    assert_eq!(writes_allowed(&rig).await, 1);
}

#[tokio::test]
async fn a_job_that_sent_nothing_gets_its_charges_back_on_the_disk_too() {
    let rig = Rig::new().await;
    rig.api("limit = \"3/1h\"", &standing("2/1h"));
    rig.store.on("/v1/kv/data/api", |_| Reply::new(404, &[], "{\"errors\":[]}").held());
    rig.connection("other", &format!("kind = \"none\"\n{}", standing("9/1h")));
    let (mut agent, mut link) = rig.start().await;
    // The write on `other` commits the first write's charge to disk, while the first write waits for the
    // store.
    link.send(&[post("/a", "")]).await;
    rig.store.wait_for_requests(2).await;
    let other = link.call(post("/a", "").on("other")).await;
    link.control(serde_json::json!({ "type": "ack", "id": other.id() })).await;
    rig.store.release();
    assert_eq!(link.next().await.outcome(), "secret_unavailable/not_found no");
    for _ in 0..4 {
        assert_eq!(link.call(post("/a", "")).await.outcome(), "secret_unavailable/not_found no");
    }
    agent.terminate();
    while link.try_next().await.is_some() {}
    agent.exit_status().await;

    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET));
    assert_eq!(writes_allowed(&rig).await, 2);
}

#[tokio::test]
async fn a_connections_limit_over_a_long_window_outlasts_a_restart() {
    let rig = Rig::new().await;
    rig.api("limit = \"1/1d\"", "");
    for expected in ["200", "busy/limit no"] {
        let (mut agent, mut link) = rig.start().await;
        assert_eq!(link.call(get("/a")).await.outcome(), expected);
        agent.terminate();
        while link.try_next().await.is_some() {}
        agent.exit_status().await;
    }
}
