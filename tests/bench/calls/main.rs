//! What a call costs, beside an nginx hop and Snyk Broker. Arguments choose among the parts.
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "a benchmark")]

mod fleet;
mod load;
mod peers;
mod product;

use std::time::Instant;

use legate_tests::lab::Vault;
use legate_tests::*;
use serde_json::json;

use crate::load::{Figures, Path, memory_mib};
use crate::peers::Peers;
use crate::product::{Legate, TOKEN};

const ROUNDS: usize = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    let peers = Peers::start().await;
    if wants("peers") {
        side_by_side(&peers).await;
    }
    if wants("variants") {
        variants(&peers).await;
    }
    if wants("million") {
        a_million_calls(&peers).await;
    }
    if wants("start") {
        start_to_ready(&peers).await;
    }
    if wants("fleet") {
        fleet::idle_agents().await;
    }
}

/// The paths take turns, so that a busy moment of the machine falls on all of them.
async fn side_by_side(peers: &Peers) {
    let (legate, snyk) = (Legate::start(peers, &peers.plain, async |_| ()).await, peers.snyk_broker().await);
    println!("Legate when idle: {:.1} MiB", memory_mib(legate.agent.id(), "VmRSS"));
    let paths =
        [peers.origin_alone(), peers.nginx_chain(), snyk.path(), legate.job("Legate", "GET", "/data")];
    for (callers, seconds) in [(64, 5), (1, 2)] {
        let (mut rounds, before) = (Vec::from_iter(paths.iter().map(|_| Vec::new())), legate.signed().await);
        for _ in 0..ROUNDS {
            for (path, figures) in paths.iter().zip(&mut rounds) {
                figures.push(path.load(callers, seconds).await);
            }
        }
        Figures::print_head(&format!("{callers} at once"));
        paths.iter().zip(rounds).for_each(|(path, figures)| Figures::median(figures).print(&path.name));
        let after = legate.signed().await;
        println!("Jobs under one signature: {:.1}", (after.1 - before.1) / (after.0 - before.0));
    }
}

async fn report(path: Path, callers: usize) {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        // wrk takes seconds to open hundreds of TLS connections.
        rounds.push(path.load(callers, if callers > 64 { 8 } else { 2 }).await);
    }
    Figures::median(rounds).print(&path.name);
}

async fn variants(peers: &Peers) {
    Figures::print_head("Legate, 64 at once");
    let legate = Legate::start(peers, &peers.plain, async |_| ()).await;
    report(legate.job("As above", "GET", "/data"), 64).await;
    report(legate.tool_call().await, 64).await;
    report(legate.job("Journalled writes", "POST", "/data"), 64).await;
    report(Path { least_bytes: 1 << 20, ..legate.job("1 MiB answers, 8 at once", "GET", "/large") }, 8).await;
    let unscrubbed = json!({ "connection": "open", "url": "/large" }).to_string();
    report(
        Path {
            least_bytes: 1 << 20,
            body: Some(unscrubbed),
            ..legate.job("The same, with no secret to scrub", "", "")
        },
        8,
    )
    .await;
    drop(legate);

    let wide = async |rig: &Rig| rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 640");
    report(Legate::start(peers, &peers.plain, wide).await.job("640 at once", "GET", "/data"), 640).await;
    let many = async |rig: &Rig| product::write_policy(rig, &peers.plain, 10 * product::RULES);
    report(
        Legate::start(peers, &peers.plain, many).await.job(
            "Ten times the rules and connections",
            "GET",
            "/data",
        ),
        64,
    )
    .await;
    report(Legate::start(peers, &peers.tls, async |_| ()).await.job("A TLS origin", "GET", "/data"), 64)
        .await;
    let by_name = async |rig: &Rig| {
        rig.site.replace("connections/api.toml", "127.0.0.1", "localhost");
        rig.site.append("allowlist.toml", "hosts = [\"localhost\"]");
    };
    report(Legate::start(peers, &peers.plain, by_name).await.job("An origin by name", "GET", "/data"), 64)
        .await;

    for (name, cache) in [("Vault, read for each call", ""), ("Vault, with the cache", "cache = \"30s\"")] {
        let mut running = None;
        let from_vault = async |rig: &Rig| {
            let vault = running.insert(Vault::start(rig).await);
            vault.serve(rig, &["kv/data/api"]).await;
            vault.write("kv/data/api", json!({ "data": { "token": TOKEN } })).await;
            rig.site.append("agent.toml", cache);
            rig.site.replace("connections/api.toml", "file:token", "vault:kv/api#token");
        };
        report(Legate::start(peers, &peers.plain, from_vault).await.job(name, "GET", "/data"), 64).await;
    }
}

async fn a_million_calls(peers: &Peers) {
    let (legate, mut calls) = (Legate::start(peers, &peers.plain, async |_| ()).await, 0.0);
    let path = legate.job("", "GET", "/data");
    for _ in 0..60 {
        calls += path.load(64, 10).await.calls;
        println!("After {calls:>9.0} calls: {:.1} MiB", memory_mib(legate.agent.id(), "VmRSS"));
        if calls >= 1e6 {
            return;
        }
    }
}

/// From the start of the process to the answer of its first job.
async fn start_to_ready(peers: &Peers) {
    let Legate { rig, control, agent, .. } = Legate::start(peers, &peers.plain, async |_| ()).await;
    drop(agent);
    let mut times = Vec::new();
    for _ in 0..11 {
        control.wait_for_instances(0).await;
        let (start, _agent) = (Instant::now(), rig.site.run_agent());
        while control.job(json!({ "connection": "api", "url": "/data" })).await["http"]["status"] != 200 {
            assert!(start.elapsed() < PATIENCE);
        }
        times.push(start.elapsed());
    }
    times.sort();
    println!("From the start to the first answer: {} ms", times[times.len() / 2].as_millis());
}
