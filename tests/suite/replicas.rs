//! The real control plane under load, while replicas restart and its key is rotated (LEGATE-SEC-012).

use std::cell::Cell;
use std::collections::HashSet;

use futures_util::future::join_all;
use legate_tests::*;
use serde_json::json;

const CALLERS: usize = 16;

/// Sends numbered writes continuously while `disturb` runs. Each write must succeed, and arrive exactly once.
async fn assert_no_write_fails(rig: &Rig, control: &Control, disturb: impl Future<Output = ()>) {
    let (next, done) = (Cell::new(0), Cell::new(false));
    let caller = async |_| {
        while !done.get() {
            let number = next.replace(next.get() + 1).to_string();
            let job = json!({ "connection": "api", "method": "POST", "url": "/numbers", "body": number });
            let result = control.job(job).await;
            assert_eq!(result["http"]["status"], 200, "{result}");
        }
    };
    let disturb = async {
        disturb.await;
        more_traffic(rig).await;
        done.set(true);
    };
    tokio::join!(join_all((0..CALLERS).map(caller)), disturb);
    let numbers: HashSet<_> = rig.origin.requests().into_iter().map(|seen| seen.body).collect();
    assert_eq!([numbers.len(), rig.origin.count("/")], [next.get(); 2]);
}

async fn more_traffic(rig: &Rig) {
    rig.origin.wait_for_requests(rig.origin.count("/") + 100).await;
}

#[tokio::test]
async fn a_rolling_restart_fails_no_job() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    rig.approve_posts();
    let start = |replica: usize| {
        let state_dir = rig.site.path(&format!("../state-{replica}"));
        Process::start(rig.site.command(&["run"]).env("LEGATE_STATE_DIR", state_dir))
    };
    let mut replicas = [start(0), start(1)];
    control.wait_for_instances(2).await;
    let restarts = async {
        for turn in [0, 1, 0, 1] {
            more_traffic(&rig).await;
            replicas[turn].terminate();
            assert_eq!(replicas[turn].exit_status().await, Some(0));
            replicas[turn] = start(turn);
            replicas[turn].wait_for_log("link is up").await;
        }
    };
    assert_no_write_fails(&rig, &control, restarts).await;
}

#[tokio::test]
async fn the_signing_key_is_rotated_under_one_agent_with_no_restart_and_no_failed_job() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    rig.approve_posts();
    let _agent = rig.site.run_agent();
    control.wait_for_agent().await;
    let rotation = async {
        let old = control.command(&["key"]).await.ok().trim().to_owned();
        let new = control.command(&["keys", "add"]).await.ok().trim().to_owned();
        assert_contains(&control.command(&["keys", "retire", &old]).await.stderr, "trust no other key: acme");

        rig.site.replace("agent.toml", &old, &format!("{old}\", \"{new}"));
        let retire = async || (control.command(&["keys", "retire", &old]).await.status == 0).then_some(());
        until("the old key to be free", retire).await;
        more_traffic(&rig).await;
        rig.site.replace("agent.toml", &format!("{old}\", \""), "");
        let has_only_the_new = async || {
            let agents = control.api(reqwest::Method::GET, "/v1/agents", None).await;
            (agents["items"][0]["instances"][0]["keys"] == json!([new])).then_some(())
        };
        until("the agent to drop the old key", has_only_the_new).await;
        assert_eq!(rig.site.audit_events("policy").pop().unwrap()["keys"], json!([new]));
    };
    assert_no_write_fails(&rig, &control, rotation).await;
    assert_eq!(rig.site.status().await["policy"]["needs_restart"], false);
}

#[tokio::test]
async fn a_write_that_is_over_one_replicas_limit_goes_to_another_until_every_share_is_spent() {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    let mut replicas = Vec::new();
    for limit in ["1/1d", "1/1d", "1/1h"] {
        rig.api("", &format!("[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\nlimit = \"{limit}\""));
        let (site, relay) = control.replica_behind_relay(&rig).await;
        replicas.push((site.run_agent(), site, relay));
        // In this order, the replica with the shortest wait is asked first and not last.
        control.wait_for_instances(replicas.len()).await;
    }
    let write =
        |id: &str| control.job(json!({ "id": id, "connection": "api", "method": "POST", "url": "/a" }));
    for id in ["first", "second", "third"] {
        let result = write(id).await;
        assert_eq!(result["body"], "ok", "{result}");
    }

    let error = write("fourth").await["error"].take();
    assert_eq!([&error["code"], &error["reason"], &error["sent"]], ["confirm_denied", "limit", "no"]);
    assert!((1..=3_600_000).contains(&error["retry_after_ms"].as_u64().unwrap()), "{error}");
    assert_eq!(rig.origin.count("/a"), 3);
    replicas
        .iter()
        .for_each(|(_, site, _)| assert_eq!(site.audit_of("fourth").len(), 1, "each is asked once"));
    assert_eq!(control.api(reqwest::Method::GET, "/v1/agents/acme/jobs/fourth", None).await["status"], 404);
}

#[tokio::test]
async fn a_replica_that_is_paused_or_cannot_record_does_not_hide_one_that_can_serve() {
    let rig = Rig::new().await;
    rig.api("", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\nlimit = \"1/1d\"");
    let (control, mut replicas) = (Control::start(&rig).await, Vec::new());
    for _ in 0..3 {
        let (site, relay) = control.replica_behind_relay(&rig).await;
        replicas.push((site.run_agent(), site, relay));
        control.wait_for_instances(replicas.len()).await;
    }
    // Among idle replicas, the control plane asks the newest first. It then asks the others, oldest first.
    replicas[0].1.legate(&["pause"]).await.ok();
    for _ in 0..2 {
        let result = control.job(json!({ "connection": "api", "method": "POST", "url": "/a" })).await;
        assert_eq!(result["body"], "ok", "{result}");
    }
    let _unblock = crate::evidence::block_audit_log(&replicas[2].1);
    assert_eq!(replicas[2].1.status().await["ready"], false);
    assert_eq!(control.job(json!({ "connection": "api", "url": "/a" })).await["body"], "ok");
}

#[tokio::test]
async fn a_restart_of_the_control_plane_does_not_forget_which_key_an_absent_replica_needs() {
    let rig = Rig::new().await;
    let mut control = Control::start(&rig).await;
    let (staying, _relay) = control.replica_behind_relay(&rig).await;
    let (_present, absent) = (staying.run_agent(), rig.site.run_agent());
    control.wait_for_instances(2).await;
    let move_to_a_new_key = async |control: &Control, from: &str| {
        let new = control.command(&["keys", "add"]).await.ok().trim().to_owned();
        staying.replace("agent.toml", from, &new);
        let is_on_record = async || {
            let keys = control.command(&["keys", "list", "--json"]).await.json();
            (keys["keys"].as_array()?.last()?["needed_by"] == json!(["acme"])).then_some(())
        };
        until("the new key to be needed", is_on_record).await;
        new
    };
    let first = control.command(&["key"]).await.ok().trim().to_owned();
    let second = move_to_a_new_key(&control, &first).await;
    drop(absent);

    control.kill_and_restart("").await;
    move_to_a_new_key(&control, &second).await;
    assert_contains(&control.command(&["keys", "retire", &first]).await.stderr, "trust no other key: acme");
}
