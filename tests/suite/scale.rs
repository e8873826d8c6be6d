//! Stalled targets, busy neighbours and large policies do not affect healthy calls (LEGATE-SEC-009, LEGATE-SEC-015).

use legate_tests::*;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::limits::tally;
use crate::reload::wait_for_outcome;

#[tokio::test]
async fn stalled_targets_leave_room_for_a_healthy_one() {
    for (targets, calls, running) in [(5, 300, 96), (50, 2, 100)] {
        let rig = Rig::new().await;
        (0..targets).for_each(|n| rig.connection(&format!("stalled{n}"), "kind = \"none\""));
        let (_agent, mut link) = rig.start().await;
        for n in 0..targets {
            link.send(&Vec::from_iter((0..calls).map(|_| get("/hold").on(&format!("stalled{n}"))))).await;
        }
        rig.origin.wait_for_requests(running).await;
        let healthy = Vec::from_iter((0..20).map(|n| get("/a").with("id", format!("healthy-{n}"))));
        link.send(&healthy).await;
        let mut results = Vec::new();
        while results.len() < healthy.len() {
            results.extend(Some(link.next().await).filter(|result| result.id().starts_with("healthy")));
        }
        assert_eq!(tally(&results), [("200".into(), 20)].into());
        assert_eq!(rig.origin.count("/hold"), running);
    }
}

#[tokio::test]
async fn stalled_writes_leave_memory_for_the_writes_of_another_connection() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.connection("stalled", "kind = \"none\"\nmax_response_bytes = \"8MiB\"\nstanding = [{ methods = [\"POST\"], paths = [\"/hold\"] }]");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..30).map(|_| post("/hold", "").on("stalled")))).await;
    rig.origin.wait_for_requests(7).await;
    link.send(&Vec::from_iter((0..20).map(|_| post("/a", "")))).await;
    assert_eq!(tally(&link.next_records(20).await), [("200".into(), 20)].into());
    assert!(rig.origin.count("/hold") <= 8);
}

#[tokio::test]
async fn a_connections_concurrency_counts_only_its_own_calls() {
    let rig = Rig::new().await;
    rig.connection("capped", "kind = \"none\"\nconcurrency = 2");
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..100).map(|_| get("/hold")))).await;
    rig.origin.wait_for_requests(64).await;
    assert_eq!(link.call(get("/a").on("capped")).await.outcome(), "200");

    link.send(&Vec::from_iter((0..2).map(|_| get("/hold").on("capped")))).await;
    rig.origin.wait_for_requests(67).await;
    assert_eq!(link.call(get("/a").on("capped").with("timeout_ms", 200)).await.outcome(), "timeout no");
}

#[tokio::test]
async fn without_file_descriptors_only_a_changed_connection_stops_and_only_for_that_time() {
    let rig = Rig::new().await;
    ["steady", "edited"].into_iter().for_each(|name| rig.connection(name, "kind = \"none\""));
    let (agent, mut link) = rig.start().await;
    let set_limit = |limit| prlimit(Pid::from_raw(agent.id() as i32), Resource::Nofile, limit).unwrap();
    let usual = rustix::process::getrlimit(Resource::Nofile).maximum;
    set_limit(Rlimit { current: Some(0), maximum: usual });

    rig.site.append("connections/edited.toml", "# An edit.");
    agent.signal(Signal::HUP);
    agent.wait_for_log("Too many open files").await;
    let outcome = link.call(get("/a").on("steady")).await.outcome();
    assert!(!outcome.starts_with("not_approved"), "{outcome}");
    assert_eq!(link.call(get("/a").on("edited")).await.outcome(), "not_approved/unknown no");

    rig.site.append("allowlist.toml", "# An edit that could have removed a rule.");
    agent.wait_for_log("allowlist.toml: cannot be read: Too many open files").await;
    assert_eq!(link.call(get("/a").on("steady")).await.outcome(), "confirm_denied/paused no");

    set_limit(Rlimit { current: usual, maximum: usual });
    wait_for_outcome(&mut link, || get("/a").on("edited"), "200").await;
    wait_for_outcome(&mut link, || get("/a").on("steady"), "200").await;
}

#[tokio::test]
async fn in_a_large_policy_an_edit_in_place_and_a_removal_take_effect() {
    let rig = Rig::new().await;
    (0..300).for_each(|n| rig.connection(&format!("c{n}"), "kind = \"none\""));
    let (_agent, mut link) = rig.start().await;
    rig.site.legate(&["reload"]).await.ok();
    std::fs::write(rig.site.path("connections/c7.toml"), "revoked_at = 2026-01-01T00:00:00Z").unwrap();
    wait_for_outcome(&mut link, || get("/a").on("c7"), "not_approved/revoked no").await;
    std::fs::remove_file(rig.site.path("connections/c8.toml")).unwrap();
    wait_for_outcome(&mut link, || get("/a").on("c8"), "not_approved/unknown no").await;
    assert_eq!(link.call(get("/a").on("c9")).await.outcome(), "200");
}

#[tokio::test]
async fn an_inventory_that_is_too_large_leaves_out_the_largest_connections_and_says_so() {
    let rig = Rig::new().await;
    let device = |n| {
        let address = format!("10.200.{}.{}", n / 250, n % 250 + 1);
        format!("[[device]]\nname = \"{n:060}\"\naddress = \"{address}\"\npin = \"sha256:{n:064x}\"\n")
    };
    rig.site.append("allowlist.toml", &String::from_iter((0..1000).map(device)));
    (0..100).for_each(|n| {
        rig.site.write(&format!("connections/fleet{n:02}.toml"), "kind = \"none\"\ndevices = [\"0*\"]")
    });
    let (_agent, mut link) = rig.start().await;
    let inventory = link.inventory_where(|inventory| !inventory.is_null()).await;
    let listed = inventory["connections"].as_array().unwrap();
    assert_eq!(listed[0]["name"], "api");

    let status = rig.site.legate(&["status", "--json"]).await;
    let left_out =
        status.stdout.parse::<serde_json::Value>().unwrap()["not_in_inventory"].as_array().unwrap().len();
    assert!((1..10).contains(&left_out) && listed.len() + left_out == 101, "{left_out}");
    assert_contains(&rig.site.legate(&["status"]).await.stdout, "the platform is not told about fleet");
}
