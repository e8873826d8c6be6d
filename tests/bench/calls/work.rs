//! Counts the instructions and the allocations of one call, with Valgrind. Unlike times, these counts do not depend on
//! how busy the machine is.

use futures_util::future::join_all;
use legate_tests::lab::tool;
use legate_tests::*;
use serde_json::json;

use crate::peers::Peers;
use crate::product::Legate;

const CALLERS: usize = 16;
const ROUNDS: usize = 100;

pub(crate) async fn run(peers: &Peers) {
    let Legate { rig, control, agent, .. } = Legate::start(peers, &peers.plain, async |_| ()).await;
    drop(agent);
    for (name, options, label) in [
        (
            "Instructions",
            &["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"][..],
            "refs:",
        ),
        ("Allocations", &["--undef-value-errors=no", "--leak-check=no"], "total heap usage:"),
    ] {
        // The difference between two runs leaves out the work of starting and stopping.
        let few = count(&rig, &control, options, label, 10).await;
        let many = count(&rig, &control, options, label, 10 + ROUNDS).await;
        println!("{name} for each call: {}", (many - few) / (CALLERS * ROUNDS));
    }
}

async fn count(rig: &Rig, control: &Control, options: &[&str], label: &str, rounds: usize) -> usize {
    control.wait_for_instances(0).await;
    let mut valgrind = tool("valgrind");
    valgrind.args(options).arg(binary("legate")).arg("run");
    let mut agent = Process::start(
        valgrind.env("LEGATE_CONFIG_DIR", rig.site.path("")).env("LEGATE_STATE_DIR", rig.site.state_dir()),
    );
    control.wait_for_agent().await;
    for _ in 0..rounds {
        let results =
            join_all((0..CALLERS).map(|_| control.job(json!({ "connection": "api", "url": "/data" })))).await;
        assert!(results.iter().all(|result| result["http"]["status"] == 200));
    }
    agent.terminate();
    let line = agent.wait_for_log(label).await;
    agent.exit_status().await;
    line.split_once(label).unwrap().1.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}
