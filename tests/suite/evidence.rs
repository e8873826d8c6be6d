//! Evidence survives any number of reads, and no result is returned without its audit line (LEGATE-SEC-011).

use std::fs;
use std::path::PathBuf;

use legate_tests::*;
use serde_json::{Value, json};

/// Creates a rig whose audit log rotates after a few jobs.
pub(crate) async fn rig_with_small_files(more: &str) -> Rig {
    let rig = Rig::new().await;
    rig.site.write("secrets/token", "token-value");
    let standing = "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/approved/**\"]";
    rig.connection("api", &format!("kind = \"bearer_token\"\n[secrets]\ntoken = \"file:token\"\n{standing}"));
    rig.site.append("agent.toml", &format!("[audit]\nfile_size = \"16KiB\"\nkeep_files = 2\n{more}"));
    rig
}

pub(crate) async fn flood(link: &mut PlaneLink, jobs: usize, job: impl Fn(usize) -> Job) {
    for first in (0..jobs).step_by(50) {
        link.send(&Vec::from_iter((first..first + 50).map(&job))).await;
        link.next_records(50).await;
    }
}

pub(crate) fn archive(site: &Site) -> Vec<PathBuf> {
    let files = fs::read_dir(site.state_dir()).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(files.filter(|file| file.to_str().unwrap().contains("audit-evidence.")));
    files.sort();
    files
}

fn archive_bytes(site: &Site) -> u64 {
    archive(site).iter().map(|file| file.metadata().unwrap().len()).sum()
}

/// Sums `key` over the rows that match `is_wanted`, in the totals of the complete hours and the last partial
/// hour.
async fn total(site: &Site, key: &str, is_wanted: impl Fn(&Value) -> bool) -> u64 {
    let (partial, complete): (Vec<_>, Vec<_>) =
        site.audit_tail(&["--event", "totals"]).await.into_iter().partition(|line| line["partial"] == true);
    let rows = complete.iter().chain(partial.last()).flat_map(|line| line["totals"].as_array().unwrap());
    rows.filter(|row| is_wanted(row)).map(|row| row[key].as_u64().unwrap()).sum()
}

#[tokio::test]
async fn a_write_outlasts_the_reads_that_rotate_its_file_away_and_they_leave_totals() {
    let rig = rig_with_small_files("").await;
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/approved/pay", "12345").with("id", "paid")).await.outcome(), "200");
    assert_eq!(
        link.call(post("/other", "").with("id", "tried")).await.outcome(),
        "confirm_denied/unapproved no"
    );
    for command in ["pause", "resume"] {
        rig.site.legate(&[command]).await.ok();
    }
    let head = rig.site.legate(&["audit", "verify", "--json"]).await.json()["head"].take();
    let path = format!("/{}", "x".repeat(7000));
    flood(&mut link, 600, |number| get(&path).with("consumer", ["a", "b"][number % 2])).await;

    let kept = rig.site.audit_tail(&[]).await;
    let events = Vec::from_iter(kept.iter().take(6).map(|line| json!([line["event"], line["id"]])));
    let expected = json!([
        ["policy", null],
        ["intent", "paid"],
        ["job", "paid"],
        ["job", "tried"],
        ["pause", null],
        ["pause", null]
    ]);
    assert_eq!(json!(events), expected);
    assert_eq!([&kept[2]["request_bytes"], &kept[2]["response_bytes"]], [5, 2]);
    assert!(kept.iter().all(|line| line["agent"] == "acme" && line["instance"] == link.hello["instance"]));
    rig.site.legate(&["audit", "verify", "--head", head.as_str().unwrap()]).await.ok();

    let read = kept.last().unwrap();
    let whole_path = hex::encode(legate_protocol::sha256(path.as_bytes()));
    assert_eq!([&read["path"], &read["path_sha256"]], [&path[..1024], &whole_path]);
    for consumer in ["a", "b"] {
        let is_its = |row: &Value| row["connection"] == "api" && row["consumer"] == consumer;
        let with_a_line = kept.iter().filter(|line| is_its(line)).count() as u64;
        assert!(with_a_line < 30);
        assert_eq!(total(&rig.site, "ok", is_its).await + with_a_line, 300);
        assert_eq!(total(&rig.site, "response_bytes", is_its).await, 2 * (300 - with_a_line));
    }
}

#[tokio::test]
async fn the_platform_cannot_fill_the_space_for_evidence_without_an_approval() {
    let rig = rig_with_small_files("").await;
    let (_agent, mut link) = rig.start().await;
    let long = |number: usize| format!("{number:x>128}");
    flood(&mut link, 1500, |number| get("/a").with("consumer", long(number))).await;
    let with_a_line = rig.site.audit_tail(&["--event", "job"]).await.len() as u64;
    assert_eq!(total(&rig.site, "ok", |row| row["connection"] == "api").await + with_a_line, 1500);
    flood(&mut link, 1500, |number| post(&format!("/{}", long(number).repeat(8)), "")).await;
    assert!((200 << 10..400 << 10).contains(&archive_bytes(&rig.site)), "{}", archive_bytes(&rig.site));
    rig.site.legate(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn verify_finds_archived_evidence_that_was_edited_or_removed() {
    let rig = rig_with_small_files("evidence_size = \"64KiB\"").await;
    let (agent, mut link) = rig.start().await;
    for round in 0..3 {
        for number in 0..2 {
            link.call(post(&format!("/approved/{round}-{number}"), "")).await;
        }
        flood(&mut link, 100, |_| get("/a")).await;
    }
    drop(agent);
    let files = archive(&rig.site);
    assert!(files.len() >= 3, "{files:?}");
    let verify = async || rig.site.legate(&["audit", "verify"]).await.status;
    for file in &files {
        let whole = fs::read_to_string(file).unwrap();
        let lines = Vec::from_iter(whole.split_inclusive('\n'));
        let last_edited =
            [lines[..lines.len() - 1].concat(), lines[lines.len() - 1].replace("acme", "else")].concat();
        let forged = format!("{whole}{}\n", json!({ "v": 1, "prev": null, "event": "intent" }));
        for tampered in
            [last_edited, lines[1..].concat(), lines[..lines.len() - 1].concat(), forged, String::new()]
        {
            fs::write(file, &tampered).unwrap();
            assert_eq!(verify().await, 1, "{file:?}: {tampered}");
        }
        fs::write(file, whole).unwrap();
        assert_eq!(verify().await, 0);
    }
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(verify().await, 1);
}

#[tokio::test]
async fn a_crash_in_the_middle_of_a_rotation_loses_and_repeats_nothing() {
    let rig = rig_with_small_files("").await;
    rig.site.replace("agent.toml", "keep_files = 2", "keep_files = 100");
    let (agent, mut link) = rig.start().await;
    link.call(post("/approved/a", "")).await;
    flood(&mut link, 100, |_| get("/a")).await;
    drop(agent);
    // Simulate a crash while the oldest file's evidence was being copied, after one and a half lines.
    let oldest = rig.site.read("../state/audit.000001.jsonl");
    let evidence = Vec::from_iter(oldest.split_inclusive('\n').skip(1).take(2));
    rig.site.write("../state/audit-evidence.000001.jsonl", [evidence[0], &evidence[1][..100]].concat());
    rig.site.legate(&["audit", "verify"]).await.ok();

    rig.site.replace("agent.toml", "keep_files = 100", "keep_files = 1");
    let (_agent, mut link) = rig.start().await;
    flood(&mut link, 100, |_| get("/a")).await;
    let kept = rig.site.audit_tail(&[]).await;
    assert_eq!(
        Vec::from_iter(kept[..4].iter().map(|line| &line["event"])),
        ["policy", "intent", "job", "policy"]
    );
    let report = rig.site.legate(&["audit", "verify", "--json"]).await.json();
    assert_eq!([&report["ok"], &report["torn"]], [&json!(true), &json!([])]);
}

#[tokio::test]
async fn writes_are_refused_after_a_warning_when_the_evidence_fills_its_space() {
    let rig = rig_with_small_files("evidence_size = \"128KiB\"").await;
    let (agent, mut link) = rig.start().await;
    let mut was_warned = false;
    let refusal = loop {
        let outcome = link.call(post("/approved/a", "")).await.outcome();
        if outcome != "200" || rig.origin.count("/approved") > 400 {
            break outcome;
        }
        if !was_warned && archive_bytes(&rig.site) > 104 << 10 {
            let status = rig.site.legate(&["status"]).await;
            assert_contains(&status.stdout, "at 100%, writes are refused; raise `evidence_size`");
            was_warned = status.status == 1;
        }
    };
    assert_eq!((refusal.as_str(), was_warned), ("internal/audit no", true));
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_contains(
        &rig.site.legate(&["call", "api", "/approved/a", "-d", "x"]).await.stderr,
        "evidence_size",
    );
    assert_eq!(rig.site.audit_tail(&["--event", "intent"]).await.len(), rig.origin.count("/approved"));

    drop(agent);
    rig.site.replace("agent.toml", "128KiB", "1MiB");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/approved/a", "")).await.outcome(), "200");
}

#[tokio::test]
async fn evidence_that_is_old_enough_is_deleted_and_the_audit_log_says_so() {
    let rig = rig_with_small_files("keep_evidence = \"1s\"").await;
    let (_agent, mut link) = rig.start().await;
    link.call(post("/approved/a", "").with("id", "old")).await;
    flood(&mut link, 150, |_| get("/a")).await;
    assert_eq!(rig.site.audit_tail(&["--id", "old"]).await.len(), 2);
    let is_gone = async || (!rig.site.state_dir().join("audit-evidence.000001.jsonl").exists()).then_some(());
    until("the evidence to expire", is_gone).await;
    assert_eq!(rig.site.audit_tail(&["--event", "expiry"]).await.len(), 1);
    rig.site.legate(&["audit", "verify"]).await.ok();
    flood(&mut link, 150, |_| get("/a")).await;
    rig.site.legate(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_copy_that_fell_behind_gets_the_evidence_that_it_missed_once() {
    let rig = rig_with_small_files("copy_to = \"stdout\"").await;
    let mut copied = String::new();
    for (id, is_copying) in [("first", true), ("missed", false), ("last", true)] {
        let settings = rig.site.read("agent.toml");
        if !is_copying {
            rig.site.replace("agent.toml", "copy_to", "# copy_to");
        }
        let (mut agent, mut link) = rig.start().await;
        link.call(post("/approved/a", "").with("id", id)).await;
        link.control(json!({ "type": "ack", "id": id })).await;
        flood(&mut link, 150, |_| get("/a")).await;
        agent.terminate();
        while link.try_next().await.is_some() {}
        agent.exit_status().await;
        copied += &agent.log();
        rig.site.write("agent.toml", settings);
    }
    let lines = copied.lines().filter_map(|line| line.parse::<Value>().ok());
    let intents =
        Vec::from_iter(lines.filter(|line| line["event"] == "intent").map(|line| line["id"].clone()));
    assert_eq!(intents, ["first", "missed", "last"]);
}

/// Makes the audit log unwritable until the returned function is called.
pub(crate) fn block_audit_log(site: &Site) -> impl FnOnce() {
    let (file, aside) = (site.state_dir().join("audit.jsonl"), site.path("../aside"));
    fs::hard_link(&file, &aside).unwrap();
    std::os::unix::fs::symlink("elsewhere", site.path("../link")).unwrap();
    fs::rename(site.path("../link"), &file).unwrap();
    move || fs::rename(aside, file).unwrap()
}

#[tokio::test]
async fn no_result_leaves_without_its_audit_line_and_the_agent_says_so_until_it_recovers() {
    let rig = rig_with_small_files("").await;
    rig.observe();
    let (agent, mut link) = rig.start().await;
    link.send(&[get("/hold")]).await;
    rig.origin.wait_for_requests(1).await;
    let unblock = block_audit_log(&rig.site);
    rig.origin.release();
    let withheld = link.next().await;
    assert_eq!((withheld.outcome().as_str(), withheld.text().as_str()), ("internal/audit yes", ""));
    for job in [get("/a"), post("/approved/a", "")] {
        assert_eq!(link.call(job).await.outcome(), "internal/audit no");
    }
    assert_eq!(rig.origin.requests().len(), 1);
    let status = rig.site.legate(&["status"]).await;
    assert_contains(&status.stdout, "every job is refused, because the audit log cannot be written");
    assert_eq!((status.status, rig.observed(&agent, "/readyz").await.0), (1, 503));
    assert_contains(&rig.observed(&agent, "/metrics").await.1, "\nlegate_audit_failing 1\n");

    unblock();
    assert_eq!(rig.observed(&agent, "/readyz").await.0, 200);
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    assert_eq!(rig.site.audit_events("gap")[0]["jobs"], json!({ "internal": 3 }));
    rig.site.legate(&["status"]).await.ok();
    rig.site.legate(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_gap_is_recorded_even_if_the_agent_is_killed_before_it_recovers() {
    let rig = rig_with_small_files("on_failure = \"serve_reads\"").await;
    let (agent, mut link) = rig.start().await;
    let unblock = block_audit_log(&rig.site);
    assert_eq!(link.call(get("/a")).await.outcome(), "200");
    drop(agent);
    unblock();
    for _ in 0..2 {
        let _running = rig.start().await;
        let gaps = rig.site.audit_events("gap");
        assert_eq!(Vec::from_iter(gaps.iter().map(|gap| &gap["incomplete"])), [true]);
    }
}

#[tokio::test]
async fn writes_that_time_out_just_before_they_leave_cannot_add_evidence_without_end() {
    let rig = rig_with_small_files("").await;
    rig.site.append("connections/api.toml", "limit = \"200/1h\"");
    let (_agent, mut link) = rig.start().await;
    for round in 0..60 {
        // The reads leave sockets in the pool, so that the writes get as far as their `intent` lines.
        flood(&mut link, 50, |_| get("/a")).await;
        flood(&mut link, 50, |number| post("/approved/a", "").with("timeout_ms", 1 + (round + number) % 8))
            .await;
    }
    // Up to 64 unsent writes are refunded at once, and one more every 17 minutes.
    let intents = rig.site.audit_tail(&["--event", "intent"]).await.len();
    println!("{intents} intents, {} writes sent", rig.origin.count("/approved"));
    assert!(intents <= 200 + 65, "{intents}");
}

#[tokio::test]
async fn a_command_prints_no_result_without_its_audit_line() {
    let rig = rig_with_small_files("").await;
    let block = async {
        rig.origin.wait_for_requests(1).await;
        drop(block_audit_log(&rig.site));
        rig.origin.release();
    };
    let (called, ()) = tokio::join!(rig.site.legate(&["call", "api", "/hold"]), block);
    assert_eq!((called.status, called.stdout.as_str()), (1, ""));
    assert_contains(&called.stderr, "the audit log cannot be written");
}

#[tokio::test]
async fn an_admin_may_opt_in_to_serving_reads_but_never_writes() {
    let rig = rig_with_small_files("on_failure = \"serve_reads\"").await;
    rig.observe();
    let (agent, mut link) = rig.start().await;
    let unblock = block_audit_log(&rig.site);
    assert_eq!(link.call(post("/approved/a", "")).await.outcome(), "internal/audit no");
    assert_eq!((link.call(get("/a")).await.outcome(), rig.origin.requests().len()), ("200".into(), 1));
    assert_eq!(
        (rig.site.legate(&["status"]).await.status, rig.observed(&agent, "/readyz").await.0),
        (1, 200)
    );
    unblock();
    link.call(get("/a")).await;
    assert_eq!(rig.site.audit_events("gap")[0]["jobs"], json!({ "internal": 1, "ok": 1 }));
}

#[tokio::test]
async fn a_write_is_in_the_audit_log_as_soon_as_it_waits() {
    let rig = Rig::new().await;
    rig.api("unapproved_writes = \"ask\"", "");
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/reboot", "now").with("id", "w")).await.header["type"], "waiting");
    let [line] = <[Value; 1]>::try_from(rig.site.audit_of("w")).unwrap();
    assert_eq!(json!([line["event"], line["path"], line["request_bytes"]]), json!(["waiting", "/reboot", 3]));

    let code = rig.site.legate(&["confirms", "list"]).await.ok()[..12].to_owned();
    rig.site.legate(&["confirms", "deny", &code]).await.ok();
    let denial = &rig.site.audit_events("confirm")[0];
    assert_eq!(
        json!([denial["allowed"], denial["method"], denial["path"]]),
        json!([false, "POST", "/reboot"])
    );
}

#[tokio::test]
async fn a_change_of_policy_names_what_changed_and_who_changed_it() {
    let rig = Rig::new().await;
    rig.bearer("spare", "vault:kv/api#token");
    let (agent, _link) = rig.start().await;
    let last = || rig.site.audit_events("policy").pop().unwrap();
    let admin = format!("admin uid {}", rustix::process::getuid().as_raw());

    rig.site.legate(&["allowlist", "add", "https://10.0.0.7/x", "--name", "extra", "--yes"]).await.ok();
    assert_eq!(last()["changes"], json!({ "allow": { "added": ["extra"] } }));
    assert_eq!(rig.site.audit_events("edit")[0]["by"], admin);
    rig.site.legate(&["connections", "revoke", "spare"]).await.ok();
    assert_eq!(last()["changes"], json!({ "connections": { "changed": ["spare"] } }));
    assert_eq!(rig.site.audit_events("connection")[0]["by"], admin);

    // A command that happens to load someone else's edit is not named as the author of that edit.
    rig.bearer("by-hand", "vault:kv/api#token");
    rig.site.legate(&["pause"]).await.ok();
    assert_eq!(
        [&last()["changes"]["connections"]["added"][0], &last()["by"]],
        [&json!("by-hand"), &Value::Null]
    );

    // Edit the files by hand while the agent is stopped. The rule `extra` only changes position.
    drop(agent);
    let deny = "[[deny]]\nname = \"closed\"\nhosts = \"a.test\"\n";
    rig.site.write(
        "allowlist.toml",
        [deny, &rig.site.read("allowlist.toml").replace("1-65535", "1-65534")].concat(),
    );
    fs::remove_file(rig.site.path("connections/spare.toml")).unwrap();
    let _running = rig.start().await;
    let expected = json!({
        "allow": { "changed": ["loopback"] }, "deny": { "added": ["closed"] }, "connections": { "removed": ["spare"] },
    });
    assert_eq!([&last()["changes"], &last()["by"]], [&expected, &Value::Null]);
}
