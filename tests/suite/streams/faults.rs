//! Each fault ends or slows only its own stream (LEGATE-SEC-009, LEGATE-SEC-015).

use std::io::Write;

use legate_tests::*;
use serde_json::json;

use super::{BINARY, EVENTS, LARGE, noise, open, read_bytes, read_to_result};

async fn rig_with_watch(keys: &str) -> Rig {
    let rig = Rig::new().await;
    rig.api(&format!("{LARGE}{keys}"), "");
    rig.origin.on("/watch", |_| Reply::endless(EVENTS, ""));
    rig
}

#[tokio::test]
async fn open_streams_take_no_turn_from_jobs_and_have_their_own_limit() {
    let rig = rig_with_watch("").await;
    rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 1\nwaiting_jobs = 0\nopen_streams = 20");
    let (_agent, mut link) = rig.start().await;
    let free = rig.site.status().await["jobs"]["memory_free"].clone();
    let mut watches = Vec::new();
    while watches.len() < 20 {
        watches.push(open(&mut link, "/watch", 65_536).await);
    }
    assert_eq!(rig.site.status().await["jobs"]["streams"], 20);
    assert_eq!(link.call(get("/").streamed(1000)).await.outcome(), "200");
    assert_eq!(link.call(get("/watch").streamed(1000)).await.outcome(), "busy/streams yes");

    for watch in watches {
        link.control(json!({ "type": "cancel", "id": watch.id() })).await;
        assert_eq!(link.next().await.outcome(), "cancelled yes");
    }
    let jobs = &rig.site.status().await["jobs"];
    assert!(jobs["streams"] == 0 && jobs["memory_free"].as_u64() >= free.as_u64(), "{jobs}");
}

#[tokio::test]
async fn a_stream_still_counts_against_its_connections_concurrency() {
    let rig = rig_with_watch("concurrency = 1").await;
    let (_agent, mut link) = rig.start().await;
    open(&mut link, "/watch", 1000).await;
    assert_eq!(link.call(get("/").with("timeout_ms", 200)).await.outcome(), "timeout no");
}

#[tokio::test]
async fn streams_that_are_never_read_stay_within_the_budget_and_leave_room_for_jobs() {
    let rig = Rig::new().await;
    rig.api(LARGE, "");
    rig.site.append("agent.toml", "[limits]\nmemory = \"96MiB\"");
    rig.origin.on("/flood", |_| Reply::endless(EVENTS, "x".repeat(16 << 10)));
    let (agent, mut link) = rig.start().await;
    link.call(get("/")).await;
    let (idle, mut streams) = (agent.peak_memory_mib(), 0);
    let refusal = loop {
        link.send(&[get("/flood").streamed(0)]).await;
        match link.next().await {
            head if head.header["type"] == "head" => streams += 1,
            result => break result.outcome(),
        }
    };
    assert!(refusal == "busy/memory yes" && streams > 100, "{refusal} after {streams}");
    assert_eq!(link.call(get("/")).await.outcome(), "200");
    let grown = agent.peak_memory_mib() - idle;
    assert!(grown < 64, "{streams} streams took {grown} MiB");
}

#[tokio::test]
async fn a_compression_bomb_and_unlimited_credit_take_little_memory() {
    let rig = Rig::new().await;
    rig.api("max_response_bytes = \"200MiB\"", "");
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(&vec![0; 16 << 20]).unwrap();
    let member = encoder.finish().unwrap();
    rig.origin
        .on("/bomb", move |_| Reply::endless(&[BINARY[0], ("Content-Encoding", "gzip")], member.clone()));
    let (agent, mut link) = rig.start().await;
    link.call(get("/")).await;
    let idle = agent.peak_memory_mib();

    let job = open(&mut link, "/bomb", 1000).await;
    for _ in 0..100 {
        link.credit(&job, u32::MAX).await;
    }
    let result = loop {
        link.received.clear();
        let record = link.next().await;
        if record.header["type"] == "result" {
            break record;
        }
    };
    assert_eq!(result.outcome(), "size_exceeded/response yes");
    assert!(result.header["streamed_bytes"].as_u64().unwrap() > 190 << 20);
    let grown = agent.peak_memory_mib() - idle;
    assert!(grown < 16, "{grown} MiB");
}

#[tokio::test]
async fn a_stream_has_its_own_time_limit() {
    let rig = rig_with_watch("max_stream_time = \"300ms\"").await;
    rig.connection("plain", "kind = \"none\"");
    rig.site.append("agent.toml", "[limits]\njob_timeout = \"2s\"");
    rig.connection("long", "kind = \"none\"\nmax_stream_time = \"1h\"");
    let events = rig.origin.live("/events", EVENTS);
    let (agent, mut link) = rig.start().await;
    link.send(&[get("/events").on("long").streamed(1000)]).await;
    link.expect("head").await;

    for connection in ["api", "plain"] {
        link.send(&[get("/watch").on(connection).streamed(1000)]).await;
        link.expect("head").await;
        assert_eq!(link.next().await.outcome(), "timeout/stream yes");
    }
    agent.wait_for_log("raise the connection's `max_stream_time`").await;
    // The first stream has now outlived `job_timeout`.
    events.send("still open\n");
    assert_eq!(link.expect("data").await.text(), "still open\n");
}

#[tokio::test]
async fn a_cut_body_is_a_failure_and_its_unfinished_line_is_withheld() {
    let rig = Rig::new().await;
    let events = rig.origin.live("/events", EVENTS);
    let (_agent, mut link) = rig.start().await;
    open(&mut link, "/events", 1000).await;
    events.send(format!("whole line\n{}", &SECRET[..20]));
    drop(events);
    let (body, result) = read_to_result(&mut link).await;
    assert_eq!((&body[..], result.outcome().as_str()), (&b"whole line\n"[..], "fetch_failed/closed yes"));
}

#[tokio::test]
async fn a_withdrawn_permission_ends_only_the_streams_that_needed_it() {
    let rig = rig_with_watch("").await;
    rig.connection("other", "kind = \"none\"");
    rig.origin.on("/stalled", |_| Reply::endless(EVENTS, noise(1000)));
    let (_agent, mut link) = rig.start().await;
    let (stalled, watch) = (open(&mut link, "/stalled", 0).await, open(&mut link, "/watch", 1000).await);
    let other = get("/watch").on("other").streamed(1000);
    link.send(std::slice::from_ref(&other)).await;
    link.expect("head").await;

    let mut assert_ends = async |job: &Job, outcome: &str| {
        let result = link.next().await;
        assert_eq!((result.id(), result.outcome().as_str()), (job.id(), outcome));
    };
    rig.site.append(
        "allowlist.toml",
        "[[deny]]\nname = \"no\"\nnetworks = [\"127.0.0.0/8\"]\npaths = [\"/stalled\"]",
    );
    assert_ends(&stalled, "cancelled/policy yes").await;
    rig.site.legate(&["connections", "revoke", "api"]).await.ok();
    assert_ends(&watch, "cancelled/policy yes").await;
    rig.site.legate(&["pause", "--all"]).await.ok();
    assert_ends(&other, "confirm_denied/paused yes").await;
    rig.origin.wait_for_closed_sockets(3).await;
}

#[tokio::test]
async fn a_stream_ends_with_its_link() {
    let rig = rig_with_watch("").await;
    let (_agent, mut link) = rig.start().await;
    let job = open(&mut link, "/watch", 1000).await;
    drop(link);
    rig.origin.wait_for_closed_sockets(1).await;
    let mut link = rig.plane.accept().await;
    assert_eq!(link.call(get("/")).await.outcome(), "200");
    assert_eq!(rig.site.audit_of(job.id())[1]["reason"], "link");
}

#[tokio::test]
async fn a_drain_lets_a_download_finish_and_ends_an_idle_watch() {
    let rig = rig_with_watch("").await;
    rig.site.append("agent.toml", "[limits]\ndrain_timeout = \"1h\"");
    rig.origin.on("/file", |_| Reply::new(200, BINARY, noise(1 << 20)));
    let (mut agent, mut link) = rig.start().await;
    let (watch, download) = (open(&mut link, "/watch", 1000).await, open(&mut link, "/file", 1000).await);
    let start = read_bytes(&mut link, 1000).await;
    agent.terminate();
    link.expect("drain").await;
    let ended = link.next().await;
    assert_eq!((ended.id(), ended.outcome().as_str()), (watch.id(), "draining yes"));

    link.credit(&download, u32::MAX).await;
    let (rest, result) = read_to_result(&mut link).await;
    assert!([start, rest].concat() == noise(1 << 20) && result.outcome() == "200");
    assert_eq!(agent.exit_status().await, Some(0));
}

#[tokio::test]
async fn data_and_credit_that_were_not_asked_for_gain_nothing() {
    let rig = rig_with_watch("").await;
    let (_agent, mut link) = rig.start().await;
    let (unknown, ordinary) = (get("/"), get("/hold"));
    link.send(std::slice::from_ref(&ordinary)).await;
    for job in [&unknown, &ordinary] {
        link.data(job, b"smuggled", true).await;
        link.credit(job, u32::MAX).await;
    }
    rig.origin.release();
    assert_eq!((link.next().await.text(), rig.origin.last().body), ("released".into(), Vec::new()));

    let watch = open(&mut link, "/watch", 1000).await;
    link.data(&watch, b"GET /smuggled HTTP/1.1\r\n\r\n", false).await;
    assert_eq!(link.next().await.outcome(), "invalid_request/credit yes");
    let novel = get("/").with("stream", json!({ "credit": 1, "raw": true }));
    assert_eq!(link.call(novel).await.outcome(), "unsupported no");
    assert_eq!(rig.origin.count("/"), 2);
}

#[tokio::test]
async fn an_idle_stream_gives_back_its_credit_if_the_job_allows_that() {
    let rig = Rig::new().await;
    let events = rig.origin.live("/events", EVENTS);
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/events").with("stream", json!({ "credit": 1000, "min_credit": 4 }))]).await;
    link.expect("head").await;
    assert_eq!(link.expect("surplus").await.header["bytes"], 996);
    events.send("0123456789\n");
    assert_eq!(link.expect("data").await.text(), "0123");
}

#[tokio::test]
async fn a_stream_ends_when_its_connection_expires() {
    let rig = rig_with_watch("").await;
    let (_agent, mut link) = rig.start().await;
    // On a slow machine the connection may expire before the stream opens, so each attempt allows more time.
    for seconds in [2, 8, 32] {
        let expires = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        rig.api(&format!("{LARGE}expires = \"{expires}\""), "");
        rig.site.legate(&["reload"]).await.ok();
        if link.call(get("/watch").streamed(1000)).await.header["type"] == "head" {
            break;
        }
    }
    assert_eq!(link.next().await.outcome(), "cancelled/policy yes");
}
