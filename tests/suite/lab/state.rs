//! Tests the audit log and the limits on a disk that is really full, and under a wrong clock
//! (LEGATE-SEC-011).

use std::fs;
use std::io::Write;

use legate_tests::lab::{FakeClock, tool};
use legate_tests::*;

use crate::evidence::{archive, flood, rig_with_small_files};

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn on_a_full_disk_every_result_has_its_audit_line() {
    let rig = Rig::new().await;
    rig.observe();
    let state = rig.site.state_dir();
    fs::create_dir(&state).unwrap();
    Output::of(tool("mount").args(["-t", "tmpfs", "-o", "size=2m", "tmpfs"]).arg(&state)).await.ok();
    let (agent, mut link) = rig.start().await;
    let mut filler = fs::File::create(state.join("filler")).unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}

    let mut outcomes = Vec::new();
    for _ in 0..300 {
        outcomes.push(link.call(get("/a")).await.outcome());
    }
    let answered = outcomes.iter().filter(|outcome| *outcome == "200").count();
    assert_eq!(rig.site.audit_events("job").len(), answered);
    assert_eq!(outcomes.last().unwrap(), "internal/audit no");
    // At most one read reached the target without an audit line: the read whose line did not fit.
    assert!(rig.origin.requests().len() <= answered + 1);
    let (called, status) =
        (rig.site.legate(&["call", "api", "/local"]).await, rig.site.legate(&["status"]).await);
    assert_eq!((called.status, called.stdout.as_str(), rig.origin.count("/local")), (1, "", 0));
    assert_contains(&status.stdout, "free some space");
    assert_eq!((status.status, rig.observed(&agent, "/readyz").await.0), (1, 503));

    // An edit that is made while the disk is full is recorded once there is free space.
    rig.bearer("new", "vault:kv/api#token");
    rig.site.legate(&["reload"]).await.ok();
    filler.set_len(0).unwrap();
    assert_eq!(
        (link.call(get("/a")).await.outcome().as_str(), rig.observed(&agent, "/readyz").await.0),
        ("200", 200)
    );
    let policy = until("the policy line", async || rig.site.audit_events("policy").get(1).cloned()).await;
    assert_eq!(policy["changes"]["connections"]["added"][0], "new");
    assert_eq!(rig.site.audit_events("gap")[0]["jobs"]["internal"], 300 - answered);
    rig.site.legate(&["audit", "verify"]).await.ok();
    Output::of(tool("umount").arg("--lazy").arg(&state)).await.ok();
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_wrong_date_deletes_no_evidence_and_frees_no_standing_limit() {
    let (mut rig, clock) = (rig_with_small_files("").await, FakeClock::new().await);
    rig.site.append("connections/api.toml", "limit = \"1/1d\"");
    rig.site.env.extend(clock.env());
    let write = || post("/approved/a", "");
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(write().with("id", "paid")).await.outcome(), "200");
    flood(&mut link, 150, |_| get("/a")).await;
    let archived = archive(&rig.site);
    drop(agent);

    // The agent does its housekeeping each time it starts.
    for offset in [2 * FakeClock::YEAR, -FakeClock::YEAR, 0] {
        clock.set_ahead(offset);
        let (mut agent, mut link) = rig.start().await;
        assert_eq!(link.call(write()).await.outcome(), "confirm_denied/limit no", "{offset}");
        agent.terminate();
        while link.try_next().await.is_some() {}
        agent.exit_status().await;
    }
    assert!(!archived.is_empty() && archived.iter().all(|file| file.exists()));
    assert_eq!(rig.site.audit_tail(&["--id", "paid"]).await.len(), 2);
}
