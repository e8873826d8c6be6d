//! The overview, waiting writes and the kill switch on the admin page (LEGATE-SEC-019).

use legate_tests::*;

#[tokio::test]
async fn the_overview_follows_the_agent_its_stores_and_its_files() {
    let rig = Rig::new().await;
    let page = AdminPage::signed_in(&rig.site).await;
    page.get("overview")
        .await
        .assert_shows("no agent is running")
        .assert_shows("No calls yet")
        .assert_shows("vault Vault http://127.0.0.1");

    let (_agent, mut link) = rig.start().await;
    rig.origin.on("/down", |_| Reply::hang_up());
    for job in [get("/a"), get("/a"), post("/a", ""), get("/down")] {
        link.call(job).await;
    }
    let (overview, status) = (page.get("overview").await, rig.site.status().await);
    overview
        .assert_shows("Link Up")
        .assert_shows("Nothing needs attention.")
        .assert_shows("2 answered 1 refused 1 failed")
        .assert_shows(&status["policy"]["digest"].as_str().unwrap()[7..19]);
    rig.store.on("/v1/", |_| Reply::new(403, &[], "{}"));
    let checked = page.submit(&overview, "check-stores", &[]).await;
    assert!(
        checked.html.contains("good\" role=\"status\">Store file")
            && checked.html.contains("bad\" role=\"status\">Store vault")
    );
}

#[tokio::test]
async fn a_write_is_denied_from_the_list_and_the_kill_switch_needs_no_good_file() {
    let rig = Rig::new().await;
    rig.api(
        "unapproved_writes = \"ask\"",
        "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/notes\"]\nlimit = \"5/1m\"",
    );
    let (_agent, mut link) = rig.start().await;
    link.call(post("/deploy", "")).await;
    let page = AdminPage::signed_in(&rig.site).await;
    let listed = page.get("writes").await;
    listed.assert_shows("1 waiting").assert_shows("api POST /notes, up to 5/");
    page.submit(&listed, "decide", &[("answer", "deny")]).await.assert_shows("Denied.");
    assert!(link.next().await.outcome().starts_with("confirm_denied"));
    page.submit(&listed, "decide", &[("answer", "allow")]).await.assert_shows("no longer waits");

    let good = rig.site.read("allowlist.toml");
    rig.site.write("allowlist.toml", "[[allow");
    let page = AdminPage::signed_in(&rig.site).await;
    page.get("allowlist").await.assert_shows("allowlist.toml:1");
    let paused = page.submit(&page.get("writes").await, "pause", &[("writes", "pause")]).await;
    assert_eq!(link.call(post("/notes", "")).await.outcome(), "confirm_denied/paused no");
    let resumed = page.submit(paused.assert_shows("Resume writes"), "pause", &[("writes", "resume")]).await;
    resumed.assert_shows("Writes stay paused while agent.toml or the allowlist is broken");
    let paused = page.submit(&resumed, "pause", &[("writes", "pause-all")]).await;
    assert_eq!(link.call(get("/notes")).await.outcome(), "confirm_denied/paused no");
    rig.site.write("allowlist.toml", good);
    page.submit(paused.assert_shows("Resume reads and writes"), "pause", &[("writes", "resume")])
        .await
        .assert_shows("Writes may run again");
    assert_eq!(
        (link.call(post("/notes", "")).await.outcome(), rig.origin.count("/deploy")),
        ("200".into(), 0)
    );
}
