//! `legate policy diff` never calls a widening harmless (LEGATE-SEC-029).
//!
//! Each case changes a random policy a little. If the diff says that nothing widens, many jobs go through the real gates
//! and filters under both policies, and none may get further under the new one.
#![allow(clippy::unwrap_used, reason = "tests")]

mod policies;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use legate_allowlist::RequestUrl;
use legate_authoring::{PolicyDiff, PolicyFiles};
use legate_daemon::local_call;
use legate_executor::{Call, dry_run_job};
use legate_policy::{Opinion, Policy, Rate, Write};
use legate_protocol::{Budget, HttpRequest, Task};
use legate_redact::{Format, LabelKey, Redactor, ResponseFilter};
use legate_state::Pins;
use serde_json::json;

use self::policies::Choices;

const PATHS: [&str; 16] = [
    "/",
    "/a",
    "/a/b",
    "/a/x",
    "/A/b",
    "/a/B",
    "/a/b/",
    "/a/b/c",
    "/a/x/b",
    "/a/x/x/b",
    "/a/b%2Fc",
    "/a%2Fb",
    "/a/b.json",
    "/x/b",
    "/c",
    "/c?q=1",
];
/// The gates judge these addresses, and nothing connects to them.
const ADDRESSES: [&str; 4] = ["10.0.0.1", "10.200.0.1", "93.184.216.34", "127.0.0.1"];
const RESPONSE: &str =
    r#"{"id":"one","user":{"born":"two","mail":"three@example.com"},"card":4111111111111111}"#;

fn jobs() -> Vec<Call> {
    let raw = |method: &str, url: &str, body: String| {
        let headers = vec![("content-type".into(), "application/json".into())];
        let body = if matches!(method, "GET" | "HEAD") { String::new() } else { body };
        (Task::Http(HttpRequest { method: method.into(), url: url.into(), headers }), body)
    };
    let mut tasks = Vec::new();
    for path in PATHS {
        tasks.extend(["GET", "HEAD", "POST", "DELETE"].map(|method| raw(method, path, "{}".into())));
        tasks.extend(["b", "x"].map(|id| raw("POST", path, json!({ "id": id }).to_string())));
    }
    for path in ["/graphql", "/GraphQL", "/c"] {
        let documents = ["{ a }", "{ b { c } }", "{ x: a }", "mutation { m }", "mutation { n }"]
            .map(|text| json!({ "query": text }));
        let others = [
            json!({ "documentId": "p" }),
            json!({ "query": "query A { a } mutation B { m }", "operationName": "A" }),
        ];
        tasks.extend(documents.iter().chain(&others).map(|body| raw("POST", path, body.to_string())));
        tasks.push(raw("GET", &format!("{path}?query=%7Bb%7D"), String::new()));
    }
    for name in ["one", "two"] {
        let inputs = ["a", "b", "B", "x", "b.json", "x/b"]
            .map(|name| json!({ "name": name }))
            .into_iter()
            .chain([json!({})]);
        tasks.extend(inputs.map(|input| (Task::Action { name: name.into() }, input.to_string())));
    }
    let call = |(task, body): &(Task, String), consumer: &str| Call {
        body: body.clone().into(),
        ..local_call(Some("api".into()), consumer.into(), task.clone()).unwrap()
    };
    tasks.iter().flat_map(|task| ["ann", "bo"].map(|consumer| call(task, consumer))).collect()
}

/// How far a job gets.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Access {
    Refused,
    WaitsForAPerson,
    Standing,
    Read,
}

#[derive(Debug)]
struct Outcome {
    access: Access,
    /// The request's method, origin and path.
    request: (String, String, String),
    /// The most such writes that can run with nobody asked, in an hour and in a day.
    most_writes: [u32; 2],
    /// The values of [`RESPONSE`] that the platform gets.
    visible: BTreeSet<&'static str>,
}

async fn outcome(policy: &Arc<Policy>, pins: &Pins, call: &Call, address: IpAddr) -> Outcome {
    let (facts, passed) = dry_run_job(policy, pins, None, call, &[address]).await;
    let access = match passed {
        Ok(()) if facts.class == Some("read") => Access::Read,
        Ok(()) => Access::Standing,
        Err((_, detail)) if detail.contains("would wait for a person") => Access::WaitsForAPerson,
        Err(_) => Access::Refused,
    };
    let request = (
        facts.method.unwrap_or_default().to_owned(),
        facts.origin.unwrap_or_default(),
        facts.path.unwrap_or_default(),
    );
    if access == Access::Refused {
        return Outcome { access, request, most_writes: [0; 2], visible: BTreeSet::new() };
    }
    let (connection, url) = (policy.connections().next().unwrap(), request.2.parse::<RequestUrl>().unwrap());
    let action = facts.action.as_deref().map(|name| (name, &connection.actions[name]));
    let write = Write {
        consumer: &call.job.consumer,
        action: facts.action.as_deref(),
        method: request.0.parse().unwrap(),
        url: &url,
        content_types: vec!["application/json"],
        body: if action.is_some() { b"{}" } else { &call.body },
        now: jiff::Timestamp::now(),
    };
    let most_writes = [1_u64, 24].map(|hours| match connection.opinion_on(&write) {
        _ if access == Access::Read => u32::MAX,
        Opinion::Approved(approvals) if access == Access::Standing => {
            let most = |rate: Rate| rate.calls * (3600 * hours).div_ceil(rate.window.0.as_secs()) as u32;
            approvals.iter().filter_map(|approval| approval.limit()).map(most).min().unwrap_or(u32::MAX)
        }
        _ => 0,
    });
    let rules = connection.filters_for(action, url.path()).map(|filter| filter.rule.clone()).collect();
    let filter = ResponseFilter { rules, key: LabelKey::derive(b"key"), address_key: None, removals: None };
    let body = filter.apply(
        RESPONSE.into(),
        Format::Json,
        &Redactor::default(),
        1000,
        Budget::new(0).empty_reservation(),
    );
    let body = String::from_utf8(body.unwrap().as_bytes().into()).unwrap();
    let visible = ["one", "two", "three", "4111111111111111"]
        .into_iter()
        .filter(|value| body.contains(value))
        .collect();
    Outcome { access, request, most_writes, visible }
}

fn is_within(new: &Outcome, old: &Outcome) -> bool {
    new.access == Access::Refused
        || new.request == old.request
            && new.access <= old.access
            && new.most_writes.iter().zip(old.most_writes).all(|(new, old)| *new <= old)
            && new.visible.is_subset(&old.visible)
}

/// A new action is no widening if the platform could already send its request raw.
fn as_raw_request(call: &Call, Outcome { request: (method, _, path), .. }: &Outcome) -> Call {
    let headers = vec![("content-type".into(), "application/json".into())];
    let task = Task::Http(HttpRequest { method: method.clone(), url: path.clone(), headers });
    let body = if method == "POST" { "{}" } else { "" };
    Call { body: body.into(), ..local_call(Some("api".into()), call.job.consumer.clone(), task).unwrap() }
}

#[tokio::test]
async fn no_job_gets_further_after_a_change_that_the_diff_calls_harmless() {
    let cases = std::env::var("LEGATE_DIFF_CASES").map_or(400, |cases| cases.parse().unwrap());
    let (folder, jobs) = (tempfile::tempdir().unwrap(), jobs());
    let (pins, mut rng) = (Pins::open(folder.path()).unwrap(), fastrand::Rng::with_seed(7));
    let load = |choices: &Choices| {
        choices.write(folder.path());
        PolicyFiles::read(folder.path()).ok()
    };
    let (mut harmless, mut widening, mut jobs_that_ran) = (0, 0, 0);
    while harmless < cases {
        let before = Choices::random(&mut rng);
        let after = before.changed(&mut rng);
        let (Some(old), Some(new)) = (load(&before), load(&after)) else { continue };
        assert!(!PolicyDiff::between(&old, &old).widens(), "{}", before.texts().concat());
        if PolicyDiff::between(&old, &new).widens() {
            widening += 1;
            continue;
        }
        harmless += 1;
        let (old, new) = (Arc::new(old.policy), Arc::new(new.policy));
        for (call, address) in
            jobs.iter().map(|call| (call, ADDRESSES[rng.usize(..4).min(rng.usize(..4))].parse().unwrap()))
        {
            let now = outcome(&new, &pins, call, address).await;
            if now.access == Access::Refused {
                continue;
            }
            jobs_that_ran += 1;
            let earlier = outcome(&old, &pins, call, address).await;
            let is_action = matches!(call.job.task, Task::Action { .. });
            assert!(
                is_within(&now, &earlier)
                    || is_action
                        && is_within(&now, &outcome(&old, &pins, &as_raw_request(call, &now), address).await),
                "{:?} {:?} at {address}\nwas {earlier:?}\nis {now:?}\n\nOLD\n{}\nNEW\n{}",
                call.job,
                call.body,
                before.texts().concat(),
                after.texts().concat()
            );
        }
    }
    println!(
        "{harmless} harmless changes, {widening} that widen, and {jobs_that_ran} jobs that passed the gates"
    );
    // A diff that called everything a widening would prove nothing.
    assert!(widening < 3 * harmless && widening > harmless / 4 && jobs_that_ran > 5 * harmless);
}
