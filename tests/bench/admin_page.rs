//! Measures how long each admin page takes to load, with 10,000 rules and a million audit lines.
#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use jiff::{Timestamp, ToSpan};
use legate_tests::*;
use serde_json::json;

const RULES: usize = 10_000;
const CONNECTIONS: usize = 200;
const LINES: usize = 1_000_000;
const FILES: usize = 8;
const ROUNDS: usize = 11;

fn address(number: usize) -> String {
    format!("10.{}.{}.7", number / 250, number % 250)
}

fn write_policy(site: &Site) {
    let rule = |n| {
        format!(
            "[[allow]]\nname = \"r{n}\"\nnetworks = [\"{}\"]\nmethods = [\"GET\"]\npaths = [\"/api/v{}/**\"]\n\n",
            address(n),
            n % 50
        )
    };
    site.write("allowlist.toml", (0..RULES).map(rule).collect::<String>());
    for n in 0..CONNECTIONS {
        let text = format!(
            "kind = \"bearer_token\"\norigins = [\"https://{}\"]\nsecrets = {{ token = \"file:t{n}\" }}",
            address(n)
        );
        site.write(&format!("connections/c{n}.toml"), text);
    }
}

/// Writes the audit log. One call in fifty is a refusal.
fn write_audit_log(site: &Site) {
    std::fs::create_dir_all(site.state_dir()).unwrap();
    let (start, mut prev) = (Timestamp::now() - 20.hours(), None);
    for file in 0..FILES {
        let name =
            if file + 1 == FILES { "audit.jsonl".into() } else { format!("audit.{:06}.jsonl", file + 1) };
        let mut out = BufWriter::new(File::create(site.state_dir().join(name)).unwrap());
        for n in file * LINES / FILES..(file + 1) * LINES / FILES {
            let (rule, is_refused) = (n * 7 % RULES, n % 50 == 0);
            let line = json!({
                "v": 1, "prev": prev, "time": start + (n as i64 * 70).milliseconds(), "event": if n % (LINES / FILES) == 0 { "start" } else { "job" },
                "id": format!("job-{n}"), "consumer": "oncall", "connection": format!("c{}", n % CONNECTIONS), "device": null,
                "method": "GET", "origin": format!("https://{}", address(rule)), "address": address(rule),
                "path": if is_refused { "/other".into() } else { format!("/api/v{}/items/{n}", rule % 50) },
                "rule": (!is_refused).then(|| format!("r{rule}")), "class": "read", "outcome": if is_refused { "network_blocked" } else { "ok" },
                "reason": null, "status": 200, "sent": "yes", "redactions": 0, "duration_ms": 4.2,
            })
            .to_string();
            prev = Some(hex::encode(legate_protocol::sha256(line.as_bytes())));
            writeln!(out, "{line}").unwrap();
        }
    }
}

async fn report(what: &str, rounds: usize, expected: &str, mut ask: impl AsyncFnMut() -> PageResponse) {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let start = Instant::now();
        let shown = ask().await;
        times.push(start.elapsed());
        assert!(shown.status == 200 && shown.html.contains(expected), "{what}: {:.2000}", shown.text());
    }
    times.sort();
    println!("{what:<50}{:>8.0} ms", times[rounds / 2].as_secs_f64() * 1000.0);
}

#[tokio::main]
async fn main() {
    let rig = Rig::new().await;
    write_policy(&rig.site);
    write_audit_log(&rig.site);
    let (_agent, _link) = rig.start().await;
    let (start, page) = (Instant::now(), AdminPage::signed_in(&rig.site).await);
    report("Loading the first page after startup", 1, "Overview", async || page.get("overview").await).await;
    while page.get("overview").await.html.contains("still being read") {
        assert!(start.elapsed() < WAIT_TIMEOUT);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!(
        "{:<50}{:>8} ms",
        "Counting the rules' hits and building the chart",
        start.elapsed().as_millis()
    );

    for (route, expected) in [
        ("overview", "answered"),
        ("reach", "r0"),
        ("allowlist", "of 10,000"),
        ("allowlist?order=most&q=10.3", "r751"),
        ("allowlist?url=https://10.3.3.7/other", "Refused"),
        ("connections", "c0"),
        ("devices", "No device"),
        ("writes", "No write"),
        ("traffic", "Bytes that left"),
        ("audit", "Older"),
        ("audit?id=job-1", "job-1"),
        ("rule?name=r5000", "Preview"),
        ("rule?url=https://10.3.3.7/other", "Save the rule"),
    ] {
        report(route, ROUNDS, expected, async || page.get(route).await).await;
    }
    let form = page.get("rule?name=r5000").await;
    // The page would take the same form, sent again at once, for a double click.
    let port = std::cell::Cell::new(8443);
    let preview =
        async || page.submit(&form, "rule", &[("ports", &port.replace(port.get() + 1).to_string())]).await;
    report("Previewing a rule", ROUNDS, "Save the rule", preview).await;
    let (previewed, audit) = (preview().await, page.get("audit").await);
    report("Saving a rule, until the rule is in force", 1, "Saved", async || {
        page.submit(&previewed, "rule", &[("action", "save")]).await
    })
    .await;
    report("Verifying the audit log", 1, "is whole", async || page.submit(&audit, "verify", &[]).await).await;
    report("Exporting the whole audit log", 1, "job-999999", async || page.get("audit.csv").await).await;
    println!("{:<50}{:>8} MiB", "Peak memory", page.process.peak_memory_mib());
}
