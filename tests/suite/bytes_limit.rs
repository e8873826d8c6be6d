//! `bytes_limit` caps what leaves, in whole responses and in streams (LEGATE-SEC-027).

use legate_tests::*;

use crate::streams::read_to_result;

async fn rig_with(limit: &str) -> Rig {
    let rig = Rig::new().await;
    rig.api(&format!("bytes_limit = \"{limit}\"\nmax_response_bytes = \"20GiB\""), "");
    rig.origin.on("/bytes/", |request| Reply::ok("a".repeat(request.target()[7..].parse().unwrap())));
    rig
}

async fn outcomes(link: &mut PlaneLink, sizes: &[usize]) -> Vec<String> {
    let mut outcomes = Vec::new();
    for size in sizes {
        outcomes.push(link.call(get(&format!("/bytes/{size}"))).await.outcome());
    }
    outcomes
}

#[tokio::test]
async fn a_response_that_does_not_fit_is_withheld_and_the_count_survives_a_crash() {
    let rig = rig_with("1000/1d").await;
    let (agent, mut link) = rig.start().await;
    assert_eq!(
        outcomes(&mut link, &[1001, 600, 401]).await,
        ["size_exceeded/bytes_limit yes", "200", "busy/bytes_limit yes"]
    );
    drop(agent);
    let (_agent, mut link) = rig.start().await;
    assert_eq!(outcomes(&mut link, &[401, 400]).await, ["busy/bytes_limit yes", "200"]);

    let requests = rig.origin.requests().len();
    let refused = link.call(get("/bytes/10")).await;
    assert_eq!((refused.outcome().as_str(), rig.origin.requests().len()), ("busy/bytes_limit no", requests));
    assert!(refused.header["error"]["retry_after_ms"].as_u64().unwrap() > 23 * 3_600_000);
    assert_eq!(
        rig.site.legate(&["audit", "summary", "--json"]).await.json()["total"]["response_bytes"],
        1000
    );
}

#[tokio::test]
async fn concurrent_streams_are_cut_before_they_pass_the_limit_together() {
    let rig = rig_with("4MiB/1h").await;
    rig.origin.on("/endless", |_| Reply::endless(&[("Content-Type", "text/plain")], "a line\n".repeat(1000)));
    let (_agent, mut link) = rig.start().await;
    link.send(&[(); 3].map(|()| get("/endless").streamed(8 << 20))).await;
    let mut total = 0;
    for _ in 0..3 {
        let (body, result) = read_to_result(&mut link).await;
        assert_contains(&result.outcome(), "/bytes_limit");
        total += body.len();
    }
    assert!(total <= 4 << 20, "{total}");

    let rig = rig_with("1000/1h").await;
    let (live, (_agent, mut link)) =
        (rig.origin.live("/live", &[("Content-Type", "text/event-stream")]), rig.start().await);
    crate::streams::open(&mut link, "/live", 1 << 20).await;
    let event = format!("data: {}\n\n", "a word ".repeat(50));
    for _ in 0..2 {
        live.send(&event);
        crate::streams::read_bytes(&mut link, event.len()).await;
    }
    live.send(&event);
    let (rest, result) = read_to_result(&mut link).await;
    assert_eq!((rest.len(), result.outcome().as_str()), (0, "busy/bytes_limit yes"));
}

#[tokio::test]
async fn headers_are_not_a_way_around_the_limit() {
    let rig = rig_with("1000/1d").await;
    rig.origin.on("/head", |_| Reply::new(200, &[("X-Next-Cursor", &"a".repeat(600))], ""));
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/head").method("HEAD")).await.outcome(), "200");
    assert_eq!(link.call(get("/head").method("HEAD")).await.outcome(), "busy/bytes_limit yes");
}

#[tokio::test]
async fn each_replica_has_a_share_and_a_replaced_one_starts_with_none() {
    let mut rig = rig_with("1000/1d").await;
    rig.site.append("agent.toml", "[replicas]\ncount = 2");
    rig.site.set_env("LEGATE_REPLICA", 1);
    let (agent, mut link) = rig.start().await;
    assert_eq!(outcomes(&mut link, &[500, 10]).await, ["200", "busy/bytes_limit no"]);
    drop(agent);

    std::fs::remove_dir_all(rig.site.state_dir()).unwrap();
    rig.site.append("agent.toml", "state_lasts = false");
    let (agent, mut link) = rig.start().await;
    assert_eq!(outcomes(&mut link, &[10]).await, ["busy/bytes_limit no"]);
    assert_contains(&agent.log(), "cannot know what was sent before it started");
}

#[tokio::test]
async fn a_job_moves_to_a_replica_that_has_some_of_its_share_left() {
    let rig = rig_with("1000/1d").await;
    let (control, mut replicas) = (Control::start(&rig).await, Vec::new());
    for _ in 0..2 {
        let (site, relay) = control.replica_behind_relay(&rig).await;
        replicas.push((site.run_agent(), site, relay));
        control.wait_for_instances(replicas.len()).await;
    }
    let mut sent = Vec::new();
    for _ in 0..5 {
        let result = control.job(serde_json::json!({ "connection": "api", "url": "/bytes/990" })).await;
        sent.push(result["error"]["sent"].as_str().unwrap_or("ok").to_owned());
    }
    // Each replica withholds one response, and from then on counts its last 10 bytes as spent.
    assert_eq!(sent, ["ok", "yes", "ok", "yes", "no"]);
}
