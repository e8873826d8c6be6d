//! The agent as a strict container runs it.

use std::os::unix::fs::PermissionsExt;

use legate_tests::lab::tool;
use legate_tests::*;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn it_runs_as_an_unknown_user_with_no_home_where_only_the_state_directory_is_writable() {
    let rig = Rig::new().await;
    rig.site.write("secrets/token", "from-a-mount");
    rig.bearer("api", "file:token");
    for (file, mode) in [("secrets/token", 0o440), ("link-token", 0o644)] {
        std::fs::set_permissions(rig.site.path(file), PermissionsExt::from_mode(mode)).unwrap();
    }
    let state = rig.site.state_dir();
    std::fs::create_dir(&state).unwrap();
    let script = r#"
        for point in $(awk '{ print $2 }' /proc/self/mounts); do mount -o remount,bind,ro "$point" 2>/dev/null || true; done
        mount -o remount,bind,rw /proc
        mount --bind "$LEGATE_STATE_DIR" "$LEGATE_STATE_DIR" && mount -o remount,bind,rw "$LEGATE_STATE_DIR"
        if touch /tmp/writable "$LEGATE_CONFIG_DIR/writable" 2>/dev/null; then exit 1; fi
        exec unshare --user --map-user=1000710000 --map-group=0 "$0" run"#;
    let mut command = tool("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(binary("legate"));
    let agent =
        Process::start(command.env("LEGATE_CONFIG_DIR", rig.site.path("")).env("LEGATE_STATE_DIR", &state));

    assert_eq!(rig.plane.accept().await.call(get("/a")).await.outcome(), "200");
    assert_eq!(rig.origin.last().headers("authorization"), ["Bearer from-a-mount"]);
    assert!(rig.site.audit_events("job").len() == 1 && !agent.log().contains("ERROR"));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn on_a_full_disk_an_admin_can_have_reads_go_on_and_the_gap_is_recorded() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\non_failure = \"serve_reads\"");
    rig.approve_posts();
    let state = rig.site.state_dir();
    std::fs::create_dir(&state).unwrap();
    Output::of(tool("mount").args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"]).arg(&state)).await.ok();
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/before", "x").with("id", "before")).await.outcome(), "200");

    std::fs::write(state.join("ballast"), vec![0; 1 << 20]).unwrap_err();
    // The record has some room set aside, and the journal has none.
    assert_eq!(link.call(post("/full", "x")).await.outcome(), "internal/journal no");
    for _ in 0..200 {
        assert_eq!(link.call(get("/a")).await.outcome(), "200");
    }
    assert_eq!(link.call(post("/full", "x")).await.outcome(), "internal/audit no");
    assert_contains(&agent.log(), "free some space");

    std::fs::remove_file(state.join("ballast")).unwrap();
    assert_eq!(link.call(post("/after", "x")).await.outcome(), "200");
    assert_eq!(link.call(post("/before", "y").with("id", "before")).await.outcome(), "duplicate/content yes");
    let gaps = rig.site.audit_events("gap");
    let counts = gaps.iter().flat_map(|gap| gap["jobs"].as_object().unwrap().values());
    let lost: u64 = counts.map(|count| count.as_u64().unwrap()).sum();
    assert_eq!((lost + rig.site.audit_events("job").len() as u64, rig.origin.count("/full")), (205, 0));
    assert_eq!(rig.site.legate(&["audit", "verify", "--json"]).await.json()["torn"], serde_json::json!([]));
    rig.site.legate(&["audit", "verify"]).await.ok();
    drop(agent);
    Output::of(tool("umount").arg(&state)).await.ok();
}
