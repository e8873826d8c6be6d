//! Tests the journal when the control plane's clock is or was wrong (LEGATE-SEC-012). The journal's floor is
//! the latest `sent_at` among the writes that it has forgotten.

use jiff::Timestamp;
use legate_tests::*;
use serde_json::json;

const YEAR_MS: i64 = 365 * 24 * 3600 * 1000;
const FORGOTTEN: &str = "expired/forgotten maybe";

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn edit_journal(rig: &Rig, sql: &str) {
    rusqlite::Connection::open(rig.site.state_dir().join("journal.db")).unwrap().execute_batch(sql).unwrap();
}

/// Sets the control plane's clock to the job's `sent_at`, and sends the job.
async fn call_at_its_time(link: &mut PlaneLink, job: &Job) -> String {
    link.control(json!({ "type": "clock", "time": job.header["sent_at"] })).await;
    link.call(job.clone()).await.outcome()
}

#[tokio::test]
async fn a_write_from_a_clock_that_was_ahead_blocks_no_later_job_and_no_write_runs_twice() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let dated = |time: i64| post("/a", "").with("sent_at", time);
    let (past, future) = (dated(now() - 2 * 24 * 3600 * 1000), dated(now() + YEAR_MS));
    let (agent, mut link) = rig.start().await;
    for write in [&past, &future] {
        assert_eq!(call_at_its_time(&mut link, write).await, "200");
    }
    drop(agent);
    edit_journal(&rig, "UPDATE writes SET recorded_at = 0");

    let (_agent, mut link) = rig.start().await;
    until("the pruning", async || (call_at_its_time(&mut link, &past).await == FORGOTTEN).then_some(()))
        .await;
    assert_eq!(call_at_its_time(&mut link, &dated(now())).await, "200");
    assert_eq!(call_at_its_time(&mut link, &past).await, FORGOTTEN);
    assert!(call_at_its_time(&mut link, &future).await.starts_with("duplicate/result_gone"));
    assert_eq!(rig.origin.requests().len(), 3);
}

#[tokio::test]
async fn a_version_1_journal_whose_floor_is_in_the_future_keeps_its_writes_and_serves_again() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (write, (agent, mut first)) = (post("/a", "once"), rig.start().await);
    first.call(write.clone()).await;
    drop(agent);
    let poisoned = format!(
        "CREATE TABLE first AS SELECT name, {} AS floor FROM instance; DROP TABLE instance;
         ALTER TABLE first RENAME TO instance; PRAGMA user_version = 1;",
        now() + YEAR_MS
    );
    edit_journal(&rig, &poisoned);

    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.hello["instance"], first.hello["instance"]);
    assert_eq!(link.call(post("/a", "new")).await.outcome(), "200");
    assert!(link.call(write).await.outcome().starts_with("duplicate/result_gone"));
    let from_yesterday = post("/a", "").with("sent_at", now() - 24 * 3600 * 1000);
    assert_eq!(call_at_its_time(&mut link, &from_yesterday).await, FORGOTTEN);
}
