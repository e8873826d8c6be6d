//! Tests edits to the configuration while the agent runs (LEGATE-SEC-015).

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use legate_tests::*;
use rustix::process::Signal;

const DENY_A: &str = "[[deny]]\nname = \"no-a\"\nnetworks = \"127.0.0.0/8\"\npaths = \"/a\"";

pub(crate) async fn wait_for_outcome(link: &mut PlaneLink, job: impl Fn() -> Job, outcome: &str) {
    until(outcome, async || (link.call(job()).await.outcome() == outcome).then_some(())).await;
}

#[tokio::test]
async fn a_saved_file_holds_by_itself_on_pooled_sockets_too() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    let allowed = rig.site.read("allowlist.toml");
    rig.site.append("allowlist.toml", DENY_A);
    wait_for_outcome(&mut link, || get("/a"), "network_blocked no").await;
    assert_eq!(rig.origin.sockets(), 1);

    // Write the file in place, as some editors do.
    std::fs::write(rig.site.path("allowlist.toml"), allowed).unwrap();
    wait_for_outcome(&mut link, || get("/a"), "200").await;
    // Count the sockets again, because a job that was running during the first reload has closed its socket.
    let sockets_before = rig.origin.sockets();
    rig.bearer("new", "vault:kv/api#token");
    std::fs::remove_file(rig.site.path("connections/api.toml")).unwrap();
    wait_for_outcome(&mut link, || get("/a"), "not_approved/unknown no").await;
    assert_eq!(rig.origin.sockets(), sockets_before);
    wait_for_outcome(&mut link, || get("/a").on("new"), "200").await;

    let digests: Vec<_> =
        rig.site.audit_events("policy").iter().map(|line| line["digest"].to_string()).collect();
    assert!(digests[0] == digests[2] && digests[0] != digests[1], "{digests:?}");
}

#[tokio::test]
async fn a_config_map_swaps_twice_and_then_to_a_broken_allowlist() {
    let rig = Rig::new().await;
    rig.observe();
    let good = rig.site.read("allowlist.toml");
    let swap = |version: &str, text: &str| {
        rig.site.write(&format!("{version}/allowlist.toml"), text);
        symlink(version, rig.site.path("..data_tmp")).unwrap();
        std::fs::rename(rig.site.path("..data_tmp"), rig.site.path("..data")).unwrap();
    };
    swap("..1", &good);
    std::fs::remove_file(rig.site.path("allowlist.toml")).unwrap();
    symlink("..data/allowlist.toml", rig.site.path("allowlist.toml")).unwrap();
    let (agent, mut link) = rig.start().await;

    swap("..2", "");
    wait_for_outcome(&mut link, || get("/b"), "network_blocked no").await;
    swap("..3", &format!("{good}{DENY_A}"));
    wait_for_outcome(&mut link, || get("/b"), "200").await;
    swap("..4", &good.replace("127.0.0.0/8", "127.0.0.1/8"));
    assert_contains(&agent.wait_for_log("ERROR").await, "allowlist.toml:3: ");
    assert_eq!(
        [link.call(get("/b")).await.outcome(), link.call(get("/a")).await.outcome()],
        ["200", "network_blocked no"]
    );

    let status = rig.site.legate(&["status"]).await;
    assert_eq!((status.status, rig.site.legate(&["reload"]).await.status), (1, 2));
    assert_contains(&status.stdout, "attention not in force: ");
    assert_contains(&rig.observed(&agent, "/metrics").await.1, "\nlegate_policy_problems 1\n");

    swap("..5", &good);
    rig.site.legate(&["reload"]).await.ok();
    assert_contains(&rig.site.legate(&["status"]).await.ok(), "up since");
    assert_contains(&rig.observed(&agent, "/metrics").await.1, "\nlegate_policy_problems 0\n");
}

#[tokio::test]
async fn each_connection_file_loads_independently_whatever_else_is_broken() {
    let rig = Rig::new().await;
    ["broken", "revoked"].iter().for_each(|name| rig.bearer(name, "vault:kv/api#token"));
    let (_agent, mut link) = rig.start().await;
    rig.site.write("allowlist.toml", "nonsense");
    rig.site.append("connections/broken.toml", "nonsense");
    rig.site.write("connections/revoked.toml", "revoked_at = 2026-01-01");
    rig.site.append("agent.toml", "[limits]\nconcurrent_jobs = 9");

    let report = rig.site.legate(&["reload", "--json"]).await.json();
    assert_eq!(
        (report["problems"].as_array().unwrap().len(), report["needs_restart"].as_bool()),
        (2, Some(true))
    );
    for (connection, outcome) in
        [("api", "200"), ("broken", "not_approved/unknown no"), ("revoked", "not_approved/revoked no")]
    {
        assert_eq!(link.call(get("/a").on(connection)).await.outcome(), outcome);
    }
}

#[tokio::test]
async fn sighup_reads_what_is_not_watched() {
    let rig = Rig::new().await;
    let private = Pki::new("Private");
    rig.origin.set_tls(private.for_loopback().server());
    rig.site.write("own-ca.pem", rig.pki.pem());
    rig.api("", "[tls]\nca_files = \"own-ca.pem\"");
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "tls_failed no");
    rig.site.write("own-ca.pem", private.pem());
    agent.signal(Signal::HUP);
    wait_for_outcome(&mut link, || get("/a"), "200").await;
}

#[tokio::test]
async fn a_job_that_has_passed_the_gates_is_judged_again_before_it_is_sent() {
    let rig = Rig::new().await;
    ["narrowed", "widened"].iter().for_each(|name| rig.bearer(name, "vault:kv/api#token"));
    rig.store.on("/v1/kv/", |_| Rig::vault_reply(SECRET).held());
    let (_agent, mut link) = rig.start().await;
    link.send(
        &[("api", "/a"), ("narrowed", "/b"), ("widened", "/c")]
            .map(|(name, path)| get(path).on(name).with("id", name)),
    )
    .await;
    until("the read", async || (rig.store.count("/v1/kv/") == 1).then_some(())).await;

    rig.site.append("allowlist.toml", DENY_A);
    rig.site.replace("connections/narrowed.toml", "kind", "paths = \"/other\"\nkind");
    rig.site.append("connections/widened.toml", "[headers]\nX-New = \"1\"");
    rig.site.legate(&["reload"]).await.ok();
    rig.store.release();
    let mut outcomes: Vec<_> = link
        .next_records(3)
        .await
        .iter()
        .map(|result| format!("{} {}", result.id(), result.outcome()))
        .collect();
    outcomes.sort();
    assert_eq!(outcomes, ["api network_blocked no", "narrowed outside_connection/path no", "widened 200"]);
    assert_eq!((rig.origin.requests().len(), rig.origin.last().headers("x-new")), (1, vec!["1"]));
}

#[tokio::test]
async fn a_job_that_a_reload_overtakes_sends_nothing_on_a_pooled_socket() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    rig.store.on("/v1/kv/", |_| Rig::vault_reply(SECRET).held());
    link.send(&[get("/a")]).await;
    until("the second read", async || (rig.store.count("/v1/kv/") == 2).then_some(())).await;

    rig.site.append("allowlist.toml", DENY_A);
    rig.site.legate(&["reload"]).await.ok();
    rig.store.release();
    assert_eq!(link.next_records(1).await[0].outcome(), "network_blocked no");
    assert_eq!((rig.origin.sockets(), rig.origin.count("/a")), (1, 1));
    assert_eq!(link.call(get("/b")).await.outcome(), "200");
}

#[tokio::test]
async fn a_thousand_reloads_under_load_fail_no_allowed_job_and_pass_no_denied_one() {
    let rig = Rig::new().await;
    rig.site.write("secrets/token", "token");
    rig.bearer("api", "file:token");
    rig.site.append("allowlist.toml", DENY_A);
    let (allowlist, connection, done) =
        (rig.site.read("allowlist.toml"), rig.site.read("connections/api.toml"), AtomicBool::new(false));
    let (_agent, mut link) = rig.start().await;

    let edit = async {
        for round in 0..1000 {
            rig.site.write(
                "allowlist.toml",
                format!("{allowlist}[[deny]]\nname = \"r{round}\"\nhosts = \"r{round}.test\""),
            );
            rig.site.write(
                "connections/api.toml",
                format!("max_request_bytes = {}\n{connection}", round / 2 + 1),
            );
            rig.site.legate(&["reload"]).await.ok();
        }
        done.store(true, Ordering::SeqCst);
    };
    let load = async {
        while !done.load(Ordering::SeqCst) {
            let jobs = ["/a", "/b", "/b", "/b"].map(get);
            link.send(&jobs).await;
            for result in link.next_records(jobs.len()).await {
                assert_eq!(
                    result.outcome(),
                    if result.id() == jobs[0].id() { "network_blocked no" } else { "200" }
                );
            }
        }
    };
    tokio::join!(edit, load);
    println!("{} allowed jobs", rig.origin.count("/b"));
    assert!(rig.site.audit_events("policy").len() > 1000 && rig.origin.count("/b") > 1000);
    assert_eq!(rig.origin.count("/a"), 0);
}

#[tokio::test]
async fn no_rule_opens_the_agents_own_listener() {
    let rig = Rig::new().await;
    rig.observe();
    rig.site.append("allowlist.toml", "plain_http = true");
    let (agent, mut link) = rig.start().await;
    let own = agent.wait_for_log("health and metrics are at").await.rsplit(' ').next().unwrap().to_owned();
    rig.site.write("connections/own.toml", format!("kind = \"none\"\norigins = \"{own}\""));
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/metrics").on("own")).await.outcome(), "network_blocked no");
}

#[tokio::test]
async fn a_connection_file_that_never_settles_stops_serving() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let rewrite_and_call = async || {
        std::fs::write(rig.site.path("connections/api.toml"), "revoked_at = 2026-01-01").unwrap();
        link.call(get("/a")).await.outcome().starts_with("not_approved").then_some(())
    };
    until("the connection to stop serving", rewrite_and_call).await;
}

#[tokio::test]
async fn a_file_that_is_deleted_right_after_a_reload_stops_serving() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let names = Vec::from_iter((0..4).map(|number| format!("brief-{number}")));
    for name in &names {
        rig.bearer(name, "vault:kv/api#token");
        rig.site.legate(&["reload"]).await.ok();
        std::fs::remove_file(rig.site.path(&format!("connections/{name}.toml"))).unwrap();
        wait_for_outcome(&mut link, || get("/a").on(name), "not_approved/unknown no").await;
    }
}
