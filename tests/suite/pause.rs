//! The kill switch either takes effect, or reports that it did not (LEGATE-SEC-005, LEGATE-SEC-015).

use legate_tests::*;
use serde_json::json;

const PAUSED: &str = "confirm_denied/paused no";

async fn read_and_write(link: &mut PlaneLink) -> [String; 2] {
    [link.call(get("/a")).await.outcome(), link.call(post("/a", "")).await.outcome()]
}

#[tokio::test]
async fn a_pause_is_refused_on_a_state_directory_that_no_agent_has_used() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    let refused = rig.site.legate(&["pause"]).await;
    assert_eq!(refused.status, 1);
    assert_contains(&refused.stdout, "`paused = true`");

    let (agent, mut link) = rig.start().await;
    assert_eq!(read_and_write(&mut link).await, ["200", "200"]);
    drop(agent);
    let while_stopped = rig.site.legate(&["pause"]).await;
    assert_contains(&while_stopped.stdout, "none has confirmed it");
    assert_eq!(while_stopped.status, 1);
    let (_agent, mut link) = rig.start().await;
    assert_eq!(read_and_write(&mut link).await, ["200", PAUSED]);
}

#[tokio::test]
async fn a_pause_names_the_replicas_that_it_did_not_stop_and_fails_where_state_is_not_persistent() {
    let mut rig = Rig::new().await;
    rig.approve_posts();
    rig.site.append("agent.toml", "[replicas]\ncount = 3");
    rig.site.set_env("LEGATE_REPLICA", "legate-1");
    let (agent, _link) = rig.start().await;
    // Run the command without `LEGATE_REPLICA`, because sudo does not pass the variable on.
    rig.site.env.clear();
    let paused = rig.site.legate(&["pause"]).await;
    assert_contains(
        &paused.stderr,
        "not stopped: legate-0, legate-2. To stop every replica, set `paused = true`",
    );
    paused.ok();
    rig.site.legate(&["resume"]).await.ok();
    drop(agent);

    rig.site.append("agent.toml", "state_lasts = false");
    let (_agent, mut link) = rig.start().await;
    let paused = rig.site.legate(&["pause"]).await;
    assert_eq!(paused.status, 1);
    assert_contains(&paused.stdout, "will not hold");
    assert_contains(&paused.stdout, "`paused = true`");
    assert_contains(&paused.stderr, "the other 2 of 3 replicas");
    assert_eq!(read_and_write(&mut link).await, ["200", PAUSED]);
}

#[tokio::test]
async fn a_pause_of_everything_stops_reads_too_even_one_that_has_passed_the_gates() {
    let rig = Rig::new().await;
    rig.approve_posts();
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(SECRET).held());
    let (agent, mut link) = rig.start().await;
    link.send(&[get("/a")]).await;
    rig.store.wait_for_requests(2).await;
    rig.site.legate(&["pause", "--all"]).await.ok();
    rig.store.release();
    assert_eq!(link.next().await.outcome(), PAUSED);
    link.inventory_where(|inventory| inventory["reads_paused"] == true).await;
    assert_contains(&rig.site.legate(&["pause"]).await.ok(), "reads and writes are paused");
    drop(agent);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(read_and_write(&mut link).await, [PAUSED; 2]);
    assert_eq!(link.call(check(json!({ "type": "tcp", "url": rig.origin.url() }))).await.outcome(), PAUSED);
    assert_contains(&rig.site.legate(&["call", "api", "/a"]).await.stderr, "every job is paused");
    assert!(rig.origin.requests().is_empty());
    rig.site.legate(&["resume"]).await.ok();
    assert_eq!(read_and_write(&mut link).await, ["200", "200"]);

    rig.site.write("agent.toml", format!("paused = \"all\"\n{}", rig.site.read("agent.toml")));
    assert_eq!(rig.site.legate(&["resume"]).await.status, 1);
    assert_eq!(read_and_write(&mut link).await, [PAUSED; 2]);
    assert_eq!(rig.site.status().await["reads_paused"], true);
}

#[tokio::test]
async fn writes_stop_while_agent_toml_is_broken_and_its_pause_is_still_read() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let good = rig.site.read("agent.toml");
    let (_agent, mut link) = rig.start().await;
    for (text, read) in [
        (Some(format!("paused = true\n{good}\n[limts]")), "200"),
        (Some(format!("{good}\nnot toml")), "200"),
        (Some(format!("paused = yes\n{good}")), "200"),
        (Some(format!("paused = \"all\"\n{good}\nnot toml")), PAUSED),
        (Some(format!("{good}\npaused = \"all\"")), PAUSED),
        (None, "200"),
    ] {
        match &text {
            Some(text) => rig.site.write("agent.toml", text),
            None => std::fs::remove_file(rig.site.path("agent.toml")).unwrap(),
        }
        assert_eq!(rig.site.legate(&["reload"]).await.status, 2);
        assert_eq!(read_and_write(&mut link).await, [read, PAUSED], "{text:?}");
        assert_eq!(rig.site.legate(&["resume"]).await.status, 1);
        rig.site.write("agent.toml", &good);
        rig.site.legate(&["reload"]).await.ok();
        assert_eq!(read_and_write(&mut link).await, ["200", "200"]);
    }
}

#[tokio::test]
async fn a_key_that_is_removed_beside_a_typo_is_no_longer_trusted() {
    let rig = Rig::new().await;
    let other = format!("\"{}\", ", FakePlane::start().await.key.public());
    rig.site.replace("agent.toml", "keys = [", &format!("keys = [{other}"));
    let _running = rig.start().await;
    rig.site.write("agent.toml", rig.site.read("agent.toml").replace(&other, "") + "not toml");
    assert_eq!(rig.plane.accept().await.hello["keys"], json!([rig.plane.key.public()]));
}

#[tokio::test]
async fn a_broken_allowlist_stops_writes_and_its_readable_deny_rules_hold() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let good = rig.site.read("allowlist.toml");
    let deny = "[[deny]]\nname = \"no-a\"\nnetworks = [\n  \"127.0.0.0/8\",\n]\npaths = \"/a\"\n";
    let (_agent, mut link) = rig.start().await;
    for text in [
        format!("{good}typo = 1\n{deny}"),
        format!("{good}paths = [\"/never-closed\n{deny}"),
        format!("{good}{deny}<<<<<<< HEAD\n"),
        format!("{deny}[[deny]]\nname = \"bad\"\nnetworks = \"nonsense\"\n{good}"),
        format!("{good}{deny}{deny}").replace('\n', "\r\n"),
        format!(
            "deny = [{{ name = \"x\" }}, {{ name = \"no-a\", networks = \"127.0.0.1\", paths = \"/a\" }}]\n{good}"
        ),
        format!("{good}{deny}[[test]]\nurl = \"{}/a\"\nexpect = \"allow\"", rig.origin.url()),
    ] {
        // The deny rule stays in force, even after a later edit makes that rule unreadable too.
        for text in [text.as_str(), "nonsense"] {
            rig.site.write("allowlist.toml", text);
            assert_eq!(rig.site.legate(&["reload"]).await.status, 2, "{text}");
            assert_eq!(link.call(get("/a")).await.outcome(), "network_blocked no", "{text}");
            let others = [link.call(get("/b")).await.outcome(), link.call(post("/b", "")).await.outcome()];
            assert_eq!(others, ["200", PAUSED], "{text}");
        }
        rig.site.write("allowlist.toml", &good);
        rig.site.legate(&["reload"]).await.ok();
        assert_eq!(read_and_write(&mut link).await, ["200", "200"]);
    }
}

#[tokio::test]
async fn a_comment_that_is_not_utf_8_hides_no_restriction() {
    let rig = Rig::new().await;
    let (_agent, mut link) = rig.start().await;
    let add = |file: &str, text: &str| {
        rig.site.write(file, [b"# M\xfcller\n", text.as_bytes(), rig.site.read(file).as_bytes()].concat())
    };
    add("allowlist.toml", "[[deny]]\nname = \"no\"\nnetworks = \"127.0.0.1\"\n");
    rig.site.legate(&["reload"]).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "network_blocked no");
    add("agent.toml", "paused = \"all\"\n");
    rig.site.legate(&["reload"]).await;
    assert_eq!(link.call(get("/a")).await.outcome(), PAUSED);
}

#[tokio::test]
async fn a_deleted_allowlist_allows_nothing() {
    let rig = Rig::new().await;
    let good = rig.site.read("allowlist.toml");
    let (_agent, mut link) = rig.start().await;
    std::fs::remove_file(rig.site.path("allowlist.toml")).unwrap();
    let is_closed = async || (link.call(get("/a")).await.outcome() == "network_blocked no").then_some(());
    until("the allowlist to close", is_closed).await;
    rig.site.write("allowlist.toml", format!("{good}typo = 1"));
    rig.site.legate(&["reload"]).await;
    assert_eq!(link.call(get("/a")).await.outcome(), "network_blocked no");
}
