//! Queues and memory stay bounded, whatever the control plane or a target sends (LEGATE-SEC-009).

use std::collections::BTreeMap;

use legate_tests::*;

const BUDGET_MIB: u64 = 96;
/// The part of the memory budget that is reserved for receiving a large message.
const RECEIVING_MIB: u64 = 32;

pub(crate) fn tally(results: &[ReceivedRecord]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    results.iter().for_each(|result| *counts.entry(result.outcome()).or_default() += 1);
    counts
}

/// Starts an agent with the smallest memory budget. Also returns its peak memory before any job, in MiB.
pub(crate) async fn start_cold_on_a_budget(rig: &Rig) -> (Process, PlaneLink, u64) {
    rig.site.append("agent.toml", &format!("[limits]\nmemory = \"{BUDGET_MIB}MiB\""));
    let (agent, link) = rig.start().await;
    let idle = agent.peak_data_mib();
    (agent, link, idle)
}

/// Like `start_cold_on_a_budget`, but measures the memory after the agent has served one job.
async fn start_on_a_budget(rig: &Rig) -> (Process, PlaneLink, u64) {
    let (agent, mut link, _) = start_cold_on_a_budget(rig).await;
    link.call(get("/a")).await;
    let idle = agent.peak_data_mib();
    (agent, link, idle)
}

#[track_caller]
pub(crate) fn assert_growth_within(limit_mib: u64, agent: &Process, idle: u64) {
    let grown = agent.peak_data_mib().saturating_sub(idle);
    println!("grew by {grown} MiB");
    assert!(grown <= limit_mib, "grew by {grown} MiB");
}

#[tokio::test]
async fn past_the_queue_jobs_get_busy() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 2\nwaiting_jobs = 3");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..9).map(|_| get("/hold")))).await;
    let refused = link.next_records(4).await;
    assert_eq!(tally(&refused), [("busy/queue no".into(), 4)].into());
    assert!(refused[0].header["error"]["retry_after_ms"].is_u64());

    rig.origin.wait_for_requests(2).await;
    rig.origin.release();
    assert_eq!(tally(&link.next_records(5).await), [("200".into(), 5)].into());
    assert_eq!(rig.origin.sockets(), 2);
}

#[tokio::test]
async fn a_17_mib_response_fails_alone() {
    let rig = Rig::new().await;
    rig.origin.on("/huge", |_| Reply::chunked(&vec![b'x'; 17 << 20], 1 << 20));
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/huge"), get("/small")]).await;
    assert_eq!(
        tally(&link.next_records(2).await),
        [("200".into(), 1), ("size_exceeded/response yes".into(), 1)].into()
    );
}

#[tokio::test]
async fn large_requests_past_the_budget_get_busy() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (agent, mut link, idle) = start_on_a_budget(&rig).await;
    for _ in 0..15 {
        link.send(&[post("/hold", vec![1; 7 << 20]), post("/hold", vec![2; 8 << 20])]).await;
    }
    let refused = tally(&link.next_records(27).await);
    assert_eq!(refused, [("busy/memory no".into(), 27)].into());
    rig.origin.release();
    assert_eq!(tally(&link.next_records(3).await), [("200".into(), 3)].into());
    assert_growth_within(BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn large_responses_that_the_control_plane_does_not_read_stay_within_the_budget() {
    let rig = Rig::new().await;
    rig.api("max_response_bytes = \"8MiB\"", "");
    let body = crate::http::gzip(&[&vec![b' '; 7 << 20][..], b"%25\\\\", SECRET.as_bytes()].concat());
    rig.origin.on("/big", move |_| Reply::new(200, &[("Content-Encoding", "gzip")], &body));
    let (agent, mut link, idle) = start_on_a_budget(&rig).await;
    link.send(&Vec::from_iter((0..20).map(|_| get("/big")))).await;
    rig.origin.wait_for_requests(21).await;
    until("the budget to fill", async || (rig.site.audit_events("job").len() > 3).then_some(())).await;
    assert_eq!(tally(&link.next_records(20).await), [("200".into(), 20)].into());
    assert_growth_within(BUDGET_MIB - RECEIVING_MIB, &agent, idle);
    assert_eq!(link.call(get("/big")).await.outcome(), "200");
}

#[tokio::test]
async fn large_responses_wait_for_memory_however_they_are_framed() {
    let rig = Rig::new().await;
    rig.api("max_response_bytes = \"8MiB\"", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]");
    let body = vec![b' '; 8 << 20];
    let (declared, chunked) = (Reply::ok(&body), Reply::chunked(&body, 1 << 20));
    rig.origin.on("/declared", move |_| declared.clone());
    rig.origin.on("/chunked", move |_| chunked.clone());
    let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(2 << 20));
    let (gzip, many) = (crate::http::gzip(&noise), Reply::chunked(&noise[..1 << 20], 16 << 10));
    rig.origin.on("/gzip", move |_| Reply::new(200, &[("Content-Encoding", "gzip")], &gzip));
    rig.origin.on("/many", move |_| many.clone());
    let (agent, mut link, idle) = start_on_a_budget(&rig).await;
    for (path, count) in [("/declared", 16), ("/chunked", 16), ("/gzip", 24), ("/many", 64), ("/write", 16)] {
        link.send(&Vec::from_iter(
            (0..count).map(|_| if path == "/write" { post(path, "") } else { get(path) }),
        ))
        .await;
        assert_eq!(tally(&link.next_records(count).await), [("200".into(), count)].into(), "{path}");
    }
    assert_growth_within(BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn a_message_of_countless_tiny_records_stays_within_the_budget() {
    let rig = Rig::new().await;
    let (agent, mut link, idle) = start_on_a_budget(&rig).await;
    link.send_records([raw_record("{}", b"").repeat(500_000)]).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_growth_within(BUDGET_MIB, &agent, idle);
}

#[tokio::test]
async fn a_slow_target_or_consumer_does_not_shut_the_others_out() {
    let rig = Rig::new().await;
    let other = Origin::start(Some(rig.pki.for_loopback().server())).await;
    rig.site.write("connections/other.toml", format!("kind = \"none\"\norigins = \"{}\"", other.url()));
    rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 8\nwaiting_jobs = 8");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..17).map(|_| get("/hold")))).await;
    assert_eq!(link.next().await.outcome(), "busy/queue no");
    rig.origin.wait_for_requests(8).await;

    assert_eq!(link.call(get("/a").on("other")).await.outcome(), "200");
    assert_eq!(link.call(get("/a").with("consumer", "another")).await.outcome(), "200");
    assert_eq!(rig.origin.count("/hold"), 8);
}

#[tokio::test]
async fn a_costly_response_holds_up_neither_its_deadline_nor_other_jobs() {
    let rig = Rig::new().await;
    rig.api("max_response_bytes = \"8MiB\"", "");
    let body = crate::http::gzip(&[&b"%25\\\\&amp;\0"[..], &b"fd00:".repeat(1_600_000)].concat());
    rig.origin.on("/costly", move |_| Reply::new(200, &[("Content-Encoding", "gzip")], &body).then_close());
    let (_agent, mut link) = rig.start().await;
    link.send(&[get("/costly").with("audience", "model").with("id", "costly")]).await;
    rig.origin.wait_for_closed_sockets(1).await;
    assert_eq!(link.call(get("/small")).await.outcome(), "200");
    link.control(serde_json::json!({ "type": "cancel", "id": "costly" })).await;
    assert_eq!(link.next().await.outcome(), "cancelled yes");
}

#[tokio::test]
async fn a_control_plane_that_floods_and_never_reads_is_stopped_by_its_own_backlog() {
    let rig = Rig::new().await;
    rig.observe();
    let (agent, mut link, idle) = start_on_a_budget(&rig).await;
    let flood = async {
        for _ in 0..2000 {
            link.send(&Vec::from_iter((0..1000).map(|_| get("/a").on("absent")))).await;
        }
    };
    let mut unchanged = (String::new(), 0);
    let stopped_reading = until("the agent to stop reading", async || {
        let metrics = rig.observed(&agent, "/metrics").await.1;
        unchanged = if metrics == unchanged.0 { (metrics, unchanged.1 + 1) } else { (metrics, 0) };
        (unchanged.1 >= 20).then_some(())
    });
    tokio::select! {
        () = flood => panic!("the agent took two million jobs with no way to answer them"),
        () = stopped_reading => assert_growth_within(BUDGET_MIB, &agent, idle),
    }
}
