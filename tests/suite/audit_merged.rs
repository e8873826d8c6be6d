//! `legate audit tail`, `summary` and `verify`, on one state directory and on merged lines (LEGATE-SEC-011).

use std::fs;

use legate_tests::*;
use serde_json::{Value, json};

use crate::evidence::{flood, rig_with_small_files};

/// Runs two replicas, and returns their lines in a shuffled order, with repeats and with log lines in between.
async fn merged_lines() -> (Site, Vec<String>) {
    let mut lines = vec![r#"{"level":"INFO","message":"link is up"}"#.to_owned(), "a plain line".into()];
    for consumer in ["billing", "on call\u{202e}"] {
        let rig = Rig::new().await;
        rig.approve_posts();
        rig.origin.on("/a", |_| Reply::ok("12345"));
        let (_agent, mut link) = rig.start().await;
        for job in [get("/a"), get("/a"), post("/a", "123"), get("/a").on("unknown"), get("/a")] {
            link.call(job.with("consumer", consumer)).await;
        }
        lines.extend(
            rig.site.audit_text().lines().chain(rig.site.audit_text().lines().take(4)).map(str::to_owned),
        );
    }
    fastrand::Rng::with_seed(7).shuffle(&mut lines);
    (Site::default(), lines)
}

async fn run(site: &Site, arguments: &str, lines: &[String]) -> Output {
    let arguments = Vec::from_iter(["audit"].into_iter().chain(arguments.split(' ')).chain(["--file", "-"]));
    site.legate_with_input(&arguments, format!("\u{feff}{}", lines.join("\r\n"))).await
}

fn parsed(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn merged_lines_are_selected_by_time_and_class_and_added_up() {
    let (site, lines) = merged_lines().await;
    let jobs = parsed(&run(&site, "tail --event job --json", &lines).await.ok());
    assert_eq!(jobs.len(), 10);
    assert!(jobs.is_sorted_by_key(|line| line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()));
    for (class, count) in [("read", 6), ("write", 4), ("write_irreversible", 0)] {
        assert_eq!(
            run(&site, &format!("tail --class {class}"), &lines).await.ok().lines().count(),
            count,
            "{class}"
        );
    }
    let second_starts = jobs[5]["time"].as_str().unwrap();
    for (flag, expected) in [("since", &jobs[5..]), ("until", &jobs[..5])] {
        assert_eq!(
            parsed(
                &run(&site, &format!("tail --event job --json --{flag} {second_starts}"), &lines).await.ok()
            ),
            expected
        );
    }

    let summary = run(&site, "summary --json --since 1h", &lines).await.json();
    let row = json!({ "connection": "api", "consumer": "billing", "calls": 4, "failed": 0, "request_bytes": 3, "response_bytes": 20 });
    assert_eq!(summary["rows"][0], row);
    assert_eq!(
        summary["total"],
        json!({ "calls": 10, "failed": 2, "request_bytes": 6, "response_bytes": 40 })
    );
    assert_contains(&run(&site, "summary", &lines).await.ok(), r#""on call\\u{202e}""#);
    assert_contains(
        &run(&site, "summary --since 2027-01-02 --until 2027-01-02", &lines).await.stderr,
        "must be later",
    );
    assert_contains(&run(&site, "summary", &["time,event".into()]).await.stderr, "it has no audit line");
}

#[tokio::test]
async fn merged_lines_verify_until_one_is_edited_removed_or_added() {
    let (site, lines) = merged_lines().await;
    let found = run(&site, "verify --json", &lines).await.json();
    assert_eq!([&found["ok"], &found["skipped"]], [&json!(true), &json!(2)]);
    let heads = Vec::from_iter(
        found["instances"].as_array().unwrap().iter().map(|instance| instance["head"].as_str().unwrap()),
    );
    assert_eq!(heads.len(), 2);
    run(&site, &format!("verify --head {}", heads[0]), &lines).await.ok();
    assert_eq!(run(&site, &format!("verify --head {}", "0".repeat(64)), &lines).await.status, 1);

    let intent = lines.iter().find(|line| line.contains("\"intent\"")).unwrap();
    let (others, edited) =
        (Vec::from_iter(lines.iter().filter(|line| *line != intent).cloned()), intent.replace("/a", "/b"));
    for changed in [
        others.clone(),
        [&others[..], std::slice::from_ref(&edited)].concat(),
        [&lines[..], &[edited]].concat(),
    ] {
        let verified = run(&site, "verify", &changed).await;
        assert_eq!(verified.status, 1, "{verified:?}");
    }
    assert_contains(&run(&site, "summary", &others).await.stderr, "lines are missing at 1 places");

    // Each of these lines fits the chains, and only the head shows that it was added.
    let last = parsed(
        &lines
            .iter()
            .filter(|line| hex::encode(legate_protocol::sha256(line.as_bytes())) == heads[0])
            .take(1)
            .cloned()
            .collect::<String>(),
    );
    for (prev, instance) in [(json!(heads[0]), last[0]["instance"].clone()), (Value::Null, Value::Null)] {
        let added = json!({ "v": 1, "prev": prev, "agent": "acme", "instance": instance, "time": "2020-01-01T00:00:00Z", "event": "job" });
        let verified =
            run(&site, &format!("verify --head {}", heads[0]), &[&lines[..], &[added.to_string()]].concat())
                .await;
        assert!(
            verified.status == 1 && verified.stderr.contains("1 lines have an earlier time"),
            "{verified:?}"
        );
    }
    let later = Vec::from_iter(lines.iter().filter(|line| !line.contains("\"start\"")).cloned());
    assert_contains(&run(&site, "verify", &later).await.ok(), "earlier lines are not in the input");
}

#[tokio::test]
async fn every_job_is_counted_once_whether_or_not_its_line_was_deleted() {
    let rig = rig_with_small_files("copy_to = \"stdout\"").await;
    rig.origin.on("/a", |_| Reply::ok("12345"));
    let (agent, mut link) = rig.start().await;
    link.call(post("/approved/a", "123")).await;
    // The copy must keep up with the rotation, or it would miss lines.
    for batch in 0..8 {
        flood(&mut link, 50, |number| get("/a").with("id", format!("read-{batch}-{number}"))).await;
        let copied =
            async || (agent.log().matches("\"id\":\"read-").count() == 50 * (batch + 1)).then_some(());
        until("the copy", copied).await;
    }
    assert!(rig.site.audit_tail(&["--event", "job"]).await.len() < 200);

    let files = fs::read_dir(rig.site.state_dir()).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    let concatenated = Vec::from_iter(files.map(|file| fs::read_to_string(file).unwrap()));
    for summary in [
        rig.site.legate(&["audit", "summary", "--json"]).await,
        run(&rig.site, "summary --json", &concatenated).await,
        run(&rig.site, "summary --json", &[agent.log()]).await,
    ] {
        assert_eq!(
            [&summary.json()["total"]["calls"], &summary.json()["total"]["response_bytes"]],
            [401, 2005]
        );
    }
    run(&rig.site, "verify", &[agent.log()]).await.ok();
}
