//! Counts the instructions and the allocations of one call, with Valgrind. Unlike times, these counts do not depend on
//! how busy the machine is.
//!
//! The jobs come from a fake control plane, in batches of a fixed size. The real one sizes its batches by their timing,
//! and the size decides how much of a signature each job pays for.

use legate_tests::lab::tool;
use legate_tests::*;

use crate::peers::Peers;
use crate::product::write_config;

const BATCH: usize = 16;
const ROUNDS: usize = 100;

pub(crate) async fn run(peers: &Peers) {
    let rig = Rig::new().await;
    write_config(&rig, peers, &peers.plain);
    for (name, options, label) in [
        (
            "Instructions",
            &["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"][..],
            "refs:",
        ),
        ("Allocations", &["--undef-value-errors=no", "--leak-check=no"], "total heap usage:"),
    ] {
        // The difference between two runs leaves out the work of starting and stopping.
        let few = count(&rig, options, label, 10).await;
        let many = count(&rig, options, label, 10 + ROUNDS).await;
        println!("{name} for each call: {}", (many - few) / (BATCH * ROUNDS));
    }
}

async fn count(rig: &Rig, options: &[&str], label: &str, rounds: usize) -> usize {
    let mut valgrind = tool("valgrind");
    valgrind.args(options).arg(binary("legate")).arg("run");
    let mut agent = Process::start(
        valgrind.env("LEGATE_CONFIG_DIR", rig.site.path("")).env("LEGATE_STATE_DIR", rig.site.state_dir()),
    );
    let mut link = rig.plane.accept().await;
    for _ in 0..rounds {
        link.send(&[(); BATCH].map(|()| get("/data"))).await;
        assert!(link.next_records(BATCH).await.iter().all(|result| result.outcome() == "200"));
    }
    drop(link);
    agent.terminate();
    let line = agent.wait_for_log(label).await;
    agent.exit_status().await;
    line.split_once(label).unwrap().1.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}
