//! The audit log, the traffic and the report (LEGATE-SEC-011).

use legate_tests::*;

use super::Admin;
use crate::hooks::{add_hook, listen};
use crate::streams::{open, read_bytes};

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn the_audit_log_is_filtered_by_time_and_class_and_damage_is_reported() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (agent, mut link) = rig.start().await;
    link.call(post("/early", "").with("consumer", "Payroll")).await;
    let between = until("a later millisecond", async || {
        let last: jiff::Timestamp = rig.site.audit_events("job").first()?["time"].as_str()?.parse().ok()?;
        Some(last + jiff::SignedDuration::from_millis(1)).filter(|next| *next < jiff::Timestamp::now())
    });
    let between = between.await.to_string();
    for job in [get("/read"), post("/late", ""), get("/spoilt"), get("/last")] {
        link.call(job.with("consumer", "Payroll")).await;
    }
    drop(agent);
    std::fs::write(
        rig.site.state_dir().join("audit.jsonl"),
        rig.site.audit_text().replace("\"/spoilt\"", "\"/spoilt"),
    )
    .unwrap();

    let admin = Admin::of(&rig.site).await;
    admin.step("Audit", "damaged A line at this place cannot be read").await;
    admin.fill("consumer", "PAYROLL").await;
    admin.fill("since", "yesterday").await;
    admin.choose("class", "write").await;
    admin.step("Filter", "From: write a date").await;
    admin.fill("since", &between).await;
    let shown = admin.step("Filter", "api Payroll POST").await;
    assert!(shown.contains("/late") && !shown.contains("/early") && !shown.contains("/read"));
    let export = admin.download("Export these as CSV").await;
    assert_eq!(
        Vec::from_iter(export.lines().skip(1).map(|row| row.split(',').nth(1).unwrap())),
        ["intent", "job", "damaged"]
    );

    admin.fill("head", "").await;
    assert!(!admin.step("Verify", "The chain is broken").await.contains("/early"));
    assert_eq!([admin.value("consumer").await, admin.value("class").await], ["PAYROLL", "write"]);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn streams_bytes_filters_hooks_and_the_report_have_their_place() {
    let rig = Rig::new().await;
    rig.api("bytes_limit = \"1GiB/1d\"", "[[filter]]\npaths = [\"/people\"]\ndrop = [\"$..born\"]");
    listen(&rig, "");
    add_hook(&rig, "builds", "gitea", "events = [\"push\"]");
    rig.origin.on("/file", |_| Reply::ok("a".repeat(3072)));
    let watch = rig.origin.live("/watch", &[("Content-Type", "text/event-stream")]);
    let ((_agent, mut link), admin) = (rig.start().await, Admin::of(&rig.site).await);
    link.call(get("/file")).await;
    admin.step("Traffic", "No stream is open.").await;
    admin.wait_for_text("Bytes that left: 3.0 KiB").await;
    watch.send("data: 1\n\n");
    open(&mut link, "/watch", 1 << 20).await;
    read_bytes(&mut link, 9).await;
    admin.wait_for_text("GET /watch api oncall just now 9 bytes").await;
    watch.end();
    admin.wait_for_text("No stream is open.").await;

    let reach = admin.step("Reach", "filter /people: drop $..born").await;
    assert!(reach.contains("At most 1GiB/1d may leave") && reach.contains("builds push from 127.0.0.1"));
    assert_eq!(
        admin.download("Download the report").await,
        rig.site.legate(&["policy", "report", "--markdown"]).await.ok()
    );
    assert_eq!(admin.download("As JSON").await, rig.site.legate(&["policy", "report", "--json"]).await.ok());
}
