//! Tests the audit log (LEGATE-SEC-011).

use std::os::unix::fs::PermissionsExt;

use legate_tests::*;
use serde_json::json;

#[tokio::test]
async fn a_write_has_an_intent_line_before_it_is_sent_and_no_line_holds_content() {
    let rig = Rig::new().await;
    rig.approve_posts();
    let (_agent, mut link) = rig.start().await;
    link.send(&[post("/hold?private=1", "private").headers(&[("accept", "private")]).with("id", "w\"1")])
        .await;
    rig.origin.wait_for_requests(1).await;
    let events = || rig.site.audit_of("w\"1").iter().map(|line| line["event"].clone()).collect::<Vec<_>>();
    assert_eq!(events(), ["intent"]);
    rig.origin.release();
    link.next().await;
    assert_eq!(events(), ["intent", "job"]);

    let line = rig.site.audit().pop().unwrap();
    let expected = json!({
        "consumer": "oncall", "connection": "api", "method": "POST", "origin": rig.origin.url(), "address": "127.0.0.1",
        "path": "/hold", "rule": "loopback", "class": "write_reversible", "outcome": "ok", "status": 200, "sent": "yes", "v": 1,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&line[key], value, "{key}"));
    assert!(
        line["duration_ms"].as_f64().unwrap() > 0.0
            && line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
    );
    assert!(!rig.site.audit_text().contains("private"));
    assert_eq!(
        rig.site.state_dir().join("audit.jsonl").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[tokio::test]
async fn the_platforms_text_cannot_forge_a_line_in_the_audit_log_or_the_agents_log() {
    let rig = Rig::new().await;
    let (agent, mut link) = rig.start().await;
    link.call(get("/a").on("x\n{\"event\":\"job\"}\n\u{1b}[2J")).await;
    assert_eq!(rig.site.audit_events("job").len(), 1);
    assert!(!agent.log().contains('\u{1b}') && !agent.log().contains("\n{"));
}

/// A forged audit line with a duplicate key. Most JSON parsers accept it, but it is not part of the hash
/// chain.
const FORGED: &str = r#"{"v":1,"prev":null,"prev":null,"event":"job","consumer":"forged"}"#;

async fn verify(rig: &Rig, head: &str) -> (i32, serde_json::Value) {
    let output = rig.site.legate(&["audit", "verify", "--json", "--head", head]).await;
    (output.status, output.json())
}

#[tokio::test]
async fn verify_finds_an_edited_removed_or_reordered_line_and_passes_over_a_torn_one() {
    let rig = Rig::new().await;
    let (agent, mut link) = rig.start().await;
    for path in ["/first", "/second"] {
        link.call(get(path)).await;
        rig.site.legate(&["call", "api", path]).await.ok();
    }
    link.call(get("/last")).await;
    let head = rig.site.status().await["audit_head"].as_str().unwrap().to_owned();
    drop(agent);
    assert_eq!(verify(&rig, &head).await.0, 0);

    let whole = rig.site.audit_text();
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat().concat();
    let swapped = [&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat().concat();
    for tampered in [
        whole.replace("/second", "/other"),
        whole.replace("/last", "/other"),
        without(0),
        without(3),
        without(lines.len() - 1),
        swapped,
        whole.replacen('\n', &format!("\n{FORGED}\n"), 1),
        whole.replacen('\n', &format!("\n{FORGED} and more\n"), 1),
    ] {
        rig.site.write("../state/audit.jsonl", &tampered);
        assert_eq!(verify(&rig, &head).await.0, 1, "{tampered}");
        assert_eq!(rig.site.legate(&["audit", "tail", "--consumer", "forged"]).await.ok(), "");
    }
    for mistaken in [&["verify", "--head", "zz"][..], &["tail", "--outcome", "okk"]] {
        assert_eq!(rig.site.legate(&[&["audit"], mistaken].concat()).await.status, 2);
    }

    rig.site.write("../state/audit.jsonl", format!("{whole}{{\"v\":1,\"pre"));
    rig.site.legate(&["call", "api", "/after"]).await.ok();
    let (status, report) = verify(&rig, &head).await;
    assert_eq!(
        (status, report["lines"].as_u64(), report["torn"].as_array().unwrap().len()),
        (0, Some(lines.len() as u64 + 1), 1)
    );
    let last = rig.site.legate(&["audit", "tail", "-n", "1", "--consumer", "oncall", "--json"]).await.json();
    assert_eq!(last["path"], "/last");
}

#[tokio::test]
async fn the_chain_runs_through_rotated_files_of_which_only_so_many_are_kept() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\nfile_size = \"2KiB\"\nkeep_files = 3");
    let (_agent, mut link) = rig.start().await;
    for _ in 0..40 {
        link.call(get("/a")).await;
    }
    let mut files: Vec<_> =
        std::fs::read_dir(rig.site.state_dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.retain(|file| !crate::evidence::archive(&rig.site).contains(file));
    files.sort();
    assert_eq!((files.len(), rig.site.legate(&["audit", "verify"]).await.status), (4, 0));
    std::fs::remove_file(&files[1]).unwrap();
    assert_eq!(rig.site.legate(&["audit", "verify"]).await.status, 1);
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_and_rotates_nothing_away() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\nfile_size = \"2MiB\"\nkeep_files = 1");
    let (mut agent, mut link) = rig.start().await;
    let path = format!("/{}", "x".repeat(10_000));
    for _ in 0..30 {
        let pair = || [get(&path).on("absent"), post(&path, "").with("failover", true)];
        link.send(&Vec::from_iter((0..50).flat_map(|_| pair()))).await;
        link.next_records(100).await;
    }
    link.call(get("/a").with("id", "allowed")).await;
    agent.terminate();
    agent.exit_status().await;

    let counted: u64 = rig
        .site
        .audit_events("summary")
        .iter()
        .flat_map(|line| ["not_approved", "duplicate"].map(|code| line["jobs"][code].as_u64().unwrap_or(0)))
        .sum();
    assert_eq!(
        (counted + rig.site.audit_events("job").len() as u64, rig.site.audit_of("allowed").len()),
        (3001, 1)
    );
    assert!(counted > 1800 && !rig.site.state_dir().join("audit.000001.jsonl").exists());
}

#[tokio::test]
async fn the_audit_copy_has_every_line_once_across_rotations_restarts_and_commands() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\nfile_size = \"4KiB\"\ncopy_to = \"stdout\"");
    let mut copied = String::new();
    for _ in 0..2 {
        rig.site.legate(&["call", "api", "/while-stopped"]).await.ok();
        let (mut agent, mut link) = rig.start().await;
        for _ in 0..20 {
            link.call(get("/a")).await;
        }
        rig.site.legate(&["call", "api", "/while-running"]).await.ok();
        agent.wait_for_log("/while-running").await;
        agent.terminate();
        while link.try_next().await.is_some() {}
        agent.exit_status().await;
        copied.extend(agent.log().split_inclusive('\n').filter(|line| line.starts_with('{')));
    }
    let record = rig.site.legate(&["audit", "tail", "-n", "1000", "--json"]).await.ok();
    let parse =
        |text: &str| text.lines().map(|line| line.parse().unwrap()).collect::<Vec<serde_json::Value>>();
    assert!(rig.site.state_dir().join("audit.000003.jsonl").exists());
    assert_eq!(parse(&copied), parse(&record));
}

#[tokio::test]
async fn a_reader_of_the_audit_copy_that_never_reads_holds_up_no_job_and_no_exit() {
    let rig = Rig::new().await;
    rig.site.append("agent.toml", "[audit]\ncopy_to = \"stdout\"");
    let (stdout, stderr) = (std::process::Stdio::piped(), std::process::Stdio::null());
    let mut agent = rig.site.command(&["run"]).stdout(stdout).stderr(stderr).spawn().unwrap();
    let mut link = rig.plane.accept().await;
    for _ in 0..10 {
        link.send(&(0..50).map(|_| get("/a")).collect::<Vec<_>>()).await;
        assert!(link.next_records(50).await.iter().all(|result| result.outcome() == "200"));
    }
    let pid = rustix::process::Pid::from_raw(agent.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    assert!(with_timeout("the agent to exit", agent.wait()).await.unwrap().success());
}
