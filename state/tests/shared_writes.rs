//! Jobs that end together share one write to the audit log (LEGATE-SEC-011).
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs;

use legate_policy::AuditConfig;
use legate_state::{Audit, Author, JobFacts, JobKind, StagedLine, StateDir, read_audit, verify_audit};
use serde_json::{Value, json};

fn stage(audit: &Audit, count: usize) -> Vec<StagedLine<'_>> {
    let facts = JobFacts { outcome: Some("ok"), ..JobFacts::default() };
    Vec::from_iter(
        (0..count).map(|id| audit.job(&id.to_string().try_into().unwrap(), &facts, JobKind::Read).unwrap()),
    )
}

fn lines(state: &StateDir) -> Vec<Value> {
    assert!(verify_audit(state.path(), None).unwrap().is_intact(None));
    let mut lines = Vec::<Value>::new();
    read_audit(state.path(), |line| lines.push(serde_json::from_slice(line).unwrap())).unwrap();
    lines.retain(|line| line["event"] != "start");
    lines
}

#[test]
fn the_first_to_be_dropped_writes_them_all_in_order_across_files() {
    let (folder, mut limits) = (tempfile::tempdir().unwrap(), AuditConfig::default());
    limits.file_size.0 = 8 << 10;
    let state = StateDir::create(folder.path()).unwrap();
    let audit = Audit::open(&state, limits, Author::default()).unwrap();
    let mut staged = stage(&audit, 200);
    staged.pop();

    let ids = Vec::from_iter(
        lines(&state).iter().map(|line| line["id"].as_str().unwrap().parse::<usize>().unwrap()),
    );
    assert_eq!(ids, Vec::from_iter(0..200));
    let sizes = fs::read_dir(state.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.max().unwrap() < (8 << 10) + 1024);
}

#[tokio::test]
async fn another_event_does_not_pass_them() {
    let folder = tempfile::tempdir().unwrap();
    let state = StateDir::create(folder.path()).unwrap();
    let audit = Audit::open(&state, AuditConfig::default(), Author::default()).unwrap();
    let _staged = stage(&audit, 2);
    audit.note("policy", &()).await.unwrap();
    assert_eq!(Vec::from_iter(lines(&state).iter().map(|line| &line["event"])), ["job", "job", "policy"]);
}

#[test]
fn each_one_that_cannot_be_written_counts_in_the_gap() {
    let folder = tempfile::tempdir().unwrap();
    let state = StateDir::create(folder.path()).unwrap();
    let (audit, file) = (
        Audit::open(&state, AuditConfig::default(), Author::default()).unwrap(),
        state.path().join("audit.jsonl"),
    );
    fs::remove_file(&file).and_then(|()| fs::create_dir(&file)).unwrap();
    assert!(stage(&audit, 3).into_iter().all(|line| line.write().is_err()));
    fs::remove_dir(&file).unwrap();
    assert!(stage(&audit, 1).into_iter().all(|line| line.write().is_ok()));

    let [gap, job] = <[Value; 2]>::try_from(lines(&state)).unwrap();
    assert_eq!([&gap["jobs"], &job["id"]], [&json!({ "internal": 3 }), &json!("0")]);
}
