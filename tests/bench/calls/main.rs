//! Measures the cost of a call, and compares it with nginx and Snyk Broker. Arguments select the parts to
//! run.
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "a benchmark")]

mod cluster;
mod idle;
mod load;
mod peers;
mod product;
mod sessions;
mod streams;
mod work;

use std::time::Instant;

use legate_tests::lab::Vault;
use legate_tests::*;
use serde_json::json;

use crate::load::{Figures, Path, memory_mib};
use crate::peers::Peers;
use crate::product::{Legate, TOKEN};

const ROUNDS: usize = 5;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    let peers = Peers::start().await;
    if wants("peers") {
        side_by_side(&peers).await;
    }
    if wants("routes") {
        routes(&peers).await;
    }
    if wants("idle") {
        idle::run(&peers).await;
    }
    if wants("sessions") {
        sessions::run(&peers).await;
    }
    if wants("work") {
        work::run(&peers).await;
    }
    if wants("tenfold") {
        ten_times(&peers).await;
    }
    if wants("large") {
        large_responses(&peers).await;
    }
    if wants("variants") {
        variants(&peers).await;
    }
    if wants("streams") {
        streams::run(&peers).await;
    }
    if wants("million") {
        a_million_calls(&peers).await;
    }
    if wants("start") {
        start_to_ready(&peers).await;
    }
    cluster::run(&peers, wants).await;
}

/// Measures each path with its number of callers. The paths alternate in each round, so that a busy moment on
/// the machine affects all of them.
async fn compare(loads: &[(&Path, usize)], seconds: u32) {
    let mut rounds = Vec::from_iter(loads.iter().map(|_| Vec::new()));
    for _ in 0..ROUNDS {
        for (&(path, callers), figures) in loads.iter().zip(&mut rounds) {
            figures.push(path.load(callers, seconds).await);
        }
    }
    loads.iter().zip(rounds).for_each(|((path, _), figures)| Figures::median(figures).print(&path.name));
}

async fn side_by_side(peers: &Peers) {
    let (legate, snyk) = (Legate::start(peers, &peers.plain, async |_| ()).await, peers.snyk_broker().await);
    let [all, own] = ["VmRSS", "RssAnon"].map(|key| memory_mib(legate.agent.id(), key));
    println!("Legate when idle: {all:.1} MiB, of which {own:.1} is its own data");
    let paths =
        [peers.origin_alone(), peers.nginx_chain(), snyk.path(), legate.job("Legate", "GET", "/data")];
    for (callers, seconds) in [(64, 5), (1, 2)] {
        let before = legate.signed().await;
        Figures::print_head(&format!("Path, {callers} caller(s)"));
        compare(&paths.each_ref().map(|path| (path, callers)), seconds).await;
        let after = legate.signed().await;
        println!("Jobs covered by one signature: {:.1}", (after.1 - before.1) / (after.0 - before.0));
    }
}

/// Compares the three ways in which a platform can make the same call.
async fn routes(peers: &Peers) {
    let start = async || Legate::start(peers, &peers.plain, async |_| ()).await;
    let (jobs, gateway, tools) = (start().await, start().await, start().await);
    let mut nginx = peers.nginx_chain_over_tls();
    nginx.url += "/data";
    let paths = [
        nginx,
        jobs.job("Legate, as a job", "GET", "/data"),
        gateway.gateway_request().await,
        tools.tool_call().await,
    ];
    for (callers, seconds) in [(64, 3), (1, 2)] {
        Figures::print_head(&format!("Path, {callers} caller(s)"));
        compare(&paths.each_ref().map(|path| (path, callers)), seconds).await;
    }
}

async fn ten_times(peers: &Peers) {
    let many = async |rig: &Rig| product::write_policy(rig, &peers.plain, 10 * product::RULES);
    let wide = async |rig: &Rig| rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 640");
    let usual = Legate::start(peers, &peers.plain, async |_| ()).await;
    let many = Legate::start(peers, &peers.plain, many).await;
    let wide = Legate::start(peers, &peers.plain, wide).await;
    let loads = [
        (&usual.job("The baseline setup, 64 callers", "GET", "/data"), 64),
        (&many.job("1,000 rules and 1,000 connections", "GET", "/data"), 64),
        (&wide.job("640 callers", "GET", "/data"), 640),
    ];
    Figures::print_head("Legate");
    // wrk takes seconds to open hundreds of TLS connections.
    compare(&loads, 10).await;
}

async fn large_responses(peers: &Peers) {
    let legate = Legate::start(peers, &peers.plain, async |_| ()).await;
    let redacted = Path { min_bytes: 1 << 20, ..legate.job("1 MiB responses", "GET", "/large") };
    let unredacted = Path {
        min_bytes: 1 << 20,
        body: Some(json!({ "connection": "open", "url": "/large" }).to_string()),
        ..legate.job("1 MiB responses, with no secret to redact", "", "")
    };
    Figures::print_head("Legate, 8 callers");
    compare(&[(&redacted, 8), (&unredacted, 8)], 2).await;

    let raise = async |rig: &Rig| {
        rig.site.replace("connections/api.toml", "raw_http", "max_response_bytes = \"8MiB\"\nraw_http")
    };
    let legate = Legate::start(peers, &peers.plain, raise).await;
    // A single `busy` would take the average size below this.
    let largest = Path { min_bytes: 8 << 20, ..legate.job("8 MiB responses", "GET", "/files/largest") };
    Figures::print_head("Legate, 32 callers");
    compare(&[(&largest, 32)], 5).await;
}

async fn variants(peers: &Peers) {
    let to = async |origin| Legate::start(peers, origin, async |_| ()).await;
    let by_name = async |rig: &Rig| {
        rig.site.replace("connections/api.toml", "127.0.0.1", "localhost");
        rig.site.append("allowlist.toml", "hosts = [\"localhost\"]");
    };
    let (usual, writes) = (to(&peers.plain).await, to(&peers.plain).await);
    let (tls, by_name) = (to(&peers.tls).await, Legate::start(peers, &peers.plain, by_name).await);
    let (uncached, _vault) = with_vault(peers, "").await;
    let (cached, _vault) = with_vault(peers, "cache = \"30s\"").await;
    let paths = [
        usual.job("The baseline setup", "GET", "/data"),
        writes.job("Writes, which the agent saves in its journal", "POST", "/data"),
        tls.job("An origin that uses TLS", "GET", "/data"),
        by_name.job("An origin given by host name", "GET", "/data"),
        uncached.job("The token comes from a real Vault over TLS, with no cache", "GET", "/data"),
        cached.job("The token comes from the same Vault, with the cache", "GET", "/data"),
    ];
    Figures::print_head("Legate, 64 callers");
    compare(&paths.each_ref().map(|path| (path, 64)), 3).await;
}

async fn with_vault(peers: &Peers, setting: &str) -> (Legate, Vault) {
    let mut running = None;
    let from_vault = async |rig: &Rig| {
        let vault = running.insert(Vault::start(rig).await);
        vault.serve(rig, &["kv/data/api"]).await;
        vault.write("kv/data/api", json!({ "data": { "token": TOKEN } })).await;
        rig.site.append("agent.toml", setting);
        rig.site.replace("connections/api.toml", "file:token", "vault:kv/api#token");
    };
    (Legate::start(peers, &peers.plain, from_vault).await, running.unwrap())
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

/// Measures the time from starting the agent to the result of its first job.
async fn start_to_ready(peers: &Peers) {
    let Legate { rig, control, agent, .. } = Legate::start(peers, &peers.plain, async |_| ()).await;
    drop(agent);
    let mut times = Vec::new();
    for _ in 0..11 {
        control.wait_for_instances(0).await;
        let (start, _agent) = (Instant::now(), rig.site.run_agent());
        while control.job(json!({ "connection": "api", "url": "/data" })).await["http"]["status"] != 200 {
            assert!(start.elapsed() < WAIT_TIMEOUT);
        }
        times.push(start.elapsed());
    }
    times.sort();
    println!("Time from starting the agent to its first result: {} ms", times[times.len() / 2].as_millis());
}
