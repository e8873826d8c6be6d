//! Two replicas behind the real control plane, restarted and killed under load (LEGATE-SEC-012).

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use futures_util::future::join_all;
use legate_tests::*;
use serde_json::{Value, json};

const CALLERS: usize = 16;

/// Sends numbered writes without a break while `disturb` restarts each replica in turn, `rounds` times.
/// Returns each number's result, and how often the target saw it.
async fn writes_under(rounds: usize, disturb: impl AsyncFn(&mut Process)) -> Vec<(Value, usize)> {
    let rig = Rig::new().await;
    let control = Control::start(&rig).await;
    rig.approve_posts();
    let start = |replica: usize| {
        Process::start(
            rig.site.command(&["run"]).env("LEGATE_STATE_DIR", rig.site.path(&format!("../state-{replica}"))),
        )
    };
    let mut replicas = [start(0), start(1)];
    control.wait_for_instances(2).await;

    let (results, next, done) = (RefCell::new(Vec::new()), Cell::new(0), Cell::new(false));
    let caller = async |_| {
        while !done.get() {
            let number = next.replace(next.get() + 1).to_string();
            let result = control
                .job(json!({ "connection": "api", "method": "POST", "url": "/numbers", "body": number }))
                .await;
            results.borrow_mut().push((number, result));
        }
    };
    let restarts = async {
        for round in 0..rounds {
            rig.origin.wait_for_requests(rig.origin.count("/") + 100).await;
            disturb(&mut replicas[round % 2]).await;
            replicas[round % 2] = start(round % 2);
            replicas[round % 2].wait_for_log("link is up").await;
        }
        done.set(true);
    };
    tokio::join!(join_all((0..CALLERS).map(caller)), restarts);

    let mut arrivals = HashMap::new();
    rig.origin.seen().into_iter().for_each(|seen| *arrivals.entry(seen.body).or_insert(0) += 1);
    results
        .take()
        .into_iter()
        .map(|(number, result)| (result, arrivals.get(number.as_bytes()).copied().unwrap_or(0)))
        .collect()
}

#[tokio::test]
async fn a_rolling_restart_fails_no_job() {
    let stop = async |replica: &mut Process| {
        replica.terminate();
        assert_eq!(replica.exit_status().await, Some(0));
    };
    for (result, arrivals) in writes_under(4, stop).await {
        assert!(result["http"]["status"] == 200 && arrivals == 1, "{result} arrived {arrivals} times");
    }
}

#[tokio::test]
async fn killing_replicas_repeats_no_write_and_every_answer_is_true() {
    let kill = async |replica: &mut Process| {
        replica.signal(rustix::process::Signal::KILL);
        replica.exit_status().await;
    };
    let results = writes_under(10, kill).await;
    println!(
        "{} writes, {} of them failed",
        results.len(),
        results.iter().filter(|(result, _)| result["error"].is_object()).count()
    );
    for (result, arrivals) in results {
        let possible = match (result["error"]["sent"].as_str(), result["http"].is_object()) {
            (Some("no"), _) => 0..=0,
            (Some("maybe"), _) => 0..=1,
            (Some("yes"), _) | (None, true) => 1..=1,
            _ => panic!("no answer: {result}"),
        };
        assert!(possible.contains(&arrivals), "{result} arrived {arrivals} times");
    }
}
